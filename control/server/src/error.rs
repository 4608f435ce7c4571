//! What can go wrong in starting a server, or in managing its accounts.

use std::io;
use std::path::PathBuf;

/// A failure. Its message names the cause and, where there is one, the mend.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A setting or an argument is wrong.
    #[error("{0}")]
    Invalid(String),
    /// There is no such account, member or key.
    #[error("{0}")]
    NotFound(String),
    /// The account's plan allows no more.
    #[error("{0}; the operator can change the plan with `caged accounts plan`")]
    PlanLimit(String),
    /// Another server has the state folder.
    #[error("a server already runs for {}; stop it with `caged serve --stop`", .0.display())]
    AlreadyRunning(PathBuf),
    /// The host refused something.
    #[error("cannot {action}: {error}")]
    Io {
        /// What was tried.
        action: String,
        /// What the kernel said.
        error: io::Error,
    },
    /// The accounts or the alerts could not be read or written.
    #[error("cannot use the server's database: {0}")]
    Database(#[from] rusqlite::Error),
    /// The engine failed.
    #[error(transparent)]
    Engine(#[from] caged::Error),
}

impl Error {
    /// For `map_err`.
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |error| Self::Io { action: action.into(), error }
    }
}
