//! Asks a sandbox's git what has changed.

use std::path::Path;
use std::time::Duration;

use super::Sandbox;
use crate::error::{Error, Result};
use crate::util::named_variants;

const MAX_DIFF: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(120);

/// A repository's uncommitted changes. Text in it may be hostile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GitDiff {
    /// Each file that changed, by its path in the repository.
    pub files: Vec<(String, GitStatus)>,
    /// The changes that are not staged, as a patch.
    pub unstaged: String,
    /// Those that are.
    pub staged: String,
}

/// How a file differs from the last commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GitStatus {
    /// Its contents or its mode changed.
    Modified,
    /// It is new, and staged.
    Added,
    /// It is gone.
    Deleted,
    /// It is new, and not staged.
    Untracked,
}

named_variants!(GitStatus {
    Modified = "modified",
    Added = "added",
    Deleted = "deleted",
    Untracked = "untracked",
});

impl Sandbox {
    /// The uncommitted changes of the repository that holds the folder `path`.
    pub async fn git_diff(&self, path: impl AsRef<Path>) -> Result<GitDiff> {
        let path = path.as_ref();
        let status = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"];
        let status = self.git(path, &status).await?;
        let diff = ["diff", "--no-color", "--no-ext-diff", "--cached"];
        let (unstaged, staged) =
            tokio::try_join!(self.git(path, &diff[..3]), self.git(path, &diff))?;
        Ok(GitDiff {
            files: status.split('\0').filter_map(parse_entry).collect(),
            unstaged,
            staged,
        })
    }

    async fn git(&self, path: &Path, args: &[&str]) -> Result<String> {
        // Otherwise a look could fail the workload's own commit, by holding the index's lock.
        let git =
            self.command("git").arg("--no-optional-locks").args(args).cwd(path).for_transfer();
        let output = git.timeout(TIMEOUT).output_limit(MAX_DIFF).output().await?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let said: String = said.lines().next().unwrap_or_default().chars().take(200).collect();
        Err(Error::Invalid(format!("git says {said:?} of {path:?}; name a repository's folder")))
    }
}

fn parse_entry(entry: &str) -> Option<(String, GitStatus)> {
    let status = match entry.get(..2)? {
        "??" => GitStatus::Untracked,
        code if code.contains('D') => GitStatus::Deleted,
        code if code.contains('A') => GitStatus::Added,
        _ => GitStatus::Modified,
    };
    Some((entry.get(3..)?.to_owned(), status))
}
