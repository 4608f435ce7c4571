//! The operator's `config.toml`. This is a stored format: only add to it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde::Deserialize;
use serde::de::IgnoredAny;
use toml::{Spanned, Value};

use crate::error::{Error, OnPath, Result};

/// An unknown key is an error: a misspelt rule must not be a missing one.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Document {
    egress: Egress,
    limits: Limits,
    /// The server checks its own.
    server: IgnoredAny,
}

/// Each is a number, or text with a unit.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub cpus: Option<Spanned<Value>>,
    pub memory: Option<Spanned<Value>>,
    pub disk: Option<Spanned<Value>>,
    pub total_memory: Option<Spanned<Value>>,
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
    pub limits: Limits,
}

impl Config {
    pub fn read(home: &Path) -> Result<Self> {
        let path = home.join("config.toml");
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            bytes => caged_notation::decode(&bytes.on("read", &path)?),
        };
        let config = Self { path, text, egress: Egress::default(), limits: Limits::default() };
        match toml::from_str::<Document>(&config.text) {
            Ok(Document { egress, limits, server: IgnoredAny }) => {
                Ok(Self { egress, limits, ..config })
            }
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

    /// As [`Self::check`], for a value that may be absent, or a number.
    pub fn amount<T>(
        &self,
        value: &Option<Spanned<Value>>,
        read: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let spanned = value.as_ref().map(|value| Spanned::new(value.span(), text(value.get_ref())));
        spanned.map(|value| self.check(&value, read)).transpose()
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
