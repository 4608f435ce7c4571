//! A user's repository, and a folder that stands for a sandbox.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use caged_worktree::{Error, Local, Pulled, Revision, Tree, Workspace};
use tempfile::TempDir;

/// All that a copy must keep.
pub const STATE: &str = "git status --porcelain=v2 --branch -uall; git diff; git diff --cached";

pub struct Fixture {
    pub home: PathBuf,
    pub guest: PathBuf,
    _folder: TempDir,
}

impl Fixture {
    /// The script starts in an empty folder.
    pub fn with(script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let [home, guest] = ["my: project", "workspace"].map(|name| {
            fs::create_dir(folder.path().join(name)).unwrap();
            folder.path().join(name).canonicalize().unwrap()
        });
        sh(&home, script);
        Self { home, guest, _folder: folder }
    }

    /// The script starts in a repository that has committed `a` and `b`.
    pub fn repository(script: &str) -> Self {
        Self::with(&format!("git init -qb main; seq 9 > a; echo b > b; commit first; {script}"))
    }

    /// The same, once it has been copied in.
    pub fn copied(script: &str) -> Self {
        let fixture = Self::repository(script);
        fixture.up();
        fixture
    }

    /// With a submodule `lib` that has committed `l`.
    pub fn with_submodule(script: &str) -> Self {
        Self::copied(&format!(
            "(git init -qb main ../lib; cd ../lib; echo l > l; commit lib)
             git submodule -q add ../lib lib; commit 'add lib'; {script}"
        ))
    }

    pub fn up(&self) -> Vec<String> {
        let notices = self.workspace().copy_in(&self.tree(), Revision::default()).unwrap();
        self.workspace().mark_start().unwrap();
        notices
    }

    pub fn tree(&self) -> Tree {
        Tree::open(&self.home).unwrap()
    }

    pub fn workspace(&self) -> Workspace<'static> {
        Workspace::new(&Local, self.guest.to_str().unwrap())
    }

    /// Pulls to the branch `work`.
    pub fn pull(&self) -> Result<Pulled, Error> {
        self.workspace().work()?.pull(&self.tree(), "work")
    }

    pub fn push(&self) -> Result<u64, Error> {
        self.workspace().push(&self.tree())
    }

    pub fn is_unsaved(&self) -> bool {
        self.workspace().work().unwrap().is_unsaved()
    }

    pub fn diff(&self, is_stat: bool) -> String {
        let mut diff = Vec::new();
        self.workspace().diff(is_stat, &mut diff).unwrap();
        String::from_utf8(diff).unwrap()
    }

    #[track_caller]
    pub fn at_home(&self, script: &str) -> String {
        sh(&self.home, script)
    }

    #[track_caller]
    pub fn in_guest(&self, script: &str) -> String {
        sh(&self.guest, script)
    }

    /// Every file at home, git's own included, with its checksum.
    pub fn home_files(&self) -> String {
        self.at_home("find . -type f -exec cksum {} + | sort")
    }
}

#[track_caller]
fn sh(folder: &Path, script: &str) -> String {
    let prelude = r#"
        git() { command git -c user.name=Test -c user.email=test@example.com \
            -c protocol.file.allow=always "$@"; }
        commit() { git add -A; git commit -qm "$1"; }"#;
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{prelude}\n{script}")]).current_dir(folder);
    let output = shell.env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}
