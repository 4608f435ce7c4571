//! Brings a sandbox's work back as a branch.

use crate::error::some_of;
use crate::git::{Git, Oid};
use crate::index::{GITLINK, ScratchIndex};
use crate::snapshot::{PULLED, Snapshot};
use crate::{Error, Tree, transfer};

const EDITS: &str = "Keep the sandbox's uncommitted edits";
const REJOIN: &str = "Replace what was pulled before with the sandbox's commits";
const MERGE: &str = "Merge the sandbox's work";
const MAX_BRANCHES: usize = 100;

/// A sandbox's commits and uncommitted edits, made ready to be pulled.
pub struct Work<'a> {
    git: Git<'a>,
    path: String,
    /// A commit that holds it all, unless nothing ever changed.
    tip: Option<Oid>,
    /// Whether the tip has changed since the last pull.
    is_new: bool,
    /// The branches and stashes that hold commits which the tip does not.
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
        let tip = if is_new { Some(commit_work(&snapshot, &files)?) } else { snapshot.pulled };
        let elsewhere = branches_beyond(&git, tip.as_ref().or(snapshot.head.as_ref()))?;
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

    /// Moves `branch` forward to hold the work. No other ref, and no working file, is changed.
    pub fn pull(&self, tree: &Tree, branch: &str) -> Result<Pulled, Error> {
        let mut pulled = Pulled::default();
        if self.is_empty() {
            return Ok(pulled);
        }
        let host = tree.repository()?;
        let is_valid =
            host.call(&["check-ref-format", &format!("refs/heads/{branch}")]).answer()?;
        if is_valid.is_none() || branch.starts_with('-') || branch == "HEAD" {
            return Err(Error::BadBranch(branch.into()));
        }
        pulled.outcome = self.pull_into(host, branch, "", &mut pulled)?;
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

/// The branches and stashes with commits that neither `tip`, the host nor a remote has.
fn branches_beyond(git: &Git<'_>, tip: Option<&Oid>) -> Result<Vec<String>, Error> {
    let mut args = vec!["log", "--no-show-signature", "--source", "--format=%S"];
    args.extend(["--branches", "--glob=refs/stas[h]", "--not", "--remotes", "--glob=refs/caged"]);
    args.extend(tip.map(|tip| &**tip).into_iter().chain(["--"]));
    let mut names = Vec::new();
    for name in git.call(&args).text()?.lines().map(|name| name.trim_start_matches("refs/")) {
        if names.len() < MAX_BRANCHES && !names.iter().any(|known| known == name) {
            names.push(name.to_owned());
        }
    }
    Ok(names)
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
    let worktrees = host.call(&["worktree", "list", "--porcelain"]).text()?;
    if worktrees.lines().any(|line| line.strip_prefix("branch ") == Some(&name)) {
        return Err(Error::CheckedOut(branch.into()));
    }
    // With the old value, it fails if the user has committed since that was read.
    let old = old.as_deref().unwrap_or_default();
    host.call(&["update-ref", "--no-deref", "-m", "caged pull", &name, &new, old]).run()?;
    Ok(outcome)
}
