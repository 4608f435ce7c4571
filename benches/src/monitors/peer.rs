//! Running another monitor as a process.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::console::Console;
use crate::memory;
use crate::race::Sample;

/// A copy of a program and its libraries in the temporary directory.
///
/// In the lab, every open of a host's file is a slow round trip that would count against the peer.
pub struct Program {
    directory: TempDir,
    executable: PathBuf,
    loader: Option<PathBuf>,
}

/// A running peer. Dropping it ends it.
pub struct Process {
    child: Child,
    console: Console,
    /// Just before the process was started.
    pub launched: Instant,
}

impl Program {
    pub fn stage(original: &Path) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let copy = |path: &Path| -> Result<PathBuf> {
            let to = directory.path().join(path.file_name().context("a program needs a name")?);
            fs::copy(path, &to).with_context(|| format!("cannot copy {}", path.display()))?;
            Ok(to)
        };
        let executable = copy(original)?;
        let mut loader = None;
        // A static program lists nothing. The loader is the one entry that has no `=>`.
        let listing = Command::new("ldd").arg(original).output().context("cannot run ldd")?;
        for line in String::from_utf8(listing.stdout)?.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, "=>", library, _] => drop(copy(library.as_ref())?),
                [path, _] if path.starts_with('/') => loader = Some(copy(path.as_ref())?),
                _ => {}
            }
        }
        Ok(Self { directory, executable, loader })
    }

    pub fn command(&self) -> Command {
        let Some(loader) = &self.loader else { return Command::new(&self.executable) };
        let mut command = Command::new(loader);
        command.arg("--library-path").arg(self.directory.path()).arg(&self.executable);
        command
    }

    /// The first word of `--version` that looks like one.
    pub fn version(&self) -> Result<String> {
        let output = String::from_utf8(self.command().arg("--version").output()?.stdout)?;
        let mut words = output.split_whitespace().map(|word| word.trim_start_matches('v'));
        let version = words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        Ok(version.with_context(|| format!("no version in {output:?}"))?.to_owned())
    }
}

impl Process {
    /// The peer must put the guest's serial port on its standard output.
    pub fn spawn(mut command: Command) -> Result<Self> {
        let (console, end) = Console::new()?;
        let end = OwnedFd::from(end);
        command.stdin(Stdio::piped()).stderr(end.try_clone()?).stdout(end);
        let launched = Instant::now();
        Ok(Self { child: command.spawn()?, console, launched })
    }

    /// Waits for the guest's next mark.
    pub fn measure(&mut self, began: Instant) -> Result<Sample> {
        let time = self.console.wait_for_mark()? - began;
        let memory_kib = Some(memory::private_kib(self.child.id())?);
        Ok(Sample { time, phases: Vec::new(), memory_kib })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the peer is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
