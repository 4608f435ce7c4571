//! What `caged up` puts into the workspace before the set-up.

use anyhow::{Context, Result};
use caged_api::CreateSandbox;
use caged_project::{Plan, Source};
use caged_worktree::{Revision, Tree, Workspace};

use super::guest::WORKSPACE;
use super::mounts;
use crate::text;

pub struct Files {
    pub tree: Tree,
    pub is_copy: bool,
    /// Whether the sandbox starts with them, from a snapshot or in a mount.
    pub are_in_place: bool,
    branch: Option<String>,
    commit: Option<String>,
    include: Vec<String>,
    /// The guest's folders that are the host's.
    mounts: Vec<String>,
    /// Where the project's folder is, from the top of a copy.
    path: String,
    subdirectory: String,
}

impl Files {
    /// Takes out of `request` what is the client's to do, and leaves the set-up for later.
    pub fn new(plan: Plan, request: &mut CreateSandbox) -> Result<Self> {
        let are_in_place =
            request.from_snapshot.is_some() || mounts::of_workspace(&request.mounts).is_some();
        request.defer_setup = !are_in_place;
        let mut files = Self {
            tree: Tree::open(&plan.folder)?,
            is_copy: matches!(plan.source, Source::Copy(_)) && !are_in_place,
            are_in_place,
            branch: None,
            commit: None,
            include: plan.include,
            mounts: request.mounts.iter().map(|mount| mount.guest.clone()).collect(),
            path: String::new(),
            subdirectory: request.repo_subdir.clone().unwrap_or_default(),
        };
        if files.is_copy {
            files.tree.check_is_project()?;
        }
        if request.from_snapshot.is_none() {
            mounts::check(request, &files.tree)?;
        }
        if !files.is_copy {
            return Ok(files);
        }
        if !files.tree.is_repository() {
            text::say(&caged_worktree::Error::NotARepository(files.tree.root().into()).to_string());
        }
        request.known_hosts.extend(files.tree.remote_hosts()?);
        files.path = files.tree.path_to(&plan.folder).context("the project's path is not UTF-8")?;
        request.workdir.get_or_insert_with(|| in_workspace(&[&files.path, &files.subdirectory]));
        (request.repo_subdir, request.repo_token) = (None, None);
        (files.branch, files.commit) = (request.repo_branch.take(), request.repo_commit.take());
        Ok(files)
    }

    /// Returns notices.
    pub fn put(&self, workspace: &Workspace<'_>) -> Result<Vec<String>, caged_worktree::Error> {
        let mut notices = Vec::new();
        if self.is_copy {
            let revision =
                Revision { branch: self.branch.as_deref(), commit: self.commit.as_deref() };
            notices = workspace.copy_in(&self.tree, revision)?;
        } else {
            workspace.copy_identity(&self.tree)?;
        }
        if !self.subdirectory.is_empty() {
            workspace.check_folder(&self.path, &self.subdirectory)?;
        }
        let project = if self.is_copy { &self.path } else { &self.subdirectory };
        notices.extend(workspace.include(&self.tree, &self.include, project, &self.mounts)?);
        workspace.mark_start().map(|()| notices)
    }
}

pub fn in_workspace(paths: &[&str]) -> String {
    let paths = paths.iter().copied().filter(|path| !path.is_empty());
    [WORKSPACE].into_iter().chain(paths).collect::<Vec<_>>().join("/")
}
