//! The operator's `config.toml`. This is a stored format: only add to it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::Deserialize;
use toml::Spanned;

use crate::error::{Error, OnPath, Result};

/// An unknown key is an error: a misspelt rule must not be a missing one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    egress: Egress,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Egress {
    pub allow_private: Vec<Spanned<String>>,
    pub extra_ca: Vec<Spanned<String>>,
    pub routes: BTreeMap<String, Spanned<String>>,
}

pub struct Config {
    path: PathBuf,
    text: String,
    pub egress: Egress,
}

impl Config {
    pub fn read(home: &Path) -> Result<Self> {
        let path = home.join("config.toml");
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            bytes => decode(&bytes.on("read", &path)?),
        };
        let config = Self { path, text, egress: Egress::default() };
        match toml::from_str::<Document>(&config.text) {
            Ok(Document { egress }) => Ok(Self { egress, ..config }),
            Err(error) => {
                Err(config.error_at(error.span().map_or(0, |span| span.start), &error.message()))
            }
        }
    }

    /// Interprets a value. An error names its line.
    pub fn check<T, E: Display>(
        &self,
        value: &Spanned<String>,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T> {
        read(value.get_ref()).map_err(|error| self.error_at(value.span().start, &error))
    }

    /// A path as a person means it: from their home, or from this file's folder.
    pub fn resolve(&self, path: &str) -> PathBuf {
        let in_home = path.strip_prefix("~/").and_then(|rest| Some(env::home_dir()?.join(rest)));
        in_home.unwrap_or_else(|| self.path.with_file_name("").join(path))
    }

    fn error_at(&self, offset: usize, problem: &dyn Display) -> Error {
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Error::Invalid(format!("{}, line {line}: {problem}", self.path.display()))
    }
}

/// Reads text as editors and shells save it: with a byte order mark, or in UTF-16.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}
