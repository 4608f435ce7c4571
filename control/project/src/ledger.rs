//! What the user has allowed each project, and which project each sandbox came from.
//!
//! Each fact is a file that is replaced whole, so commands that run at once need no lock.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::Error;

/// The client's memory of projects, in the user's state folder.
#[derive(Clone, Debug)]
pub struct Ledger(PathBuf);

/// Where a sandbox's work belongs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// The project's folder.
    pub project: PathBuf,
    /// The working tree that was copied in or, for a sandbox that cloned, first pulled to.
    pub tree: Option<PathBuf>,
    /// The branch that its work goes to by default, once it has been pulled.
    pub branch: Option<String>,
}

impl Ledger {
    /// The ledger in this state folder. Nothing is written until there is something to remember.
    pub fn new(state_folder: &Path) -> Self {
        Self(state_folder.join("projects"))
    }

    /// Whether these are the requests that the user last agreed to, or there are none.
    pub fn is_trusted(&self, project: &Path, requests: &[String]) -> bool {
        requests.is_empty()
            || read::<Vec<String>>(&self.trust_file(project)).is_some_and(|list| list == requests)
    }

    /// Remembers that the user agreed to these requests, in place of any before.
    pub fn trust(&self, project: &Path, requests: &[String]) -> Result<(), Error> {
        self.write(&self.trust_file(project), &requests)
    }

    /// Where the sandbox with this id came from.
    pub fn origin(&self, sandbox: &str) -> Option<Origin> {
        read(&self.origin_file(sandbox))
    }

    /// Remembers where a sandbox came from.
    pub fn set_origin(&self, sandbox: &str, origin: &Origin) -> Result<(), Error> {
        self.write(&self.origin_file(sandbox), origin)
    }

    /// Forgets a sandbox that is gone.
    pub fn forget(&self, sandbox: &str) {
        // An entry that stays does no harm, since ids are never used again.
        let _ = fs::remove_file(self.origin_file(sandbox));
    }

    fn trust_file(&self, project: &Path) -> PathBuf {
        self.file("trust", project.as_os_str().as_encoded_bytes())
    }

    fn origin_file(&self, sandbox: &str) -> PathBuf {
        self.file("sandbox", sandbox.as_bytes())
    }

    fn file(&self, kind: &str, key: &[u8]) -> PathBuf {
        self.0.join(format!("{kind}-{}.json", hex::encode(Sha256::digest(key))))
    }

    fn write(&self, path: &Path, value: &impl Serialize) -> Result<(), Error> {
        let write = || {
            let mut folder = fs::DirBuilder::new();
            // This may be what creates the state folder, which will also hold keys.
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            folder.recursive(true).create(&self.0)?;
            let mut file = NamedTempFile::new_in(&self.0)?;
            file.write_all(&serde_json::to_vec_pretty(value)?)?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(Error::io("write", path))
    }
}

/// A damaged entry counts as none, so the user is asked again.
fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_holds_for_one_project_and_one_list() {
        let state = tempfile::tempdir().unwrap();
        let (ledger, project) = (Ledger::new(state.path()), Path::new("/src/app"));
        let list = ["a".to_owned(), "b".to_owned()];
        assert!(ledger.is_trusted(project, &[]));
        assert!(!ledger.is_trusted(project, &list[..1]));
        ledger.trust(project, &list[..1]).unwrap();
        assert!(ledger.is_trusted(project, &list[..1]));
        assert!(!ledger.is_trusted(project, &list));
        assert!(!ledger.is_trusted(Path::new("/src/other"), &list[..1]));
    }
}
