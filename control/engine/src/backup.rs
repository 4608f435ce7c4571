//! Copies of a state folder, and the way back. Every call blocks.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use crate::error::{Error, OnPath, Result};
use crate::home::{create_private, write_private};
use crate::record::{RECORD_FILE, Scope, Store};

/// Written last, so a folder that has it is whole.
const MARKER: &str = "backup-format";
const FORMAT: &str = "1\n";

const ARTIFACTS: &str = "artifacts";
const SNAPSHOTS: &str = "snapshots";

/// Copies a state folder that other processes may be writing.
pub fn save(home: &Path, record: &Store, backup: &Path) -> Result<()> {
    // Its own copy would be in it, or be taken for a sandbox.
    if is_within(backup, home) {
        return Err(Error::Invalid("a backup cannot be in the state folder; name another".into()));
    }
    fill(backup, |to| {
        let mut copier = Copier::default();
        let mut files = list(home)?;
        files.retain(|entry| entry.path().is_file() && is_kept(&entry.file_name()));
        // The other databases name its sessions, so it must be the newest.
        files.sort_by_key(|entry| entry.file_name() == RECORD_FILE);
        for file in files {
            let (from, to) = (file.path(), to.join(file.file_name()));
            match from.extension() {
                Some(extension) if extension == "db" => {
                    create(&to).on("create", &to).and_then(|_| Store::copy(&from, &to))?;
                }
                _ => copier.file(&from, &to).on("copy", &from)?,
            }
        }
        copier.folder(&home.join(ARTIFACTS), &to.join(ARTIFACTS))?;

        let copy = Store::open(&to.join(RECORD_FILE))?;
        for id in copy.snapshot_ids()? {
            let folder = to.join(SNAPSHOTS).join(&id);
            copier.folder(&home.join(SNAPSHOTS).join(&id), &folder)?;
            // A row goes before its files, so one that is still there had them all along.
            if record.snapshot(&Scope::default(), "", &id)?.is_none() {
                copy.delete_snapshot(&id)?;
                let _ = fs::remove_dir_all(folder);
            }
        }
        write_private(&to.join(MARKER), FORMAT.as_bytes()).on("write", backup)
    })
}

/// Fills a new state folder, and leaves the backup as it is.
pub fn restore(backup: &Path, home: &Path) -> Result<()> {
    let marker = backup.join(MARKER);
    let problem = match fs::read(&marker) {
        Ok(format) if format.trim_ascii() == FORMAT.trim().as_bytes() => None,
        Ok(_) => Some("was written by a newer Caged; upgrade"),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Err(error).on("read", &marker);
        }
        Err(_) => Some("is not a whole backup; name a folder that `caged backup` wrote"),
    };
    if let Some(problem) = problem {
        return Err(Error::Invalid(format!("{} {problem}", backup.display())));
    }
    if is_within(home, backup) {
        return Err(Error::Invalid("the state folder is inside the backup; name another".into()));
    }
    fill(home, |to| {
        Copier::default().folder(backup, to)?;
        fs::remove_file(to.join(MARKER)).on("remove", to)
    })
}

fn is_within(path: &Path, folder: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    let existing = path.ancestors().find_map(|path| path.canonicalize().ok());
    existing.zip(folder.canonicalize().ok()).is_some_and(|(path, folder)| path.starts_with(folder))
}

/// Leaves out what belongs to the processes that run now.
fn is_kept(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let passing = [".lock", ".log", ".db-wal", ".db-shm", ".db-journal"];
    !name.starts_with(".tmp") && !passing.iter().any(|end| name.ends_with(end))
}

/// Has `write` fill an empty folder. If that fails, the folder stays empty.
fn fill(folder: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    create_private(folder).on("create", folder)?;
    // An engine that opens this folder waits for the same lock.
    let lock = File::open(folder).on("open", folder)?;
    lock.lock().on("lock", folder)?;
    if !list(folder)?.is_empty() {
        let folder = folder.display();
        return Err(Error::Invalid(format!("{folder} is not empty; move it away, or use another")));
    }
    // Inside and not beside, since the folder may be a mount, or in one that is not ours.
    let partial = tempfile::Builder::new().prefix("partial-").tempdir_in(folder);
    let partial = partial.on("write in", folder)?;
    write(partial.path())?;
    rustix::fs::syncfs(&lock).map_err(io::Error::from).on("sync", folder)?;
    let mut entries = list(partial.path())?;
    entries.sort_by_key(|entry| entry.file_name() == MARKER);
    for entry in entries {
        fs::rename(entry.path(), folder.join(entry.file_name())).on("fill", folder)?;
    }
    partial.close().and_then(|()| lock.sync_all()).on("sync", folder)
}

/// A folder that is gone has no entries.
fn list(folder: &Path) -> Result<Vec<DirEntry>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries.and_then(Iterator::collect).on("list", folder),
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Keeps hard links and holes, without which snapshots take many times their space.
#[derive(Default)]
struct Copier {
    /// By inode, length and name: an inode alone may have been freed and used again meanwhile.
    copies: HashMap<(u64, u64, Option<OsString>), PathBuf>,
}

impl Copier {
    /// Passes over what is deleted meanwhile.
    fn folder(&mut self, from: &Path, to: &Path) -> Result<()> {
        create_private(to).on("create", to)?;
        for entry in list(from)? {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.folder(&from, &to)?;
            } else if let Err(error) = self.file(&from, &to)
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(error).on("copy", &from);
            }
        }
        Ok(())
    }

    fn file(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let source = File::open(from)?;
        let found = source.metadata()?;
        let key = (found.ino(), found.len(), from.file_name().map(OsStr::to_owned));
        // Some file systems have no hard links.
        if self.copies.get(&key).is_some_and(|first| fs::hard_link(first, to).is_ok()) {
            return Ok(());
        }
        copy_data(&source, &create(to)?, found.len())?;
        self.copies.insert(key, to.to_owned());
        Ok(())
    }
}

fn copy_data(mut from: &File, mut to: &File, len: u64) -> io::Result<()> {
    let mut end = 0;
    loop {
        let start = match rustix::fs::seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return to.set_len(len),
            start => start?,
        };
        end = rustix::fs::seek(from, SeekFrom::Hole(start))?;
        from.seek(io::SeekFrom::Start(start))?;
        to.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_copy_keeps_holes_and_shared_parts() {
        let scratch = tempfile::tempdir().unwrap();
        let path = |name| scratch.path().join(name);
        ["from/a", "from/b"].into_iter().for_each(|name| create_private(&path(name)).unwrap());
        let part = create(&path("from/a/part")).unwrap();
        part.write_all_at(b"data", 8 << 20).and_then(|()| part.set_len(16 << 20)).unwrap();
        fs::hard_link(path("from/a/part"), path("from/b/part")).unwrap();

        Copier::default().folder(&path("from"), &path("to")).unwrap();
        assert!(fs::read(path("to/b/part")).unwrap() == fs::read(path("from/a/part")).unwrap());
        let copy = fs::metadata(path("to/a/part")).unwrap();
        assert_eq!((copy.nlink(), copy.mode() & 0o777), (2, 0o600));
        assert!(copy.blocks() * 512 < 4 << 20);
    }

    #[test]
    fn a_failure_leaves_the_folder_empty() {
        let folder = tempfile::tempdir().unwrap();
        let half = |to: &Path| {
            create(&to.join("half")).unwrap();
            Err(Error::Invalid("no room".into()))
        };
        assert_eq!(fill(folder.path(), half).unwrap_err().to_string(), "no room");
        assert!(list(folder.path()).unwrap().is_empty());
    }
}
