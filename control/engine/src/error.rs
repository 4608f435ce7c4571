//! What can go wrong.

use std::io;
use std::path::{Path, PathBuf};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A failure. Its message is one sentence that names the cause and, where there is one, the mend.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting or an argument is out of range or malformed.
    #[error("{0}")]
    Invalid(String),
    /// This version cannot do what was asked.
    #[error("{0}")]
    Unsupported(String),
    /// There is no such session, sandbox, snapshot or blob.
    #[error("{0}")]
    NotFound(String),
    /// A sandbox that still exists has this name.
    #[error("a sandbox is already named {0:?}; destroy it, or choose another name")]
    NameTaken(String),
    /// The sandbox's state does not allow the call.
    #[error("{0}")]
    State(String),
    /// The sandbox has spent its budget, or its account the month's cap.
    #[error("{0}")]
    OverBudget(String),
    /// This member of the account may not do that.
    #[error("{0}")]
    Forbidden(String),
    /// The host has no room for the sandbox.
    #[error("{0}")]
    Capacity(String),
    /// The sandbox is destroyed, or its guest ended under the call, for this reason.
    #[error("the sandbox has ended: {0}")]
    Ended(String),
    /// Another host did not answer.
    #[error("{0}")]
    Unreachable(String),
    /// This host cannot provide the isolation, or the isolation failed.
    #[error(transparent)]
    Isolation(Cause),
    /// A kernel or an image is unusable, or could not be built.
    #[error(transparent)]
    Image(Cause),
    /// A snapshot is damaged, or its memory does not fit this host or these settings.
    #[error("the snapshot is refused: {0}")]
    Snapshot(String),
    /// The guest did not come up.
    #[error("the sandbox did not start: {reason}")]
    #[non_exhaustive]
    Boot {
        /// Why not.
        reason: String,
        /// The last lines of its console.
        console: String,
    },
    /// The clone, a package or the init script failed.
    #[error("{message}")]
    #[non_exhaustive]
    Setup {
        /// Which, and how.
        message: String,
        /// The last lines that it printed.
        output: String,
    },
    /// A command's program could not be executed.
    #[error("cannot run {program:?} in the sandbox: {error}")]
    #[non_exhaustive]
    Program {
        /// The program, as it was given.
        program: String,
        /// What the guest's kernel said.
        error: io::Error,
    },
    /// A command wrote more than may be collected, or a file is longer than may be read.
    #[error("{0}")]
    TooLarge(String),
    /// Work in the sandbox failed.
    #[error("cannot {action} in the sandbox: {error}")]
    #[non_exhaustive]
    Guest {
        /// What was tried.
        action: String,
        /// What the guest's kernel said.
        error: io::Error,
    },
    /// Work on one of the host's files failed.
    #[error("cannot {action} {}: {error}", path.display())]
    #[non_exhaustive]
    Host {
        /// What was tried.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// What the kernel said.
        error: io::Error,
    },
    /// The record could not be read or written.
    #[error("cannot use the record: {0}")]
    Record(Cause),
    /// The record is not what was signed.
    #[error("{0}")]
    Tampered(String),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

// These are functions and not `From`, which would make the other crates' types part of our API.
impl Error {
    pub(crate) fn isolation(cause: impl Into<Cause>) -> Self {
        Self::Isolation(cause.into())
    }

    pub(crate) fn monitor(cause: caged_vmm::Error) -> Self {
        match cause {
            caged_vmm::Error::Snapshot(cause) => Self::Snapshot(cause),
            cause => Self::isolation(cause),
        }
    }

    /// The message, for use within another about a snapshot.
    pub(crate) fn cause(&self) -> String {
        match self {
            Self::Snapshot(cause) => cause.clone(),
            other => other.to_string(),
        }
    }

    pub(crate) fn image(cause: caged_images::Error) -> Self {
        match cause {
            _ if cause.is_invalid() => Self::Invalid(cause.to_string()),
            cause => Self::Image(cause.into()),
        }
    }

    pub(crate) fn record(cause: impl Into<Cause>) -> Self {
        Self::Record(cause.into())
    }
}

/// Names the host's file that an I/O error is about.
pub(crate) trait OnPath<T> {
    fn on(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> OnPath<T> for io::Result<T> {
    fn on(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| Error::Host { action, path: path.to_owned(), error })
    }
}
