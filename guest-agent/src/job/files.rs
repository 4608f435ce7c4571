//! File transfer. It runs in a child, where a stalled file system cannot stall the agent.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use caged_protocol::{FileInfo, FileKind, FileTask, encode};
use rustix::io::Errno;

const NEW_FILE_MODE: u32 = 0o644;

pub fn run(task: &FileTask) -> io::Result<()> {
    // `Stdout` would buffer by line.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match task {
        FileTask::Read { path } => {
            // Opening a FIFO would otherwise wait for a writer.
            let mut file =
                OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
            require_regular(&file.metadata()?)?;
            io::copy(&mut file, &mut stdout).map(drop)
        }
        FileTask::Write { path, size, mode } => replace(Path::new(path), *size, *mode),
        FileTask::Inspect { path } => {
            let name = Path::new(path).file_name().unwrap_or(path);
            describe(name.to_owned(), &fs::metadata(path)?, &mut stdout)
        }
        FileTask::List { path } => fs::read_dir(path)?.try_for_each(|entry| {
            let entry = entry?;
            // An entry may vanish while the folder is read.
            entry.metadata().map_or(Ok(()), |meta| describe(entry.file_name(), &meta, &mut stdout))
        }),
        FileTask::Remove { path } if fs::symlink_metadata(path)?.is_dir() => {
            fs::remove_dir_all(path)
        }
        FileTask::Remove { path } => fs::remove_file(path),
    }
}

fn require_regular(metadata: &Metadata) -> io::Result<()> {
    match kind(metadata) {
        FileKind::File => Ok(()),
        FileKind::Directory => Err(Errno::ISDIR.into()),
        FileKind::Symlink | FileKind::Other => Err(Errno::INVAL.into()),
    }
}

/// Writes beside the file and renames, so that a broken transfer leaves the old contents.
fn replace(path: &Path, size: u64, mode: Option<u32>) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let old = fs::metadata(&path).ok();
    old.as_ref().map_or(Ok(()), require_regular)?;
    let folder = path.parent().ok_or(Errno::ISDIR)?;
    fs::create_dir_all(folder)?;

    let aside = folder.join(format!(".caged-upload-{}", std::process::id()));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&aside)?;
    let mut fill = || {
        if io::copy(&mut io::stdin(), &mut file)? != size {
            return Err(Errno::CANCELED.into());
        }
        if let Some(old) = &old {
            fchown(&file, Some(old.uid()), Some(old.gid()))?;
        }
        let mode = mode.or(old.as_ref().map(Metadata::mode)).unwrap_or(NEW_FILE_MODE);
        file.set_permissions(Permissions::from_mode(mode))?;
        fs::rename(&aside, &path)
    };
    fill().inspect_err(|_| drop(fs::remove_file(&aside)))
}

fn describe(name: OsString, metadata: &Metadata, out: &mut File) -> io::Result<()> {
    let info = FileInfo {
        name,
        kind: kind(metadata),
        size: metadata.len(),
        mode: metadata.mode() & 0o7777,
        modified: metadata.mtime(),
    };
    out.write_all(&encode(&info).map_err(io::Error::other)?)
}

fn kind(metadata: &Metadata) -> FileKind {
    match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Directory,
        kind if kind.is_symlink() => FileKind::Symlink,
        _ => FileKind::Other,
    }
}
