//! Copies in files that git does not carry, and keeps them from coming back.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::error::some_of;
use crate::git::{Git, MAX_PATH, records, text};
use crate::{Error, Tree};

/// Copies the untracked files that match `patterns`, from the tree's folder to the guest's.
pub fn include(
    tree: &Tree,
    guest: &Git<'_>,
    patterns: &[String],
    mounts: &[String],
) -> Result<Vec<String>, Error> {
    let mut notices = Vec::new();
    let mut paths = BTreeSet::new();
    for pattern in patterns {
        let found = matches(tree, pattern, "--others")?;
        if found.is_empty() && matches(tree, pattern, "--cached")?.is_empty() {
            notices.push(format!("`include` found no file for {pattern}"));
        }
        paths.extend(found);
    }
    let is_mounted =
        |path: &str| mounts.iter().any(|it| Path::new(&guest.folder).join(path).starts_with(it));
    paths.retain(|path| !is_mounted(path));
    if paths.is_empty() {
        return Ok(notices);
    }
    let strays: Vec<_> = paths.iter().filter(|path| leads_out(tree, path)).cloned().collect();
    if !strays.is_empty() {
        let links = some_of(&strays);
        notices.push(format!("links are copied, but not the files outside the project: {links}"));
    }

    guest.program(&["mkdir", "-p", &guest.folder]).run()?;
    hide(guest, &paths)?;
    let unpack = guest.program(&["tar", "-x", "-o", "-f", "-", "-C", &guest.folder]);
    unpack.read_from(|pipe| archive(tree.folder(), &paths, pipe))?;
    Ok(notices)
}

/// The files that match, from the tree's folder. None lies behind a symbolic link.
fn matches(tree: &Tree, pattern: &str, kind: &str) -> Result<Vec<String>, Error> {
    let prefix = tree.path_to(tree.folder()).unwrap_or_default();
    let prefix = if prefix.is_empty() { prefix } else { format!("{prefix}/") };
    let glob = format!(":(glob){}{pattern}", escaped(&prefix));
    let listing = tree.git.call(&["ls-files", "-z", kind, "--", &glob, &format!("{glob}/**")]);
    let is_inside = |path: &String| {
        let file = tree.folder().join(path);
        let parent = file.parent().unwrap_or(&file);
        parent.canonicalize().is_ok_and(|real| real == parent)
    };
    let listing = listing.bytes()?;
    // Git names a repository with a slash at its end, and does not list its files.
    let files = records(&listing).filter(|path| !path.ends_with(b"/"));
    Ok(files
        .filter_map(|path| path.strip_prefix(prefix.as_bytes()))
        .map(text)
        .filter(is_inside)
        .collect())
}

fn leads_out(tree: &Tree, path: &str) -> bool {
    let file = tree.folder().join(path);
    file.is_symlink() && !file.canonicalize().is_ok_and(|real| real.starts_with(tree.root()))
}

fn archive(folder: &Path, paths: &BTreeSet<String>, to: impl Write) -> Result<(), Error> {
    let mut archive = tar::Builder::new(BufWriter::with_capacity(256 << 10, to));
    archive.follow_symlinks(false);
    archive.sparse(false);
    for path in paths {
        let file = folder.join(path);
        let mut append = || -> io::Result<()> {
            let kind = fs::symlink_metadata(&file)?.file_type();
            if kind.is_file() || kind.is_symlink() {
                archive.append_path_with_name(&file, path)?;
            }
            Ok(())
        };
        append().map_err(Error::io(&file))?;
    }
    archive.into_inner().and_then(|mut to| to.flush()).map_err(Error::io(folder))
}

/// Has the guest ignore these files whatever becomes of `.gitignore`, since a secret among them
/// must not end up in a commit. One that came with the working tree stays a part of the work.
fn hide(guest: &Git<'_>, paths: &BTreeSet<String>) -> Result<(), Error> {
    let mut hidden: BTreeSet<_> = paths.iter().map(String::as_bytes).collect();
    let visible = guest.call(&["ls-files", "-z", "--others", "--exclude-standard"]).bytes()?;
    for path in records(&visible) {
        hidden.remove(path);
    }
    let prefix = guest.call(&["rev-parse", "--show-prefix"]).text()?;
    if prefix.len() > MAX_PATH {
        return Err(Error::Nonsense(guest.side));
    }
    let rule = |path| format!("/{}{}\n", escaped(&prefix), escaped(&text(path)));
    guest.ignore(hidden.into_iter().map(rule).collect::<String>().as_bytes())
}

/// A glob for one path. A line break cannot be written, so any character stands for it.
fn escaped(path: &str) -> String {
    let escape = |char| match char {
        '*' | '?' | '[' | '\\' | ' ' => format!("\\{char}"),
        '\n' | '\r' => "?".into(),
        _ => char.to_string(),
    };
    path.chars().map(escape).collect()
}
