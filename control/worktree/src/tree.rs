//! The user's working tree.

use std::path::{Path, PathBuf};
use std::{env, io};

use tempfile::TempDir;

use crate::Error;
use crate::git::{Git, text};
use crate::pull::check_not_checked_out;

/// The working tree that a folder is in, or the folder alone if it is in none.
pub struct Tree {
    /// Git at the root.
    pub(crate) git: Git<'static>,
    root: PathBuf,
    folder: PathBuf,
    /// An empty repository elsewhere, through which git reads a plain folder.
    stand_in: Option<TempDir>,
}

impl Tree {
    /// Finds the tree that holds `folder`.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let folder = folder.canonicalize().map_err(Error::io(folder))?;
        let here = Git::host(utf8(&folder)?);
        if let Some(top) = repository_of(&here)? {
            let root = Path::new(&top).canonicalize().map_err(Error::io(&top))?;
            // A project is no part of a repository of dotfiles, or of one that ignores it.
            let is_apart = || here.call(&["check-ignore", "--quiet", "."]).answer();
            if root == folder || !(is_home(&root) || is_apart()?.is_some()) {
                return Ok(Self { git: Git::host(&top), root, folder, stand_in: None });
            }
        }
        let stand_in = scratch()?;
        let git_dir = utf8(stand_in.path())?;
        Git::host(git_dir).call(&["init", "--quiet", "--bare"]).run()?;
        let git = here.with_env("GIT_DIR", git_dir).with_env("GIT_WORK_TREE", &here.folder);
        Ok(Self { git, root: folder.clone(), folder, stand_in: Some(stand_in) })
    }

    /// Its top folder, which becomes the sandbox's workspace.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The way from the root to a folder inside it, with `/` between the parts.
    pub fn path_to(&self, folder: &Path) -> Option<String> {
        let parts = folder.strip_prefix(&self.root).ok()?.iter().map(|part| part.to_str());
        Some(parts.collect::<Option<Vec<_>>>()?.join("/"))
    }

    /// Whether it has a git repository, without which nothing can be pulled or pushed.
    pub fn is_repository(&self) -> bool {
        self.stand_in.is_none()
    }

    /// The names of the hosts that its remotes are on.
    pub fn remote_hosts(&self) -> Result<Vec<String>, Error> {
        let places = crate::kinship::remotes(&self.git)?;
        // A remote may also be a folder, such as `../origin`.
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
        };
        let hosts = places.iter().filter_map(|place| place.split('/').next());
        let is_name = |host: &&str| host.contains('.') && host.split('.').all(is_label);
        Ok(hosts.filter(is_name).map(str::to_owned).collect())
    }

    /// Whether a new branch could have this name.
    pub fn is_free(&self, branch: &str) -> Result<bool, Error> {
        let name = format!("refs/heads/{branch}");
        Ok(self.git.call(&["check-ref-format", &name]).answer()?.is_some()
            && self.git.resolve(&name)?.is_none())
    }

    /// Refuses a branch that no pull could make or move.
    pub fn check_branch(&self, branch: &str) -> Result<(), Error> {
        let (git, name) = (self.repository()?, format!("refs/heads/{branch}"));
        let is_valid = git.call(&["check-ref-format", &name]).answer()?.is_some();
        if !is_valid || branch.starts_with('-') || branch == "HEAD" {
            return Err(Error::BadBranch(branch.into()));
        }
        // Git keeps branches as files, so none can be the folder of another.
        let is_in = |inner: &str, outer: &str| {
            inner.strip_prefix(outer).is_some_and(|rest| rest.starts_with('/'))
        };
        let list = ["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"];
        let branches = git.call(&list).text()?;
        match branches.lines().find(|other| is_in(branch, other) || is_in(other, branch)) {
            Some(other) => {
                Err(Error::BranchInTheWay { branch: branch.into(), other: other.into() })
            }
            None => Ok(()),
        }
    }

    /// Refuses a branch that is checked out, which a pull would not move.
    pub fn check_not_checked_out(&self, branch: &str) -> Result<(), Error> {
        check_not_checked_out(self.repository()?, branch)
    }

    /// Refuses a folder whose copy would hand the sandbox the user's keys.
    pub fn check_is_project(&self) -> Result<(), Error> {
        let holds_home = home().is_some_and(|home| home.starts_with(&self.root));
        if is_home(&self.root)
            || (holds_home && !self.is_repository())
            || self.root.parent().is_none()
        {
            return Err(Error::NotAProject(self.root.clone()));
        }
        Ok(())
    }

    /// The folder that it was opened from.
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn repository(&self) -> Result<&Git<'static>, Error> {
        self.is_repository().then_some(&self.git).ok_or(Error::NotARepository(self.root.clone()))
    }
}

fn repository_of(git: &Git<'_>) -> Result<Option<String>, Error> {
    let call = git.call(&["rev-parse", "--show-toplevel"]);
    let (exit, output) = call.outcome()?;
    // Any other failure, such as a repository of another owner, must not pass for a plain folder.
    if text(&exit.stderr).contains("not a git repository (or any") {
        return Ok(None);
    }
    if text(&exit.stderr).contains("safe.bareRepository") || (exit.code == 0 && git.is_in_bare()?) {
        return Err(Error::Bare(git.folder.clone().into()));
    }
    call.check(&exit).map(|()| Some(text(&output)))
}

fn home() -> Option<PathBuf> {
    env::home_dir()?.canonicalize().ok()
}

fn is_home(folder: &Path) -> bool {
    home().is_some_and(|home| home == folder)
}

pub(crate) fn scratch() -> Result<TempDir, Error> {
    TempDir::with_prefix("caged-").map_err(Error::io(env::temp_dir()))
}

pub(crate) fn utf8(path: &Path) -> Result<&str, Error> {
    path.to_str().ok_or_else(|| Error::io(path)(io::Error::other("its name is not UTF-8")))
}

/// Git that reads the repository's objects, but writes new ones to `folder`.
pub(crate) fn with_objects_in<'a>(git: &Git<'a>, folder: &Path) -> Result<Git<'a>, Error> {
    // It is a list of paths, in which one may be quoted.
    let objects = git.git_path("objects")?.replace('\\', r"\\").replace('"', r#"\""#);
    let git = git.with_env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &format!("\"{objects}\""));
    Ok(git.with_env("GIT_OBJECT_DIRECTORY", utf8(folder)?))
}
