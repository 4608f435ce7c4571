//! Which project a sandbox belongs to, and the other way round.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use caged_api::Sandbox;
use caged_project::{Ledger, Origin};
use caged_worktree::Tree;

use super::guest::Guest;
use crate::client::Client;
use crate::home;

pub fn ledger() -> Result<Ledger> {
    Ok(Ledger::new(&home::path()?))
}

pub fn forget(sandbox: &Sandbox) {
    if let Ok(ledger) = ledger() {
        ledger.forget(&sandbox.id);
    }
}

/// Has a fork belong to its parent's project. Its work goes to a branch of its own.
pub fn inherit(parent: &str, fork: &Sandbox) {
    if let Ok(ledger) = ledger()
        && let Some(origin) = ledger.origin(parent)
    {
        // Without it, `caged pull` finds the repository as it does for a clone.
        let _ = ledger.set_origin(&fork.id, &Origin { branch: None, ..origin });
    }
}

pub fn current_folder() -> Result<PathBuf> {
    Path::new(".").canonicalize().context("cannot find the current folder")
}

/// What a command means when it is given no id.
pub async fn default_sandbox(client: &Client) -> Result<String> {
    let known = known_sandboxes(client).await?;
    // These commands need neither git nor a current folder, so without those there is no project.
    let own = if known.is_empty() { None } else { nearest(&known).ok().flatten() };
    Ok(own.map_or_else(|| "last".into(), |sandbox| sandbox.id))
}

pub async fn latest_sandbox(client: &Client) -> Result<Sandbox> {
    nearest(&known_sandboxes(client).await?)?
        .context("this project has no sandbox; make one with `caged up`, or give an id")
}

/// The sandboxes that have a project, each with its folder. The newest come first.
async fn known_sandboxes(client: &Client) -> Result<Vec<(PathBuf, Sandbox)>> {
    let Ok(ledger) = ledger() else { return Ok(Vec::new()) };
    let sandboxes: Vec<Sandbox> =
        client.get(&["sandboxes"]).query("last_snapshots", true).fetch().await?;
    let known = |sandbox: Sandbox| Some((ledger.origin(&sandbox.id)?.project, sandbox));
    Ok(sandboxes.into_iter().filter_map(known).collect())
}

/// The first sandbox of the project that we are in or, failing that, of one in this repository.
fn nearest(sandboxes: &[(PathBuf, Sandbox)]) -> Result<Option<Sandbox>> {
    let here = current_folder()?;
    let tree = Tree::open(&here)?;
    let is_near = |project: &Path| tree.is_repository() && project.starts_with(tree.root());
    let is_around =
        |project: &Path| here.starts_with(project) && (is_near(project) || !tree.is_repository());
    let found = sandboxes.iter().find(|(project, _)| is_around(project));
    let found = found.or_else(|| sandboxes.iter().find(|(project, _)| is_near(project)));
    Ok(found.map(|(_, sandbox)| sandbox.clone()))
}

/// The working tree that a sandbox was copied from or pulled to, if it is still there.
pub fn known_tree(sandbox: &Sandbox) -> Result<Option<Tree>> {
    let folder = ledger()?.origin(&sandbox.id).and_then(|origin| origin.tree);
    Ok(folder.filter(|folder| folder.exists()).map(|folder| Tree::open(&folder)).transpose()?)
}

/// That tree or, if there is none, the one that we are in, provided it holds the same project.
pub async fn tree_of(guest: &Guest) -> Result<Tree> {
    if let Some(tree) = known_tree(&guest.sandbox)? {
        return Ok(tree);
    }
    let (tree, address) = (Tree::open(&current_folder()?)?, guest.sandbox.repo_url.clone());
    guest
        .with_workspace(move |workspace| {
            workspace.check_related(&tree, address.as_deref()).map(|()| tree)
        })
        .await
}
