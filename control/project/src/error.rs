//! What can be wrong with a project.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use caged_api::narration::printable;

/// Why a project cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file has a mistake.
    #[error("{}, {remark}", shown(file))]
    Invalid {
        /// The file.
        file: PathBuf,
        /// The mistake and its mend.
        remark: Remark,
    },
    /// The file was not read, because of what it is.
    #[error("{} {reason}", shown(file))]
    Refused {
        /// The file.
        file: PathBuf,
        /// What it is, and the mend.
        reason: &'static str,
    },
    /// A file or folder could not be used.
    #[error("cannot {action} {}", shown(path))]
    Io {
        /// What was tried.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// Why it failed.
        source: io::Error,
    },
    /// The variable that should hold the repository's token is empty.
    #[error("${0} should hold the repository's token, but is not set; set it, or use --repo-token")]
    NoToken(String),
    /// `--repo` names neither an address nor a folder.
    #[error("--repo: {0}")]
    Repository(&'static str),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { action, path: path.into(), source }
    }
}

/// Something to say about one line of the file. It is safe to print.
#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    line: usize,
    text: String,
}

impl Remark {
    pub(crate) fn new(line: usize, text: impl AsRef<str>) -> Self {
        Self { line, text: printable(text.as_ref()) }
    }

    pub(crate) fn line(&self) -> usize {
        self.line
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.text)
    }
}

pub(crate) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}
