//! `caged pull`, and the check that keeps `caged destroy` from losing work.

use std::time::Duration;

use anyhow::{Result, ensure};
use caged_api::Sandbox;
use caged_project::Origin;
use caged_worktree::{Outcome, Tree};
use tokio::time::timeout;

use super::consent;
use super::guest::Guest;
use super::origin::{ledger, tree_of};
use crate::client::Client;
use crate::sandbox::label;
use crate::text;

/// A guest must not be able to put off its own end.
const CHECK_PATIENCE: Duration = Duration::from_secs(30);

pub struct Pull {
    /// The branch that holds the work, if there was any.
    pub branch: Option<String>,
    /// Whether nothing was left behind.
    pub is_whole: bool,
}

/// Pulls, and says what came of it.
pub async fn pull(guest: &Guest, chosen: Option<String>) -> Result<Pull> {
    let (sandbox, ledger) = (&guest.sandbox, ledger()?);
    let (tree, origin) = (tree_of(sandbox)?, ledger.origin(&sandbox.id));
    let root = tree.root().to_owned();
    let usual = origin.as_ref().and_then(|origin| origin.branch.clone());
    let branch = chosen.clone().or(usual).map_or_else(|| first_branch(&tree, sandbox), Ok)?;
    let target = branch.clone();
    let pulled =
        guest.with_workspace(move |workspace| workspace.work()?.pull(&tree, &target)).await?;

    let (name, place) = (label(sandbox), format!("the branch {branch} in {}", root.display()));
    for path in &pulled.submodules {
        text::say(&format!("the work in {path} is on its own branch {branch}"));
    }
    match pulled.outcome {
        Outcome::Nothing if pulled.submodules.is_empty() && pulled.left_behind.is_empty() => {
            text::say(&format!("{name} has changed nothing, so there is nothing to pull"));
        }
        Outcome::Nothing => {}
        Outcome::UpToDate => text::say(&format!("{place} is up to date")),
        Outcome::Advanced => text::say(&format!("the work of {name} is on {place}")),
        Outcome::Merged => text::say(&format!("merged the work of {name} with yours on {place}")),
    }
    pulled.left_behind.iter().for_each(|what| text::say(what));

    let branch = (pulled.outcome != Outcome::Nothing).then_some(branch);
    if chosen.is_none() && branch.is_some() {
        let origin = origin.unwrap_or(Origin { project: root, tree: None, branch: None });
        ledger.set_origin(&sandbox.id, &Origin { branch: branch.clone(), ..origin })?;
    }
    Ok(Pull { branch, is_whole: pulled.left_behind.is_empty() })
}

/// Names are used again, and an earlier sandbox's work must not be mixed with this one's.
fn first_branch(tree: &Tree, sandbox: &Sandbox) -> Result<String> {
    let named = format!("caged/{}", label(sandbox));
    Ok(if tree.is_free(&named)? { named } else { format!("caged/{}", sandbox.id) })
}

/// Warns of work that was not brought back, and fails if the user then wants to keep it.
pub async fn check_before_destroy(client: &Client, sandbox: &Sandbox, force: bool) -> Result<()> {
    let has_project = sandbox.repo_url.is_some() || ledger()?.origin(&sandbox.id).is_some();
    if !has_project || sandbox.status == "pending" {
        return Ok(());
    }
    let (name, guest) = (label(sandbox), Guest::new(client, sandbox.clone()));
    let check = guest.with_workspace(|workspace| Ok(workspace.work()?.is_unsaved()));
    let unknown = |why| format!("{name} may have work that was not brought back: {why}");
    text::say(&match timeout(CHECK_PATIENCE, check).await {
        Ok(Ok(false)) => return Ok(()),
        Ok(Ok(true)) => format!("{name} has work that was not brought back with `caged pull`"),
        Ok(Err(error)) => unknown(format!("{error:#}")),
        Err(_) => unknown("it did not answer in time".into()),
    });
    let is_kept = !force && consent::ask("Destroy it anyway?")? == Some(false);
    ensure!(!is_kept, "{name} was kept; `caged pull {name}` brings its work back");
    Ok(())
}
