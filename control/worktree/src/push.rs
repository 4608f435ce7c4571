//! Merges the user's later commits into a sandbox, around its own work.
//!
//! `git merge` refuses to touch a file with uncommitted edits, and here that is the usual case: the
//! user commits what was copied in, or what was pulled. So `HEAD` and the working files are merged
//! apart, as trees, and nothing changes unless both merges are clean.

use std::collections::BTreeSet;
use std::ops::Bound;

use crate::copy::{Revision, copy};
use crate::error::some_of;
use crate::git::{Git, MAX_PATH, Oid, records, text};
use crate::index::ScratchIndex;
use crate::pull::{commit_work, is_saved};
use crate::snapshot::{BASE, COPIED_EDITS, PULLED, SENT, Snapshot};
use crate::{Error, transfer};

const PUSHED: &str = "refs/remotes/host/pushed";
/// The guest names them, so they are bounded.
const MAX_NEW_FILES: usize = 2_000_000;
const MERGE: &str = "Merge the commits that were pushed into the sandbox";

/// Pushes the host's `HEAD`, then its submodules. Returns how many commits were new to the guest.
pub fn push(host: &Git<'_>, guest: &Snapshot<'_>) -> Result<u64, Error> {
    let tip = host.resolve("HEAD")?.ok_or(Error::NoCommit)?;
    transfer::send_commit(host, &guest.git, &tip)?;
    guest.git.set_ref(PUSHED, &tip)?;
    let mut commits = match &guest.head {
        Some(head) => guest.git.count(&[&tip, "--not", head])?,
        None => guest.git.count(&[&tip])?,
    };
    if commits > 0 {
        merge_in(guest, &tip)?;
    }
    for home in host.nested()?.iter().filter(|home| home.is_submodule) {
        if let Some(inner) = guest.nested.iter().find(|inner| inner.path == home.path) {
            commits += push(&home.git, inner)?;
        } else if is_empty_submodule(&guest.git, &home.path)? {
            let (inner, revision) = (guest.git.below(&home.path), Some("HEAD"));
            copy(&home.git, &inner, Revision { branch: None, commit: revision }, &mut Vec::new())?;
            Snapshot::take(inner)?.set_base()?;
        }
    }
    Ok(commits)
}

fn merge_in(guest: &Snapshot<'_>, tip: &Oid) -> Result<(), Error> {
    let git = &guest.git;
    if git.resolve("MERGE_HEAD")?.is_some() || !git.call(&["ls-files", "-u"]).bytes()?.is_empty() {
        return Err(Error::Merging);
    }
    let diverged = match &guest.head {
        Some(head) if !git.contains(tip, head)? => Some(head),
        _ => None,
    };
    // The user has rewritten history, and the sandbox has no commit of its own to keep.
    let sent = git.resolve(SENT)?;
    let replaced = diverged.filter(|head| sent.as_ref() == Some(head));
    let head = match diverged {
        Some(head) if replaced.is_none() => {
            git.commit(&merge(guest, head, tip)?, [head, tip], MERGE)?
        }
        _ => tip.clone(),
    };
    let base_files = match &guest.base {
        Some(base) => overlay(git, base, replaced, tip)?,
        None => git.tree_of(tip)?,
    };
    let files = match &guest.base {
        Some(base) if git.tree_of(base)? == guest.files => base_files.clone(),
        _ => {
            // Their parents tell git which edits both sides have already seen.
            let seen = [&guest.head, &guest.base, &guest.pulled].into_iter().flatten();
            let ours = git.commit(&guest.files, seen, MERGE)?;
            merge(guest, &ours, &git.commit(&base_files, guest.base.iter().chain([tip]), MERGE)?)?
        }
    };
    let was_saved = is_saved(guest, &guest.files)?;
    check_spares_ignored(guest, &files)?;

    // It fails, with nothing changed, if a file that it would write was edited since the snapshot.
    guest.index.call(&["read-tree", "-m", "-u", &guest.files, &files]).run()?;
    let old = guest.head.as_deref().unwrap_or_default();
    git.call(&["update-ref", "-m", "caged push", "HEAD", &head, old]).run()?;
    // What was staged stays so, unless the commits touch the same files.
    if old.is_empty() || git.call(&["read-tree", "-m", "-i", old, &head]).attempt()?.is_none() {
        git.call(&["read-tree", "--reset", &head]).run()?;
    }
    git.set_ref(BASE, &git.commit_if_changed(&base_files, Some(tip), COPIED_EDITS)?)?;
    git.set_ref(SENT, tip)?;
    if let Some(replaced) = replaced {
        // A tag or a branch that still names it is no work of the sandbox's.
        git.set_ref(&format!("refs/caged/replaced/{replaced}"), replaced)?;
    }
    if was_saved && guest.pulled.is_some() {
        // The user has both halves of the result, so it is no new work.
        git.set_ref(PULLED, &commit_work(&Snapshot::take(git.clone())?, &files)?)?;
    }
    Ok(())
}

/// Git overwrites an ignored file without a word, and no snapshot holds it.
fn check_spares_ignored(guest: &Snapshot<'_>, files: &Oid) -> Result<(), Error> {
    let args = ["diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", &guest.files, files];
    let listing = guest.git.call(&args).bytes()?;
    if listing.is_empty() {
        return Ok(());
    }
    if records(&listing).count() > MAX_NEW_FILES {
        return Err(Error::Nonsense(guest.git.side));
    }
    let added: BTreeSet<_> = records(&listing).collect();
    let is_in_the_way = |path: &&[u8]| {
        let folder = [path, &b"/"[..]].concat();
        let from_folder = (Bound::Included(folder.as_slice()), Bound::Unbounded);
        let mut ends = folder.iter().enumerate().filter(|(_, byte)| **byte == b'/');
        ends.any(|(end, _)| added.contains(&folder[..end]))
            || added
                .range::<[u8], _>(from_folder)
                .next()
                .is_some_and(|new| new.starts_with(&folder))
    };
    // This index has every other file. A name that ends in a slash is a repository's.
    let ignored = guest.index.call(&["ls-files", "-z", "--others"]).bytes()?;
    let ignored = records(&ignored).filter(|path| path.len() <= MAX_PATH && !path.ends_with(b"/"));
    let lost: Vec<_> = ignored.filter(is_in_the_way).take(1000).map(text).collect();
    if lost.is_empty() { Ok(()) } else { Err(Error::PushOverIgnored(some_of(&lost))) }
}

fn merge(guest: &Snapshot<'_>, ours: &Oid, theirs: &Oid) -> Result<Oid, Error> {
    let mut merge = guest.git.merge(ours, theirs)?;
    // A submodule's files are merged by its own push.
    merge.conflicts.retain(|path| guest.nested.iter().all(|inner| inner.path != *path));
    if !merge.conflicts.is_empty() {
        return Err(Error::PushConflict(some_of(&merge.conflicts)));
    }
    Ok(merge.tree)
}

/// The base's files, except those that the user has since committed, which are as in `tip`.
fn overlay(git: &Git<'_>, base: &Oid, replaced: Option<&Oid>, tip: &Oid) -> Result<Oid, Error> {
    let since = match (replaced, git.call(&["merge-base", base, tip]).answer()?) {
        (Some(replaced), _) => replaced.clone(),
        (None, Some(commit)) => git.oid(&commit)?,
        (None, None) => git.empty_tree()?,
    };
    let changes = git.call(&["diff-tree", "-r", "-z", "--no-renames", &since, tip]).bytes()?;
    let (mut fields, mut entries) = (records(&changes), Vec::new());
    // Each change is `:OLD_MODE MODE OLD_ID ID STATUS`, then its path. The mode 0 deletes.
    while let (Some(change), Some(path)) = (fields.next(), fields.next()) {
        let mut words = change.split(|&byte| byte == b' ');
        let (mode, id) = words.nth(1).zip(words.nth(1)).ok_or(Error::Nonsense(git.side))?;
        entries.extend([mode, b" ", id, b"\t", path, b"\0"].concat());
    }
    ScratchIndex::new(git)?.edit(base, entries)
}

/// Whether git has left an empty folder for a submodule that the guest has not checked out.
fn is_empty_submodule(git: &Git<'_>, path: &str) -> Result<bool, Error> {
    let listing = git.program(&["ls", "-A", &git.below(path).folder]).attempt()?;
    Ok(listing.is_some_and(|names| names.is_empty()))
}
