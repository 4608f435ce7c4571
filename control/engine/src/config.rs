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
    jail: bool,
    budget: Budget,
    egress: Egress,
    limits: Limits,
    llm: Llm,
    /// The server checks its own.
    server: IgnoredAny,
    snapshots: Snapshots,
}

/// Each is a number, or text with a unit.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Snapshots {
    pub per_sandbox: Option<Spanned<Value>>,
    pub per_account: Option<Spanned<Value>>,
    pub checkpoints: Option<Spanned<Value>>,
    pub page_out_after: Option<Spanned<Value>>,
}

/// Each is an amount of dollars.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub ceiling: Option<Spanned<Value>>,
    pub monthly: Option<Spanned<Value>>,
    pub accounts: BTreeMap<String, Spanned<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Llm {
    pub record_prompts: Option<bool>,
    /// The API that each speaks.
    pub hosts: BTreeMap<String, Spanned<String>>,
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
    pub ceiling: Option<Vec<Spanned<String>>>,
    pub extra_ca: Vec<Spanned<String>>,
    pub routes: BTreeMap<String, Spanned<String>>,
}

pub struct Config {
    path: PathBuf,
    text: String,
    pub jail: bool,
    pub budget: Budget,
    pub egress: Egress,
    pub limits: Limits,
    pub llm: Llm,
    pub snapshots: Snapshots,
}

impl Config {
    pub fn read(home: &Path) -> Result<Self> {
        let path = home.join("config.toml");
        let text = read_if_any(&path)?.unwrap_or_default();
        let Document { jail, budget, egress, limits, llm, server: IgnoredAny, snapshots } =
            toml::from_str(&text).map_err(|error| {
                error_at(&path, &text, error.span().map_or(0, |span| span.start), &error.message())
            })?;
        Ok(Self { path, text, jail, budget, egress, limits, llm, snapshots })
    }

    /// Interprets a value. An error names its line.
    pub fn check<T, E: Display>(
        &self,
        value: &Spanned<String>,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<T> {
        read(value.get_ref())
            .map_err(|error| error_at(&self.path, &self.text, value.span().start, &error))
    }

    /// As [`Self::check`], for a value that may be absent, or a number.
    pub fn amount<T, E: Display>(
        &self,
        value: Option<&Spanned<Value>>,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let spanned = value.map(|value| Spanned::new(value.span(), text(value.get_ref())));
        spanned.map(|value| self.check(&value, read)).transpose()
    }

    /// A path as a person means it: from their home, or from this file's folder.
    pub fn resolve(&self, path: &str) -> PathBuf {
        let in_home = path.strip_prefix("~/").and_then(|rest| Some(env::home_dir()?.join(rest)));
        in_home.unwrap_or_else(|| self.path.with_file_name("").join(path))
    }
}

/// The text of a file that the operator need not have written.
pub fn read_if_any(path: &Path) -> Result<Option<String>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(caged_notation::decode(&bytes.on("read", path)?))),
    }
}

fn error_at(path: &Path, text: &str, offset: usize, problem: &dyn Display) -> Error {
    let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    Error::Invalid(format!("{}, line {line}: {problem}", path.display()))
}
