//! Unpacks an archive that a guest made, and so may be hostile.
//!
//! Nothing is written through a link, whether the archive made it or it was there: each folder on
//! the way is checked, and a file is written beside its place and then renamed.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use tar::{Archive, Entry, EntryType};

/// The most that may describe one entry. The reader keeps a long name, of any length, in memory.
const MAX_HEADERS: u64 = 1 << 20;

/// No set-uid, set-gid or sticky bit.
const PERMISSIONS: u32 = 0o777;
const OWNER: u32 = 0o700;

/// Makes `target` the archive's one file, or its folder `.`. Returns how many entries it left out.
pub fn unpack(from: &mut dyn Read, target: &Path) -> Result<u64> {
    let allowance = Cell::new(MAX_HEADERS);
    let mut archive = Archive::new(Rationed { from, allowance: &allowance });
    let (mut is_tree, mut skipped) = (None, 0);
    for entry in archive.entries()? {
        let mut entry = entry.context("the sandbox sent a broken archive")?;
        let kind = entry.header().entry_type();
        let path = match is_tree {
            None if kind.is_dir() || kind.is_file() => target.to_owned(),
            None => bail!("the source is neither a file nor a folder"),
            Some(true) => inside(target, &entry.path()?)?,
            Some(false) => bail!("the sandbox sent more than the one file"),
        };
        if is_tree.is_none() {
            let parent = path.parent().unwrap_or(&path);
            fs::create_dir_all(parent).with_context(|| format!("cannot create {parent:?}"))?;
            is_tree = Some(kind.is_dir());
        }
        allowance.set(u64::MAX);
        let is_made = make(&mut entry, &path, target)
            .with_context(|| format!("cannot write {}", path.display()))?;
        skipped += u64::from(!is_made);
        allowance.set(MAX_HEADERS);
    }
    ensure!(is_tree.is_some(), "the sandbox sent nothing");
    Ok(skipped)
}

/// Where `name` is in `root`, if only real folders lead there.
fn inside(root: &Path, name: &Path) -> Result<PathBuf> {
    let mut path = root.to_owned();
    for part in name.components().filter(|part| *part != Component::CurDir) {
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        // On Windows, a colon would name a drive.
        let is_name = matches!(part, Component::Normal(name)
            if cfg!(unix) || !name.as_encoded_bytes().contains(&b':'));
        ensure!(is_folder && is_name, "the sandbox sent {name:?}, which leads out of the target");
        path.push(part);
    }
    ensure!(path != root, "the sandbox sent a second root for the target");
    Ok(path)
}

/// Returns false for a kind of entry that is not copied.
fn make(entry: &mut Entry<'_, impl Read>, path: &Path, root: &Path) -> Result<bool> {
    let mode = entry.header().mode()? & PERMISSIONS;
    let link = entry.link_name()?.unwrap_or_default().into_owned();
    let (folder, beside) = (path.parent().unwrap_or(path), tempfile::Builder::new());
    let made = match entry.header().entry_type() {
        EntryType::Directory => return make_folder(path, mode).map(|()| true),
        EntryType::Regular | EntryType::Continuous => {
            let mut file = beside.tempfile_in(folder)?;
            write(entry, file.as_file_mut())?;
            set_mode(file.path(), mode)?;
            file.into_temp_path()
        }
        #[cfg(unix)]
        EntryType::Link if let Ok(text) = fs::read_link(inside(root, &link)?) => {
            beside.make_in(folder, |path| std::os::unix::fs::symlink(&text, path))?.into_temp_path()
        }
        EntryType::Link => {
            let original = inside(root, &link)?;
            // Some systems would follow a symbolic link.
            ensure!(original.symlink_metadata()?.is_file(), "it links to what is not a file");
            beside.make_in(folder, |path| fs::hard_link(&original, path))?.into_temp_path()
        }
        #[cfg(unix)]
        EntryType::Symlink => {
            beside.make_in(folder, |path| std::os::unix::fs::symlink(&link, path))?.into_temp_path()
        }
        _ => return Ok(false),
    };
    // Dropping `made` then removes its name, which a rename between hard links leaves.
    fs::rename(&made, path)?;
    Ok(true)
}

fn make_folder(path: &Path, mode: u32) -> Result<()> {
    if let Ok(found) = path.symlink_metadata() {
        ensure!(found.is_dir(), "a file or a link is in the folder's place; remove it");
        return Ok(());
    }
    fs::create_dir(path)?;
    // Its entries are still to come.
    Ok(set_mode(path, mode | OWNER)?)
}

fn write(entry: &mut Entry<'_, impl Read>, file: &mut File) -> Result<()> {
    ensure!(io::copy(entry, file)? == entry.size(), "the sandbox sent only a part of it");
    let age = Duration::from_secs(entry.header().mtime().unwrap_or_default());
    if let Some(modified) = SystemTime::UNIX_EPOCH.checked_add(age) {
        // Not every file system keeps every time.
        let _ = file.set_modified(modified);
    }
    Ok(())
}

#[cfg(unix)]
fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))
}

#[cfg(not(unix))]
fn set_mode(_: &Path, _: u32) -> io::Result<()> {
    Ok(())
}

/// A reader that fails once its allowance is spent.
struct Rationed<'a> {
    from: &'a mut dyn Read,
    allowance: &'a Cell<u64>,
}

impl Read for Rationed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.from.read(buffer)?;
        let left = self.allowance.get().checked_sub(len as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(len)
    }
}

#[cfg(test)]
#[cfg(unix)]
#[path = "unpack_test.rs"]
mod tests;
