//! Sees what the workload does. A backend per isolation feeds one [`Journal`].

mod journal;
mod kernel;
mod launch;
mod processes;
mod procfs;
mod ptrace;

use std::io;
use std::time::Instant;

use anyhow::Result;
use caged_protocol::Status;
use rustix::event::PollFd;

pub use self::journal::Journal;
pub use self::kernel::KernelRecorder;
pub use self::ptrace::PtraceRecorder;
use crate::sys::process::Pid;

/// A source of facts about processes and files. An error means that recording cannot go on.
pub trait Recorder {
    /// Starts to follow a child of the agent, which has not run anything yet.
    fn adopt(&mut self, _pid: Pid) -> io::Result<()> {
        Ok(())
    }

    /// Runs in that child, once it is adopted and while it still has every capability.
    fn enter(&self) -> io::Result<()> {
        Ok(())
    }

    /// What to wait for before calling [`Self::collect`].
    fn interests(&self) -> Vec<PollFd<'_>> {
        Vec::new()
    }

    /// When to call [`Self::collect`] even if nothing is ready.
    fn due(&self) -> Option<Instant> {
        None
    }

    /// Brings the journal up to date with all that has happened, without blocking.
    fn collect(&mut self, _journal: &mut Journal) -> Result<()> {
        Ok(())
    }

    /// Takes a status from `wait(2)`. If the process has ended, returns how, and the journal then
    /// holds all that it did.
    fn waited(&mut self, pid: Pid, status: i32, journal: &mut Journal) -> Result<Option<Status>>;

    /// Stops every process from running.
    fn hold_all(&mut self, journal: &mut Journal) -> Result<()>;

    /// Lets them go, unless passing their next statuses to [`Self::waited`] does that.
    fn release_all(&mut self) {}
}
