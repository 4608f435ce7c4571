//! Why work could not be moved.

use std::path::PathBuf;
use std::{fmt, io};

/// Where a command ran.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    /// The user's machine.
    Host,
    /// The sandbox.
    Guest,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "on this machine",
            Self::Guest => "in the sandbox",
        })
    }
}

/// Why work could not be moved. The message may hold the guest's text.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("git is not installed on this machine; install it")]
    NoGitOnHost,
    #[error("the sandbox's image has no git; add `packages: [git]` to .caged.yaml")]
    NoGitInGuest,
    #[error("cannot run `{command}` {side}")]
    Run { command: String, side: Side, source: io::Error },
    #[error("`{command}` failed {side}: {message}")]
    Failed { command: String, side: Side, message: String },
    #[error("git {0} gave an answer that makes no sense")]
    Nonsense(Side),
    #[error("cannot use {}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("{} holds far more than a project; change to a project's folder", .0.display())]
    NotAProject(PathBuf),
    #[error(
        "{} is in a folder laid out as a bare repository, whose settings could run programs; use \
         a folder outside it",
        .0.display()
    )]
    Bare(PathBuf),
    #[error(
        "{} is not a git repository, so take changes with `caged diff | git apply`; to get \
         branches, run `git init` and commit before `caged up`",
        .0.display()
    )]
    NotARepository(PathBuf),
    #[error(
        "{} shares no remote or commit with the sandbox's repository; change to a clone of that",
        .0.display()
    )]
    Unrelated(PathBuf),
    #[error("the repository has no folder {0:?}; name one that holds files")]
    NoFolder(String),
    #[error("{0} in the sandbox is not a git repository; `caged cp` copies files in and out")]
    NoWorkspace(String),
    #[error("there are more than {0} repositories inside this one; have git ignore some")]
    TooManyRepositories(usize),
    #[error("the repository has no commit or branch called {0}")]
    UnknownRevision(String),
    #[error("{0:?} cannot be a branch's name; choose another with --branch")]
    BadBranch(String),
    #[error("git cannot have a branch {branch} beside your {other}; choose another with --branch")]
    BranchInTheWay { branch: String, other: String },
    #[error("{0} is checked out; switch to another branch first, or name a new one with --branch")]
    CheckedOut(String),
    #[error("the sandbox's objects were refused ({0}); `caged cp` can still copy its files")]
    Refused(String),
    #[error(
        "your commits on {branch} conflict with the sandbox's work in {paths}; it was not moved, \
         so pull to a new branch with --branch and merge the two"
    )]
    PullConflict { branch: String, paths: String },
    #[error(
        "your commits conflict with the sandbox's work in {0}; its files were not changed, so \
         commit there and run `git merge host/pushed`"
    )]
    PushConflict(String),
    #[error(
        "your commits conflict with files that the sandbox has but ignores: {0}; its files were \
         not changed, so move those aside there and push again"
    )]
    PushOverIgnored(String),
    #[error("merging needs git 2.38 or later {0}; upgrade it")]
    OldGit(Side),
    #[error("a merge is under way in the sandbox; finish or abort it there first")]
    Merging,
    #[error("there is no commit to push; commit first")]
    NoCommit,
}

impl Error {
    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }
}

/// The first few of some names, for a message.
pub(crate) fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 5;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{name:.200}")).collect();
    match names.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
