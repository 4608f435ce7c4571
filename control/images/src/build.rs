//! The making of one cache entry: lock, build aside, sync, rename.

use std::env;
use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::Context;
use crate::janitor::Janitor;
use crate::{Error, Progress, tools};

/// The entry being made, beside the finished ones.
const STAGING: &str = ".partial";
/// A link to the scratch directory, by which the next build finds it after a power cut.
const SCRATCH_LINK: &str = ".scratch";
const SCRATCH_PREFIX: &str = "caged-build-";
const FAILURE_LOG: &str = "failed.log";

/// A build in progress. Dropping it ends its tools and removes all that it has not published.
pub(crate) struct Build {
    shelf: PathBuf,
    staging: PathBuf,
    scratch: PathBuf,
    janitor: Janitor,
}

/// A tool that ran and failed.
pub(crate) struct Failure {
    tool: String,
    pub(crate) reason: String,
    output: String,
}

/// A directory of entries, locked: one process at a time adds to it or removes from it.
pub(crate) struct Shelf {
    dir: PathBuf,
    lock: File,
}

/// Makes sure that `shelf/name` exists, calling `fill` unless another process gets there first.
pub(crate) fn once(
    shelf: &Path,
    name: &str,
    progress: &dyn Fn(Progress<'_>),
    fill: impl FnOnce(&Build) -> Result<(), Error>,
) -> Result<(), Error> {
    let shelf = Shelf::lock(shelf, progress)?;
    if shelf.dir.join(name).exists() {
        return Ok(());
    }
    let build = shelf.build()?;
    fill(&build)?;
    build.publish(name)
}

impl Shelf {
    pub(crate) fn lock(dir: &Path, progress: &dyn Fn(Progress<'_>)) -> Result<Self, Error> {
        let dir = path::absolute(dir).context("find", dir)?;
        fs::create_dir_all(&dir).context("create", &dir)?;
        Ok(Self { lock: lock(&dir, progress).context("lock", &dir)?, dir })
    }

    pub(crate) fn build(&self) -> Result<Build, Error> {
        sweep(&self.dir, &self.lock)?;
        Build::start(self.dir.clone(), &self.lock)
    }

    /// Removes an entry, which readers see whole or not at all.
    pub(crate) fn discard(&self, entry: &Path) -> Result<(), Error> {
        sweep(&self.dir, &self.lock)?;
        let aside = self.dir.join(STAGING);
        fs::rename(entry, &aside).and_then(|()| fs::remove_dir_all(&aside)).context("remove", entry)
    }
}

fn lock(shelf: &Path, progress: &dyn Fn(Progress<'_>)) -> io::Result<File> {
    let lock = File::open(shelf)?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            progress(Progress::Step("Waiting for another build to finish"));
            lock.lock()?;
        }
        Err(TryLockError::Error(error)) => return Err(error),
    }
    Ok(lock)
}

/// Removes what is left of a build whose janitor died with it.
fn sweep(shelf: &Path, lock: &File) -> Result<(), Error> {
    let own = [STAGING, SCRATCH_LINK, FAILURE_LOG].map(|name| shelf.join(name));
    let scratch = fs::read_link(shelf.join(SCRATCH_LINK)).ok().filter(|dir| {
        let name = dir.file_name().unwrap_or_default().to_string_lossy();
        dir.is_absolute() && name.starts_with(SCRATCH_PREFIX)
    });
    let paths: Vec<&Path> = scratch.iter().chain(&own).map(PathBuf::as_path).collect();
    Janitor::start(&paths, lock).map(drop).context("clean", shelf)
}

impl Build {
    fn start(shelf: PathBuf, lock: &File) -> Result<Self, Error> {
        let (staging, link) = (shelf.join(STAGING), shelf.join(SCRATCH_LINK));
        let parent = scratch_parent()?;
        let scratch = tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempdir_in(&parent);
        let scratch = scratch.context("create a directory in", &parent)?;
        let janitor = Janitor::start(&[scratch.path(), &staging, &link], lock);
        let janitor = janitor.context("run", "/bin/sh")?;
        let scratch = scratch.keep();
        fs::set_permissions(&scratch, Permissions::from_mode(0o755)).context("share", &scratch)?;
        symlink(&scratch, &link).context("write to", &shelf)?;
        fs::create_dir(&staging).context("create", &staging)?;
        Ok(Self { shelf, staging, scratch, janitor })
    }

    /// Where to put the entry's file called `name`.
    pub(crate) fn output(&self, name: &str) -> PathBuf {
        self.staging.join(name)
    }

    /// A directory for working files, whose path any tool can take.
    pub(crate) fn scratch(&self) -> &Path {
        &self.scratch
    }

    /// Prepares a tool that runs in the scratch directory and cannot outlive the build.
    pub(crate) fn tool(&self, program: &str) -> Command {
        let mut tool = Command::new(program);
        tool.current_dir(&self.scratch).stdin(Stdio::null());
        // Progress is read from the tools' messages, so they must not be translated.
        tool.env("TMPDIR", &self.scratch).env("LC_ALL", "C");
        self.janitor.adopt(&mut tool);
        tool
    }

    /// Runs `tool`, showing `watch` each line that it prints. A failure's output is kept as a log.
    pub(crate) fn run(&self, tool: Command, watch: impl FnMut(&str)) -> Result<(), Error> {
        let Err(Failure { tool, reason, output }) = attempt(tool, watch)? else { return Ok(()) };
        let log = self.shelf.join(FAILURE_LOG);
        File::create(&log)
            .and_then(|mut f| f.write_all(output.as_bytes()))
            .context("write", &log)?;
        Err(Error::ToolFailed { tool, reason, log })
    }

    /// Makes the output the shelf's entry called `name`.
    pub(crate) fn publish(&self, name: &str) -> Result<(), Error> {
        let entry = self.shelf.join(name);
        self.sync_and_rename(&entry).context("store", &entry)
    }

    fn sync_and_rename(&self, entry: &Path) -> io::Result<()> {
        for file in fs::read_dir(&self.staging)? {
            File::open(file?.path())?.sync_all()?;
        }
        File::open(&self.staging)?.sync_all()?;
        fs::rename(&self.staging, entry)?;
        File::open(&self.shelf)?.sync_all()
    }
}

/// Like [`Build::run`], for callers that can explain a failure better than a log would.
pub(crate) fn attempt(
    mut tool: Command,
    mut watch: impl FnMut(&str),
) -> Result<Result<(), Failure>, Error> {
    let name = tool.get_program().to_string_lossy().into_owned();
    let mut output = String::new();
    let run = || {
        let (reader, writer) = io::pipe()?;
        let mut child = tool.stdout(writer.try_clone()?).stderr(writer).spawn()?;
        // The command still holds the pipe's writing end.
        drop(tool);
        for line in BufReader::new(reader).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            watch(&line);
            output.extend([&line, "\n"]);
        }
        child.wait()
    };
    let status = run().context("run", &name)?;
    if status.success() {
        return Ok(Ok(()));
    }
    let reason = tools::failure_reason(&output).map_or(status.to_string(), str::to_owned);
    Ok(Err(Failure { tool: name, reason, output }))
}

/// Builds cannot work inside the cache: kbuild breaks on spaces and punctuation in its path, and
/// mmdebstrap works under other user ids, which cannot enter a private home.
fn scratch_parent() -> Result<PathBuf, Error> {
    let is_plain = |dir: &Path| {
        let mut bytes = dir.as_os_str().as_encoded_bytes().iter();
        bytes.all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(byte))
    };
    let is_open = |dir: &Path| dir.metadata().is_ok_and(|m| m.permissions().mode() & 0o001 != 0);
    // `/tmp` comes last because it is often in memory, and a kernel tree takes 2 GB.
    (env::var_os("TMPDIR").into_iter().chain(["/var/tmp".into(), "/tmp".into()]))
        .filter_map(|dir| fs::canonicalize(dir).ok())
        .find(|dir| is_plain(dir) && dir.ancestors().all(is_open))
        .ok_or(Error::NoBuildDirectory)
}
