//! Which project a sandbox belongs to, and the other way round.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use caged_api::Sandbox;
use caged_project::Ledger;
use caged_worktree::Tree;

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

pub fn current_folder() -> Result<PathBuf> {
    Path::new(".").canonicalize().context("cannot find the current folder")
}

/// The newest sandbox of the project that we are in or, failing that, of one in this repository.
pub async fn latest_sandbox(client: &Client) -> Result<Sandbox> {
    let (ledger, here) = (ledger()?, current_folder()?);
    let tree = Tree::open(&here)?;
    // The newest come first.
    let sandboxes: Vec<Sandbox> = client.get(&["sandboxes"]).fetch().await?;
    let known = |sandbox: Sandbox| Some((ledger.origin(&sandbox.id)?.project, sandbox));
    let sandboxes: Vec<_> = sandboxes.into_iter().filter_map(known).collect();
    let is_near = |project: &Path| tree.is_repository() && project.starts_with(tree.root());
    let is_around =
        |project: &Path| here.starts_with(project) && (is_near(project) || !tree.is_repository());
    let found = sandboxes.iter().find(|(project, _)| is_around(project));
    let found = found.or_else(|| sandboxes.iter().find(|(project, _)| is_near(project)));
    found
        .map(|(_, sandbox)| sandbox.clone())
        .context("this project has no sandbox; make one with `caged up`, or give an id")
}

/// The working tree that was copied into a sandbox or, if there is none, the one that we are in.
pub fn tree_of(sandbox: &Sandbox) -> Result<Tree> {
    let copied = ledger()?.origin(&sandbox.id).and_then(|origin| origin.tree);
    Ok(Tree::open(&copied.filter(|tree| tree.exists()).map_or_else(current_folder, Ok)?)?)
}
