//! `caged pull`, and the check that keeps `caged destroy` from losing work.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use caged_api::Sandbox;
use caged_project::Origin;
use caged_worktree::{Outcome, Tree, Workspace};
use tokio::time::timeout;

use super::guest::Guest;
use super::origin::{known_tree, ledger, tree_of};
use super::{consent, mounts};
use crate::client::{Client, problem_code};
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
    guest.reading(async |guest| pull_files(guest, chosen).await).await
}

async fn pull_files(guest: &Guest, chosen: Option<String>) -> Result<Pull> {
    let (sandbox, ledger) = (&guest.sandbox, ledger()?);
    let (tree, origin) = (tree_of(guest).await?, ledger.origin(&sandbox.id));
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
    if branch.is_some() {
        let origin = origin.unwrap_or(Origin { project: root.clone(), tree: None, branch: None });
        let usual = if chosen.is_none() { branch.clone() } else { origin.branch };
        let origin = Origin { project: origin.project, tree: Some(root), branch: usual };
        ledger.set_origin(&sandbox.id, &origin)?;
    }
    Ok(Pull { branch, is_whole: pulled.left_behind.is_empty() })
}

/// Names are used again, and an earlier sandbox's work must not be mixed with this one's.
fn first_branch(tree: &Tree, sandbox: &Sandbox) -> Result<String> {
    let named = format!("caged/{}", label(sandbox));
    Ok(if tree.is_free(&named)? { named } else { format!("caged/{}", sandbox.id) })
}

/// Refuses, before a command runs, a branch that its work could not be pulled to.
pub fn check_branch(tree: &Tree, chosen: Option<&str>) -> Result<()> {
    tree.check_branch(chosen.unwrap_or("caged/NAME"))?;
    Ok(chosen.map_or(Ok(()), |branch| tree.check_not_checked_out(branch))?)
}

/// Warns of work that was not brought back, and fails if the user then wants to keep it.
pub async fn check_before_destroy(client: &Client, sandbox: &Sandbox, force: bool) -> Result<()> {
    let has_project = sandbox.repo_url.is_some() || ledger()?.origin(&sandbox.id).is_some();
    let is_mounted = mounts::of_workspace(&sandbox.mounts).is_some();
    if !has_project || is_mounted || sandbox.status == "pending" {
        return Ok(());
    }
    let (name, guest) = (label(sandbox), Guest::new(client, sandbox.clone()));
    let check = async |guest: &Guest| {
        let tree = known_tree(sandbox)?;
        let find_loss = move |workspace: &Workspace<'_>| {
            let work = workspace.work()?;
            if work.is_unsaved() {
                return Ok(Some("work that was not brought back with `caged pull`"));
            }
            let was_dropped = tree.map_or(Ok(false), |tree| work.was_dropped_from(&tree))?;
            Ok(was_dropped.then_some("work that was pulled, but is on none of your branches now"))
        };
        guest.with_workspace(find_loss).await
    };
    let in_time = async |guest: &Guest| {
        timeout(CHECK_PATIENCE, check(guest)).await.context("it did not answer in time")?
    };
    text::say(&match guest.reading(in_time).await {
        Ok(None) => return Ok(()),
        // It will leave a last snapshot.
        Err(error) if problem_code(&error) == Some("over_budget") => return Ok(()),
        Ok(Some(loss)) => format!("{name} has {loss}"),
        Err(error) => format!("{name} may have work that was not brought back: {error:#}"),
    });
    let is_kept = !force && consent::ask("Destroy it anyway?")? == Some(false);
    ensure!(!is_kept, "{name} was kept; `caged pull {name}` brings its work back");
    Ok(())
}
