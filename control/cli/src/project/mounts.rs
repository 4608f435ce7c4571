//! Keeps a project's copy out of the host's folders that are mounted in the workspace.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use caged_api::{CreateSandbox, Mount};
use caged_worktree::Tree;

use super::guest::WORKSPACE;

/// The mount that is the whole workspace, if any. Then nothing is copied in, or pulled out.
pub fn of_workspace(mounts: &[Mount]) -> Option<&Mount> {
    mounts.iter().find(|mount| mount.guest == WORKSPACE)
}

/// Refuses a mount that the clone, or the copy of `tree`, could write over.
pub fn check(request: &CreateSandbox, tree: &Tree) -> Result<()> {
    let is_working_tree =
        request.repo.is_none() && request.repo_branch.is_none() && request.repo_commit.is_none();
    for Mount { guest, .. } in &request.mounts {
        let Some(path) = guest.strip_prefix(WORKSPACE) else { continue };
        if !path.is_empty() && !path.starts_with('/') {
            continue;
        }
        ensure!(
            is_working_tree,
            "the checkout would be written into your folder at {guest}; mount it outside \
             {WORKSPACE}, or leave the repository, branch and commit out"
        );
        ensure!(
            path.is_empty() || is_left_out(tree, &format!(".{path}"))?,
            "the project's copy would be written into your folder at {guest}; mount it outside \
             {WORKSPACE}, at a folder that git ignores, or mount all of the project at {WORKSPACE}"
        );
    }
    Ok(())
}

/// Whether neither the copy nor a pull touches this folder.
fn is_left_out(tree: &Tree, folder: &str) -> Result<bool> {
    if !tree.is_repository() {
        return Ok(!tree.root().join(folder).exists());
    }
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.args(args).current_dir(tree.root()).stdin(Stdio::null());
        git.output().context("cannot run git")
    };
    let tracked = git(&["--literal-pathspecs", "ls-files", "--", folder])?;
    let ignored = git(&["check-ignore", "--quiet", "--", &format!("{folder}/")])?;
    Ok(tracked.status.success() && tracked.stdout.is_empty() && ignored.status.success())
}
