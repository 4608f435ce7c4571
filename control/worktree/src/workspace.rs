//! The sandbox's side, and all that can be done with it.

use std::io::Write;

use crate::git::Git;
use crate::snapshot::Snapshot;
use crate::{Error, Revision, Runner, Tree, Work, copy, include, kinship, push};

/// The folder in a sandbox that holds a project.
pub struct Workspace<'a>(Git<'a>);

impl<'a> Workspace<'a> {
    /// `folder` is an absolute path in the sandbox that `runner` reaches.
    pub fn new(runner: &'a dyn Runner, folder: &str) -> Self {
        Self(Git::guest(runner, folder))
    }

    /// Fills an empty workspace with a copy of `tree`: its history, branch, submodules and
    /// uncommitted edits, but nothing that git ignores. Returns notices of what the copy lacks.
    pub fn copy_in(&self, tree: &Tree, revision: Revision<'_>) -> Result<Vec<String>, Error> {
        tree.check_is_project()?;
        let mut notices = Vec::new();
        copy::copy(&tree.git, &self.0, revision, &mut notices)?;
        Ok(notices)
    }

    /// Gives a repository that the sandbox cloned the user's name and email.
    pub fn copy_identity(&self, tree: &Tree) -> Result<(), Error> {
        copy::copy_identity(&tree.git, &self.0)
    }

    /// Copies the untracked files that match these globs, from the folder that `tree` was opened at
    /// to `path` in the workspace. Symbolic links are never followed, and nothing is written in the
    /// guest's folders that are `mounts`. Returns notices.
    pub fn include(
        &self,
        tree: &Tree,
        globs: &[String],
        path: &str,
        mounts: &[String],
    ) -> Result<Vec<String>, Error> {
        include::include(tree, &self.0.below(path), globs, mounts)
    }

    /// Refuses a `subdirectory` of the folder at `path` that the repository does not have.
    pub fn check_folder(&self, path: &str, subdirectory: &str) -> Result<(), Error> {
        // A working folder is made with the sandbox, so it is there but empty.
        let folder = self.0.below(path).below(subdirectory).folder;
        match self.0.program(&["ls", "-A", &format!("{folder}/")]).attempt()? {
            Some(names) if !names.is_empty() => Ok(()),
            _ => Err(Error::NoFolder(subdirectory.into())),
        }
    }

    /// Refuses a tree that holds another project. `address` is what the sandbox cloned.
    pub fn check_related(&self, tree: &Tree, address: Option<&str>) -> Result<(), Error> {
        self.check_is_repository()?;
        match tree.is_repository() && kinship::are_related(&tree.git, &self.0, address)? {
            true => Ok(()),
            false => Err(Error::Unrelated(tree.root().into())),
        }
    }

    /// Counts changes from now on.
    pub fn mark_start(&self) -> Result<(), Error> {
        self.snapshot()?.set_base()
    }

    /// Writes what has changed, as a patch or as a summary. The guest's git writes it, so it is
    /// the guest's text.
    pub fn diff(&self, is_stat: bool, out: &mut (dyn Write + Send)) -> Result<(), Error> {
        self.snapshot()?.diff("", is_stat, out)
    }

    /// Its commits and uncommitted edits, as they are now.
    pub fn work(&self) -> Result<Work<'a>, Error> {
        Work::of(self.snapshot()?)
    }

    /// Merges in the commits that `tree` has checked out, keeping the sandbox's own commits and
    /// edits. Returns how many were new.
    pub fn push(&self, tree: &Tree) -> Result<u64, Error> {
        push::push(tree.repository()?, &self.snapshot()?)
    }

    fn snapshot(&self) -> Result<Snapshot<'a>, Error> {
        self.check_is_repository()?;
        Snapshot::take(self.0.clone())
    }

    fn check_is_repository(&self) -> Result<(), Error> {
        let top = self.0.call(&["rev-parse", "--show-toplevel"]).attempt()?;
        if top.as_ref() != Some(&self.0.folder) {
            return Err(Error::NoWorkspace(self.0.folder.clone()));
        }
        Ok(())
    }
}
