//! Moves files in and out of a sandbox.

use std::ffi::{OsStr, OsString};
use std::fs::Permissions;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use caged_protocol::{self as protocol, Decoder, FileTask, Message, Task, text};
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::run::Run;
use super::{ExitStatus, Process, Sandbox, check};
use crate::Source;
use crate::error::{Error, OnPath, Result};
use crate::guest::Purpose;
use crate::record::entry::{Entry, FileOp, Operation};
use crate::util::lock;

/// The most that is read into memory. The guest decides how long a file is.
const MAX_IN_MEMORY: usize = 64 << 20;

const MAX_PATH: usize = 4096;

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
        self.read_file_up_to(path, MAX_IN_MEMORY).await
    }

    /// Reads a file, unless it is longer than `limit` bytes.
    pub async fn read_file_up_to(&self, path: impl AsRef<Path>, limit: usize) -> Result<Vec<u8>> {
        let work = Work { limit, ..self.work("read", path.as_ref()).await? };
        work.collect(FileTask::Read { path: work.path.clone() }).await
    }

    /// Creates or replaces a file, and any folders above it. An existing file keeps its mode and
    /// owner, and on an error its contents.
    pub async fn write_file(&self, path: impl AsRef<Path>, data: impl AsRef<[u8]>) -> Result<()> {
        let data = data.as_ref();
        self.work("write", path.as_ref()).await?.write(data, data.len() as u64, None).await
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
        self.work("write", to.as_ref()).await?.write(file, metadata.len(), Some(mode)).await
    }

    /// Copies a file out, with its mode. On an error, `to` is left as it was.
    pub async fn download(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        let (work, to) = (self.work("read", from.as_ref()).await?, to.as_ref());
        let mode = work.inspect().await?.mode & PERMISSION_BITS;
        let folder = to.parent().unwrap_or(to);
        let (file, aside) = tempfile::NamedTempFile::new_in(folder).on("write", to)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);

        let mut process = work.start(FileTask::Read { path: work.path.clone() }).await?;
        if let Some(contents) = process.stdout.take() {
            // A guest must not fill the host's disk with a file that never ends.
            let disk_bytes = u64::from(self.info().disk_gib) << 30;
            let copied = tokio::io::copy(&mut contents.take(disk_bytes + 1), &mut file).await;
            work.run.link.check_alive()?;
            if copied.on("write", to)? > disk_bytes {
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
        self.work("inspect", path.as_ref()).await?.inspect().await
    }

    /// Describes a folder's entries, sorted by name, without following symbolic links.
    pub async fn list_dir(&self, path: impl AsRef<Path>) -> Result<Vec<FileInfo>> {
        self.work("list", path.as_ref()).await?.list().await
    }

    /// Removes a file, or a folder with all that it holds.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let work = self.work("remove", path.as_ref()).await?;
        work.run.settle_contents().await;
        work.collect(FileTask::Remove { path: work.path.clone() }).await?;
        work.record(Operation::Delete).await
    }

    pub(super) fn resolve(&self, path: &Path) -> PathBuf {
        self.0.ledger.info.borrow().workdir.join(path).components().collect()
    }

    /// Work that fails with `ELOOP` if there is a link in its path, which a policy has not seen.
    pub(super) async fn direct_work(&self, verb: &'static str, path: &str) -> Result<Work> {
        Ok(Work { is_direct: true, ..self.work(verb, path.as_ref()).await? })
    }

    /// The path without symbolic links, as far as it exists.
    pub(super) async fn real_path(&self, path: &str) -> Result<String> {
        let work = Work { limit: MAX_PATH, ..self.work("resolve", path.as_ref()).await? };
        let real = work.collect(FileTask::Resolve { path: work.path.clone() }).await?;
        String::from_utf8(real).map_err(|_| work.failed(io::ErrorKind::InvalidData.into()))
    }

    async fn work(&self, verb: &'static str, path: &Path) -> Result<Work> {
        check::text("the path", path)?;
        let (run, path) = (self.running().await?, self.resolve(path).into());
        let user = lock(&self.0.spec).user.clone();
        Ok(Work { path, user, purpose: Purpose::Work, ..Work::upkeep(&run, verb) })
    }
}

/// One thing to do to one of the guest's files.
pub(super) struct Work {
    run: Arc<Run>,
    purpose: Purpose,
    verb: &'static str,
    pub path: OsString,
    /// Whose a new file is.
    user: Option<String>,
    pub limit: usize,
    is_direct: bool,
}

impl Work {
    /// Work of the engine's own, which is no use of the sandbox.
    pub fn upkeep(run: &Arc<Run>, verb: &'static str) -> Self {
        let (run, purpose) = (Arc::clone(run), Purpose::Upkeep);
        Self {
            run,
            purpose,
            verb,
            path: "/".into(),
            user: None,
            limit: MAX_IN_MEMORY,
            is_direct: false,
        }
    }

    /// Work on all of its files, during which it is not idle.
    pub fn snapshot(run: &Arc<Run>, verb: &'static str) -> Self {
        Self { purpose: Purpose::Work, ..Self::upkeep(run, verb) }
    }

    pub async fn start(&self, task: FileTask) -> Result<Process> {
        // The workload can stop these, and they must not pile up. A sync cannot be killed.
        let is_bounded = matches!(
            task,
            FileTask::Capture { .. }
                | FileTask::Survey
                | FileTask::Pack
                | FileTask::Unpack
                | FileTask::Search { .. }
        );
        let task = if self.is_direct { Task::DirectFile(task) } else { Task::File(task) };
        match self.run.link.start(task, self.purpose, || None).await? {
            Ok(job) if is_bounded => Ok(Process::new(job, &self.run.link).kill_on_drop()),
            Ok(job) => Ok(Process::new(job, &self.run.link)),
            Err(error) => Err(self.failed(io::Error::from_raw_os_error(error.errno()))),
        }
    }

    pub async fn collect(&self, task: FileTask) -> Result<Vec<u8>> {
        let Some(output) = self.start(task).await?.collect(self.limit).await? else {
            let (path, limit) = (&self.path, self.limit);
            return Err(Error::TooLarge(format!(
                "{path:?} is over {limit} bytes; copy it out with `caged cp`"
            )));
        };
        self.check(output.status).map(|()| output.stdout)
    }

    pub async fn receive<T: Message>(&self, task: FileTask) -> Result<Vec<T>> {
        let mut decoder = Decoder::default();
        decoder.push(&self.collect(task).await?);
        let messages = std::iter::from_fn(|| decoder.pop().transpose()).collect::<Result<_, _>>();
        messages.map_err(|error| self.failed(io::Error::new(io::ErrorKind::InvalidData, error)))
    }

    pub async fn receive_one<T: Message>(&self, task: FileTask) -> Result<T> {
        let message = self.receive(task).await?.pop();
        message.ok_or_else(|| self.failed(io::ErrorKind::InvalidData.into()))
    }

    pub async fn list(&self) -> Result<Vec<FileInfo>> {
        let entries = self.receive(FileTask::List { path: self.path.clone() }).await?;
        let mut entries: Vec<_> = entries.into_iter().map(convert).collect();
        // A caller may well join these names to a path on the host.
        if entries.iter().any(|entry| Path::new(&entry.name).file_name() != Some(&entry.name)) {
            return Err(self.failed(io::ErrorKind::InvalidData.into()));
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    pub async fn inspect(&self) -> Result<FileInfo> {
        self.receive_one(FileTask::Inspect { path: self.path.clone() }).await.map(convert)
    }

    pub async fn write(
        &self,
        data: impl AsyncRead + Unpin,
        size: u64,
        mode: Option<u32>,
    ) -> Result<()> {
        self.run.settle_contents().await;
        let (path, user) = (self.path.clone(), self.user.clone());
        let mut process = self.start(FileTask::Write { path, size, mode, user }).await?;
        if let Some(mut stdin) = process.stdin.take() {
            // Whatever goes wrong with the copy, the guest counts the wrong size and says so.
            let _ = tokio::io::copy(&mut data.take(size.saturating_add(1)), &mut stdin).await;
        }
        self.check(process.wait().await?)?;
        self.record(Operation::Write).await
    }

    async fn record(&self, operation: Operation) -> Result<()> {
        let Run { log, changes, .. } = &*self.run;
        let path = text(OsStr::as_bytes(&self.path));
        if matches!(operation, Operation::Write) {
            changes.add(&path, None);
        }
        changes.note(true);
        log.push(Source::Host, &Entry::File(FileOp { operation, path, pid: None, command: None }));
        log.store().await
    }

    pub fn check(&self, status: ExitStatus) -> Result<()> {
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

    pub fn failed(&self, error: io::Error) -> Error {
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
