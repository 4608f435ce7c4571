//! File transfer. It runs in a child, where a stalled file system cannot stall the agent.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use caged_protocol::{Content, FileInfo, FileKind, FileTask, MAX_CONTENT, Message, encode};
use rustix::io::Errno;

use super::search::Search;
use super::survey::survey;
use super::{Context, archive};
use crate::user::User;

const NEW_FILE_MODE: u32 = 0o644;

pub fn run(task: &FileTask, context: &Context) -> io::Result<()> {
    // `Stdout` would buffer by line.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match task {
        FileTask::Read { path } => io::copy(&mut open_regular(path, 0)?, &mut stdout).map(drop),
        FileTask::Write { path, size, mode, user } => {
            replace(Path::new(path), *size, *mode, &User::find(user.as_deref())?)
        }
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
        FileTask::Capture { paths } => paths.iter().enumerate().try_for_each(|(index, path)| {
            short_text(path).map_or(Ok(()), |text| send(&Content { index, text }, &mut stdout))
        }),
        FileTask::Survey => send(&survey()?, &mut stdout),
        FileTask::Pack => archive::pack(context.layers, stdout),
        FileTask::Unpack => archive::unpack(context),
        FileTask::Sync => Ok(rustix::fs::syncfs(File::open("/")?)?),
        FileTask::Resolve { path } => {
            stdout.write_all(resolve(Path::new(path)).as_os_str().as_encoded_bytes())
        }
        FileTask::Search { path, glob, text } => {
            let skipped = &context.settings.summarised_folders;
            let search = Search { root: Path::new(path), glob, text: text.as_deref(), skipped };
            search.run()?.iter().try_for_each(|found| send(found, &mut stdout))
        }
    }
}

pub fn refuse_links(task: &FileTask) -> io::Result<()> {
    match task {
        FileTask::Read { path }
        | FileTask::Write { path, .. }
        | FileTask::Inspect { path }
        | FileTask::List { path }
        | FileTask::Search { path, .. }
            if resolve(Path::new(path)) == *path =>
        {
            Ok(())
        }
        _ => Err(Errno::LOOP.into()),
    }
}

/// The path without links, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let real = |known: &Path| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.to_owned()).components().collect()
}

pub fn open_regular(path: impl AsRef<Path>, flags: i32) -> io::Result<File> {
    // Opening a FIFO would otherwise wait for a writer.
    let file = OpenOptions::new().read(true).custom_flags(flags | libc::O_NONBLOCK).open(path)?;
    require_regular(&file.metadata()?).map(|()| file)
}

/// A path with a link anywhere in it is left out, since it may lead to a sensitive file.
fn short_text(path: &str) -> Option<String> {
    let (file, mut text) = (open_regular(path, libc::O_NOFOLLOW).ok()?, String::new());
    let opened = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    (opened.as_os_str() == path).then_some(())?;
    file.take(MAX_CONTENT as u64 + 1).read_to_string(&mut text).ok()?;
    (text.len() <= MAX_CONTENT && !text.contains('\0')).then_some(text)
}

fn send(message: &impl Message, out: &mut File) -> io::Result<()> {
    out.write_all(&encode(message).map_err(io::Error::other)?)
}

fn require_regular(metadata: &Metadata) -> io::Result<()> {
    match kind(metadata) {
        FileKind::File => Ok(()),
        FileKind::Directory => Err(Errno::ISDIR.into()),
        FileKind::Symlink | FileKind::Other => Err(Errno::INVAL.into()),
    }
}

/// Writes beside the file and renames, so that a broken transfer leaves the old contents.
fn replace(path: &Path, size: u64, mode: Option<u32>, user: &User) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let old = fs::metadata(&path).ok();
    old.as_ref().map_or(Ok(()), require_regular)?;
    let folder = path.parent().ok_or(Errno::ISDIR)?;
    user.create_folders(folder)?;

    let aside = folder.join(format!(".caged-upload-{}", std::process::id()));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&aside)?;
    let mut fill = || {
        if io::copy(&mut io::stdin(), &mut file)? != size {
            return Err(Errno::CANCELED.into());
        }
        let (uid, gid) = old.as_ref().map_or((user.uid, user.gid), |old| (old.uid(), old.gid()));
        fchown(&file, Some(uid), Some(gid))?;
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
    send(&info, out)
}

fn kind(metadata: &Metadata) -> FileKind {
    match metadata.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Directory,
        kind if kind.is_symlink() => FileKind::Symlink,
        _ => FileKind::Other,
    }
}
