//! Moves files in and out of a sandbox.

use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use caged_protocol::{self as protocol, Decoder, FileTask, Task, text};
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::builder::check_text;
use super::{ExitStatus, Process, Sandbox};
use crate::Source;
use crate::error::{Error, OnPath, Result};
use crate::record::entry::{Entry, FileOp, Operation};

/// The most that is read into memory. The guest decides how long a file is.
const MAX_IN_MEMORY: usize = 64 << 20;

/// The mode bits that a guest may set on the host: not set-uid, set-gid or sticky.
const PERMISSION_BITS: u32 = 0o777;

/// A file's metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// The last part of its path.
    pub name: OsString,
    /// What it is.
    pub kind: FileKind,
    /// Its length in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// When it was last written, to the second.
    pub modified: Option<SystemTime>,
}

/// What a file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A device, pipe or socket.
    Other,
}

/// Relative paths lead from the sandbox's working folder. Writes and removals are events.
impl Sandbox {
    /// Reads a file of up to 64 MiB.
    pub async fn read_file(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let work = self.work("read", path.as_ref())?;
        work.collect(FileTask::Read { path: work.path.clone() }).await
    }

    /// Creates or replaces a file, and any folders above it. An existing file keeps its mode and
    /// owner, and on an error its contents.
    pub async fn write_file(&self, path: impl AsRef<Path>, data: impl AsRef<[u8]>) -> Result<()> {
        let data = data.as_ref();
        self.work("write", path.as_ref())?.write(data, data.len() as u64, None).await
    }

    /// Copies one of the host's files in, with its mode, as [`Self::write_file`] would.
    pub async fn upload(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let from = from.as_ref();
        let metadata = tokio::fs::metadata(from).await.on("read", from)?;
        if !metadata.is_file() {
            return Err(Error::Invalid(format!(
                "{from:?} is not a regular file; upload one at a time"
            )));
        }
        let file = tokio::fs::File::open(from).await.on("read", from)?;
        let mode = metadata.permissions().mode() & PERMISSION_BITS;
        self.work("write", to.as_ref())?.write(file, metadata.len(), Some(mode)).await
    }

    /// Copies a file out, with its mode. On an error, `to` is left as it was.
    pub async fn download(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (work, to) = (self.work("read", from.as_ref())?, to.as_ref());
        let mode = work.inspect().await?.mode & PERMISSION_BITS;
        let folder = to.parent().unwrap_or(to);
        let (file, aside) = tempfile::NamedTempFile::new_in(folder).on("write", to)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);

        let mut process = work.start(FileTask::Read { path: work.path.clone() }).await?;
        if let Some(contents) = process.stdout.take() {
            // A guest must not fill the host's disk with a file that never ends.
            let copied = tokio::io::copy(&mut contents.take(self.disk_bytes + 1), &mut file).await;
            self.life.link.check_alive()?;
            if copied.on("write", to)? > self.disk_bytes {
                let path = &work.path;
                return Err(Error::TooLarge(format!("{path:?} is longer than the sandbox's disk")));
            }
        }
        work.check(process.wait().await?)?;
        file.set_permissions(Permissions::from_mode(mode)).await.on("write", to)?;
        aside.persist(to).map_err(io::Error::from).on("write", to)
    }

    /// Describes a file, following symbolic links.
    pub async fn metadata(&self, path: impl AsRef<Path>) -> Result<FileInfo> {
        self.work("inspect", path.as_ref())?.inspect().await
    }

    /// Describes a folder's entries, sorted by name, without following symbolic links.
    pub async fn list_dir(&self, path: impl AsRef<Path>) -> Result<Vec<FileInfo>> {
        let work = self.work("list", path.as_ref())?;
        let mut entries = work.describe(FileTask::List { path: work.path.clone() }).await?;
        // A caller may well join these names to a path on the host.
        if entries.iter().any(|entry| Path::new(&entry.name).file_name() != Some(&entry.name)) {
            return Err(work.failed(io::ErrorKind::InvalidData.into()));
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// Removes a file, or a folder with all that it holds.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let work = self.work("remove", path.as_ref())?;
        work.collect(FileTask::Remove { path: work.path.clone() }).await?;
        work.record(Operation::Delete).await
    }

    fn work(&self, verb: &'static str, path: &Path) -> Result<Work<'_>> {
        check_text("the path", path.as_os_str())?;
        Ok(Work { sandbox: self, verb, path: self.workdir.join(path).into() })
    }
}

/// One thing to do to one of the guest's files.
struct Work<'a> {
    sandbox: &'a Sandbox,
    verb: &'static str,
    path: OsString,
}

impl Work<'_> {
    async fn start(&self, task: FileTask) -> Result<Process> {
        let life = &self.sandbox.life;
        life.check_running()?;
        match life.link.start(Task::File(task), || None).await? {
            Ok(job) => Ok(Process::new(job, &life.link)),
            Err(error) => Err(self.failed(io::Error::from_raw_os_error(error.errno()))),
        }
    }

    async fn collect(&self, task: FileTask) -> Result<Vec<u8>> {
        let Some(output) = self.start(task).await?.collect(MAX_IN_MEMORY).await? else {
            let (path, mib) = (&self.path, MAX_IN_MEMORY >> 20);
            return Err(Error::TooLarge(format!("{path:?} is over {mib} MiB; use `download`")));
        };
        self.check(output.status).map(|()| output.stdout)
    }

    async fn describe(&self, task: FileTask) -> Result<Vec<FileInfo>> {
        let mut decoder = Decoder::default();
        decoder.push(&self.collect(task).await?);
        let entries = std::iter::from_fn(|| decoder.pop().transpose());
        let entries = entries.map(|entry| entry.map(convert)).collect::<Result<_, _>>();
        entries.map_err(|error| self.failed(io::Error::new(io::ErrorKind::InvalidData, error)))
    }

    async fn inspect(&self) -> Result<FileInfo> {
        let mut entries = self.describe(FileTask::Inspect { path: self.path.clone() }).await?;
        entries.pop().ok_or_else(|| self.failed(io::ErrorKind::InvalidData.into()))
    }

    async fn write(
        &self,
        data: impl AsyncRead + Unpin,
        size: u64,
        mode: Option<u32>,
    ) -> Result<()> {
        let mut process =
            self.start(FileTask::Write { path: self.path.clone(), size, mode }).await?;
        if let Some(mut stdin) = process.stdin.take() {
            // Whatever goes wrong with the copy, the guest counts the wrong size and says so.
            let _ = tokio::io::copy(&mut data.take(size.saturating_add(1)), &mut stdin).await;
        }
        self.check(process.wait().await?)?;
        self.record(Operation::Write).await
    }

    async fn record(&self, operation: Operation) -> Result<()> {
        let log = &self.sandbox.life.log;
        let path = text(OsStr::as_bytes(&self.path));
        log.push(Source::Host, &Entry::File(FileOp { operation, path, pid: None, command: None }));
        log.store().await
    }

    fn check(&self, status: ExitStatus) -> Result<()> {
        match (status.code(), status.signal()) {
            (0, _) => Ok(()),
            (libc::EINVAL, None) => Err(self.failed(io::Error::other("it is not a regular file"))),
            (libc::ECANCELED, None) => {
                Err(self.failed(io::Error::other("its source failed or changed while it was read")))
            }
            (errno, None) => Err(self.failed(io::Error::from_raw_os_error(errno))),
            (_, Some(signal)) => {
                Err(self.failed(io::Error::other(format!("killed by signal {signal}"))))
            }
        }
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::Guest { action: format!("{} {:?}", self.verb, self.path), error }
    }
}

fn convert(info: protocol::FileInfo) -> FileInfo {
    let kind = match info.kind {
        protocol::FileKind::File => FileKind::File,
        protocol::FileKind::Directory => FileKind::Directory,
        protocol::FileKind::Symlink => FileKind::Symlink,
        protocol::FileKind::Other => FileKind::Other,
    };
    let modified = Timestamp::from_second(info.modified).ok().and_then(|time| time.try_into().ok());
    FileInfo { name: info.name, kind, size: info.size, mode: info.mode, modified }
}
