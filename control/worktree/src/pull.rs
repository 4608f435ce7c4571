//! Brings a sandbox's work back as a branch.

use crate::error::some_of;
use crate::git::{Git, Oid};
use crate::index::{GITLINK, ScratchIndex};
use crate::snapshot::{DELIVERED, PULLED, Snapshot};
use crate::{Error, Tree, leftovers, transfer};

const EDITS: &str = "Keep the sandbox's uncommitted edits";
const REJOIN: &str = "Replace what was pulled before with the sandbox's commits";
const MERGE: &str = "Merge the sandbox's work";

/// A sandbox's commits and uncommitted edits, made ready to be pulled.
pub struct Work<'a> {
    git: Git<'a>,
    path: String,
    /// A commit that holds it all, unless nothing ever changed.
    tip: Option<Oid>,
    /// Whether the tip has changed since the last pull.
    is_new: bool,
    /// The names of the work that the tip does not hold.
    elsewhere: Vec<String>,
    nested: Vec<Work<'a>>,
}

/// What a pull did.
#[derive(Debug, Default, PartialEq)]
pub struct Pulled {
    /// What became of the branch.
    pub outcome: Outcome,
    /// The repositories inside the project in which a branch of the same name has moved.
    pub submodules: Vec<String>,
    /// The work that is still only in the sandbox, each with what to do about it.
    pub left_behind: Vec<String>,
}

/// What became of a branch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Outcome {
    /// The sandbox changed nothing, so no branch was made.
    #[default]
    Nothing,
    /// It had everything already.
    UpToDate,
    /// It was made or moved forward.
    Advanced,
    /// The sandbox's work was merged with commits that it had gained meanwhile.
    Merged,
}

impl<'a> Work<'a> {
    pub(crate) fn of(mut snapshot: Snapshot<'a>) -> Result<Self, Error> {
        let git = snapshot.git.clone();
        let (mut nested, mut gitlinks) = (Vec::new(), String::new());
        for inner in std::mem::take(&mut snapshot.nested) {
            let is_submodule = inner.is_submodule;
            let work = Self::of(inner)?;
            if let Some(tip) = work.tip.as_ref().filter(|_| is_submodule) {
                gitlinks += &format!("{GITLINK} {tip}\t{}\0", work.path);
            }
            nested.push(work);
        }
        let files = match gitlinks.is_empty() {
            true => snapshot.files.clone(),
            false => ScratchIndex::new(&git)?.edit(&snapshot.files, gitlinks.into())?,
        };
        let is_new = !is_saved(&snapshot, &files)?;
        let tip = match is_new {
            true => Some(commit_work(&snapshot, &files)?),
            false => snapshot.pulled.clone(),
        };
        let elsewhere = leftovers::find(&snapshot, tip.as_ref().or(snapshot.head.as_ref()))?;
        Ok(Self { git, path: snapshot.path, tip, is_new, elsewhere, nested })
    }

    /// Whether the sandbox has changed nothing since it got its files.
    pub fn is_empty(&self) -> bool {
        self.tip.is_none() && self.elsewhere.is_empty() && self.nested.iter().all(Self::is_empty)
    }

    /// Whether any of it has not been brought back.
    pub fn is_unsaved(&self) -> bool {
        self.is_new || !self.elsewhere.is_empty() || self.nested.iter().any(Self::is_unsaved)
    }

    /// Whether some of it was pulled, and no branch or tag in `tree` holds that any more.
    pub fn was_dropped_from(&self, tree: &Tree) -> Result<bool, Error> {
        self.was_dropped(Some(&tree.git))
    }

    fn was_dropped(&self, host: Option<&Git<'_>>) -> Result<bool, Error> {
        if self.is_empty() {
            return Ok(false);
        }
        if let Some(delivered) = self.git.resolve(DELIVERED)? {
            let Some(host) = host else { return Ok(true) };
            let host = host.with_env("GIT_NO_LAZY_FETCH", "1");
            // It fails for a commit that is gone.
            let holder = host.call(&["for-each-ref", "--count=1", "--contains", &delivered]);
            if holder.attempt()?.is_none_or(|name| name.is_empty()) {
                return Ok(true);
            }
        }
        let at_home = host.filter(|_| !self.nested.is_empty()).map(Git::nested).transpose()?;
        for inner in &self.nested {
            let home = at_home.iter().flatten().find(|home| home.path == inner.path);
            if inner.was_dropped(home.map(|home| &home.git))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Moves `branch` forward to hold the work. No other ref, and no working file, is changed.
    pub fn pull(&self, tree: &Tree, branch: &str) -> Result<Pulled, Error> {
        let mut pulled = Pulled::default();
        if self.is_empty() {
            return Ok(pulled);
        }
        tree.check_branch(branch)?;
        pulled.outcome = self.pull_into(tree.repository()?, branch, "", &mut pulled)?;
        Ok(pulled)
    }

    fn pull_into(
        &self,
        host: &Git<'_>,
        branch: &str,
        prefix: &str,
        pulled: &mut Pulled,
    ) -> Result<Outcome, Error> {
        // First, so that the branch never names a submodule's commit that is not here yet.
        self.pull_nested(host, branch, prefix, pulled)?;
        if !self.elsewhere.is_empty() {
            let (names, folder) = (some_of(&self.elsewhere), &self.git.folder);
            pulled.left_behind.push(format!(
                "only what is checked out in {folder} is pulled, which leaves out {names}"
            ));
        }
        let Some(tip) = &self.tip else { return Ok(Outcome::Nothing) };
        transfer::receive(&self.git, host, tip)?;
        let outcome = advance(host, branch, tip)?;
        self.git.set_ref(PULLED, tip)?;
        self.git.set_ref(DELIVERED, tip)?;
        Ok(outcome)
    }

    fn pull_nested(
        &self,
        host: &Git<'_>,
        branch: &str,
        prefix: &str,
        pulled: &mut Pulled,
    ) -> Result<(), Error> {
        let changed: Vec<_> = self.nested.iter().filter(|inner| !inner.is_empty()).collect();
        let at_home = if changed.is_empty() { Vec::new() } else { host.nested()? };
        for inner in changed {
            let path = format!("{prefix}{:.200}", inner.path);
            // The guest's path only picks from the host's own list. It is never opened.
            let Some(home) = at_home.iter().find(|home| home.path == inner.path) else {
                pulled.left_behind.push(format!(
                    "{path} is a repository that is not checked out here; check it out and pull \
                     again, or copy it with `caged cp`"
                ));
                continue;
            };
            let outcome = inner.pull_into(&home.git, branch, &format!("{path}/"), pulled)?;
            if matches!(outcome, Outcome::Advanced | Outcome::Merged) {
                pulled.submodules.push(path);
            }
        }
        Ok(())
    }
}

/// Whether the last pull, or else the base, has these files and every commit.
pub(crate) fn is_saved(snapshot: &Snapshot<'_>, files: &Oid) -> Result<bool, Error> {
    let Snapshot { git, head, base, pulled, .. } = snapshot;
    let Some(saved) = pulled.as_ref().or(base.as_ref()) else { return Ok(false) };
    Ok(git.tree_of(saved)? == *files
        && head.as_ref().map_or(Ok(true), |head| git.contains(saved, head))?)
}

/// A commit of `files` that descends from `HEAD` and from the last pull.
pub(crate) fn commit_work(snapshot: &Snapshot<'_>, files: &Oid) -> Result<Oid, Error> {
    let Snapshot { git, head, base, pulled, .. } = snapshot;
    let parent = match (head, pulled.as_ref().or(base.as_ref())) {
        (Some(head), Some(saved)) if git.contains(saved, head)? => Some(saved.clone()),
        // Edits that were pulled have since been committed, or history was rewritten.
        (Some(head), Some(saved)) if pulled.is_some() && !git.contains(head, saved)? => {
            Some(git.commit(&git.tree_of(head)?, [head, saved], REJOIN)?)
        }
        (head, saved) => head.as_ref().or(saved).cloned(),
    };
    git.commit_if_changed(files, parent.as_ref(), EDITS)
}

/// Moves a branch forward until it contains `tip`, so that no commit on it is ever lost.
fn advance(host: &Git<'_>, branch: &str, tip: &Oid) -> Result<Outcome, Error> {
    let name = format!("refs/heads/{branch}");
    let old = host.resolve(&name)?;
    let (new, outcome) = match &old {
        Some(old) if host.contains(old, tip)? => return Ok(Outcome::UpToDate),
        Some(old) if !host.contains(tip, old)? => {
            let merge = host.merge(old, tip)?;
            if !merge.conflicts.is_empty() {
                let paths = some_of(&merge.conflicts);
                return Err(Error::PullConflict { branch: branch.into(), paths });
            }
            (host.commit(&merge.tree, [old, tip], MERGE)?, Outcome::Merged)
        }
        _ => (tip.clone(), Outcome::Advanced),
    };
    check_not_checked_out(host, branch)?;
    // With the old value, it fails if the user has committed since that was read.
    let old = old.as_deref().unwrap_or_default();
    host.call(&["update-ref", "--no-deref", "-m", "caged pull", &name, &new, old]).run()?;
    Ok(outcome)
}

pub(crate) fn check_not_checked_out(host: &Git<'_>, branch: &str) -> Result<(), Error> {
    let worktrees = host.call(&["worktree", "list", "--porcelain"]).text()?;
    match worktrees.lines().any(|line| line.strip_prefix("branch refs/heads/") == Some(branch)) {
        true => Err(Error::CheckedOut(branch.into())),
        false => Ok(()),
    }
}
