//! Runs the embedded launcher.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use caged_binaries::SealedFile;
use caged_launcher::{Plan, packet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{self, Shutdown};

use crate::Error;

static LAUNCHER: SealedFile = SealedFile::new("caged-launcher");
static AGENT: SealedFile = SealedFile::new("caged-agent");
static MONITOR: SealedFile = SealedFile::new("caged-monitor");

const MAX_LOG_BYTES: usize = 16 << 10;

/// What the launcher runs inside the namespaces.
#[derive(Clone, Copy)]
pub enum Program {
    Agent,
    Monitor,
}

impl Program {
    fn file(self) -> io::Result<&'static File> {
        match self {
            Self::Agent => AGENT.get(|| caged_binaries::AGENT),
            Self::Monitor => MONITOR.get(|| caged_binaries::MONITOR),
        }
    }
}

pub struct Launcher {
    process: Mutex<Child>,
    /// The launcher ends its work when this closes, and its own end closes when it exits.
    lifeline: OwnedFd,
    log: File,
}

impl Launcher {
    /// Starts on a plan, which may be `to_run` a program that talks on a socket.
    pub fn start(plan: &Plan, to_run: Option<(Program, OwnedFd)>) -> Result<Self, Error> {
        Self::spawn(plan, to_run).map_err(Error::Spawn)
    }

    /// Carries out a plan that ends by itself.
    pub fn run(plan: &Plan) -> Result<(), Error> {
        let launcher = Self::start(plan, None)?;
        let succeeded = launcher.wait();
        if succeeded { Ok(()) } else { Err(Error::from_log(&launcher.log(Duration::ZERO))) }
    }

    fn spawn(plan: &Plan, to_run: Option<(Program, OwnedFd)>) -> io::Result<Self> {
        let (lifeline, theirs) = packet::pair()?;
        let (to_run, socket) = to_run.unzip();
        let to_run = to_run.map(Program::file).transpose()?;
        let plan = caged_protocol::encode(plan).map_err(io::Error::other)?;
        packet::send(&lifeline, &plan, to_run.map(AsFd::as_fd).as_slice())?;

        let log = File::from(memfd_create("caged-container-log", MemfdFlags::CLOEXEC)?);
        let program = LAUNCHER.get(|| caged_binaries::LAUNCHER)?;
        // With only these options, the standard library uses `posix_spawn` and does not fork.
        let process = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()))
            .arg0("caged-launcher")
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            // Ctrl-C is for the caller to pass on.
            .process_group(0)
            .stdin(theirs)
            .stdout(socket.map_or_else(Stdio::null, Stdio::from))
            .stderr(log.try_clone()?)
            .spawn()?;
        Ok(Self { process: Mutex::new(process), lifeline, log })
    }

    /// Takes the descriptor that the launcher has sent back.
    pub fn take_descriptor(&self) -> Option<OwnedFd> {
        packet::receive(&self.lifeline, &mut [0]).ok()?.1.pop()
    }

    fn wait(&self) -> bool {
        let mut process = self.process.lock().unwrap_or_else(PoisonError::into_inner);
        process.wait().is_ok_and(|status| status.success())
    }

    pub fn stop(&self) {
        // It fails only if the launcher has gone already.
        let _ = net::shutdown(&self.lifeline, Shutdown::Write);
        self.wait();
    }

    pub fn log(&self, patience: Duration) -> String {
        let exited = &mut [PollFd::new(&self.lifeline, PollFlags::RDHUP)];
        // However the wait ends, what is there is all there is to show.
        let _ = poll(exited, Some(&Timespec::try_from(patience).unwrap_or_default()));
        let mut log = vec![0; MAX_LOG_BYTES];
        let len = self.log.read_at(&mut log, 0).unwrap_or(0);
        String::from_utf8_lossy(&log[..len]).into_owned()
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        self.stop();
    }
}
