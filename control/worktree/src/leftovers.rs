//! Finds the work in a sandbox's repository that a pull does not carry.

use crate::Error;
use crate::git::{Git, MAX_PATH, Oid, records};
use crate::snapshot::Snapshot;

/// The index as it was copied in. The user has that.
const STAGED_AT_START: &str = "refs/caged/staged";

/// With [`MAX_NAME`], this bounds what a guest can make us hold for each kind of leftover.
const MAX_NAMES: usize = 100;
const MAX_NAME: usize = 200;

/// Names what is neither in `tip` nor came from the host or a remote.
pub fn find(snapshot: &Snapshot<'_>, tip: Option<&Oid>) -> Result<Vec<String>, Error> {
    let git = &snapshot.git;
    Ok([refs_beyond(git, tip)?, edited_worktrees(git)?, only_staged(snapshot)?].concat())
}

/// Notes the tags and the staging that the sandbox started with, which are not its work.
pub fn mark_start(snapshot: &Snapshot<'_>) -> Result<(), Error> {
    let git = &snapshot.git;
    if let Some(head) = &snapshot.head {
        let format = "--format=update refs/caged/%(refname:lstrip=1) %(objectname)";
        let tags = git.call(&["for-each-ref", format, "--no-merged", head, "refs/tags"]).bytes()?;
        if !tags.is_empty() {
            git.call(&["update-ref", "--stdin"]).input(tags).run()?;
        }
    }
    git.set_ref(STAGED_AT_START, &git.call(&["write-tree"]).oid()?)
}

/// The branches, tags, stashes and other worktrees' heads that hold commits of their own.
fn refs_beyond(git: &Git<'_>, tip: Option<&Oid>) -> Result<Vec<String>, Error> {
    let mut args = vec!["log", "--no-show-signature", "--source", "--format=%S"];
    args.extend(["--max-count=10000", "--all", "--not", "--remotes", "--glob=refs/caged"]);
    args.extend(tip.map(|tip| &**tip).into_iter().chain(["--"]));
    let (log, mut names) = (git.call(&args).bytes()?, Vec::new());
    for line in log.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
        let name = shortened(line.strip_prefix(b"refs/").unwrap_or(line));
        if !names.contains(&name) {
            names.push(name);
        }
        if names.len() == MAX_NAMES {
            break;
        }
    }
    Ok(names)
}

fn edited_worktrees(git: &Git<'_>) -> Result<Vec<String>, Error> {
    let list = git.call(&["worktree", "list", "--porcelain"]).text()?;
    // The first is the repository itself, and a prunable one has been deleted.
    let linked = list.split("\n\n").skip(1).filter(|entry| !entry.contains("\nprunable"));
    let folders = linked.filter_map(|entry| entry.lines().next()?.strip_prefix("worktree "));
    let mut edited = Vec::new();
    for (index, folder) in folders.filter(|folder| *folder != git.folder).enumerate() {
        if index == MAX_NAMES || folder.len() > MAX_PATH {
            edited.push("any edits in further worktrees".into());
            break;
        }
        let worktree = git.at(folder).with_env("GIT_OPTIONAL_LOCKS", "0");
        let status = worktree.call(&["status", "--porcelain", "-unormal"]).attempt()?;
        if status.is_none_or(|changes| !changes.is_empty()) {
            edited.push(format!("the edits in {}", shortened(folder.as_bytes())));
        }
    }
    Ok(edited)
}

/// The files that were staged, and then changed again or deleted.
fn only_staged(snapshot: &Snapshot<'_>) -> Result<Vec<String>, Error> {
    let Snapshot { git, head, files, .. } = snapshot;
    let unlike = |tree: &str| {
        let options = ["diff-index", "--cached", "-z", "--name-only", "--diff-filter=AMT"];
        let rest = ["--ita-invisible-in-index", "--ignore-submodules", tree, "--"];
        git.call(&[&options[..], &rest].concat()).bytes()
    };
    let mut paths = unlike(&head.clone().map_or_else(|| git.empty_tree(), Ok)?)?;
    if !paths.is_empty() {
        paths = in_both(&paths, &unlike(files)?);
    }
    if !paths.is_empty()
        && git.call(&["rev-parse", "--quiet", "--verify", STAGED_AT_START]).answer()?.is_some()
    {
        paths = in_both(&paths, &unlike(STAGED_AT_START)?);
    }
    let name = |path| format!("the staged version of {}", shortened(path));
    Ok(records(&paths).take(MAX_NAMES).map(name).collect())
}

/// The records that two sorted listings share.
fn in_both(first: &[u8], second: &[u8]) -> Vec<u8> {
    let (mut others, mut shared) = (records(second).peekable(), Vec::new());
    for path in records(first) {
        while others.next_if(|other| *other < path).is_some() {}
        if others.next_if_eq(&path).is_some() {
            shared.extend(path.iter().chain(&[0]));
        }
    }
    shared
}

fn shortened(name: &[u8]) -> String {
    String::from_utf8_lossy(name.get(..MAX_NAME).unwrap_or(name)).into_owned()
}
