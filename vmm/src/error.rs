//! Why a call to the monitor failed.

use std::io;

use caged_devices::block::DiskError;

use crate::{Exit, KvmUnavailable};

/// Why a VM could not be made or controlled. Each message is a whole sentence.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This host cannot run VMs.
    #[error(transparent)]
    Kvm(#[from] KvmUnavailable),
    /// A setting is out of range.
    #[error("{0}")]
    Setting(String),
    /// The kernel file cannot be booted.
    #[error("the kernel {0}: use an x86-64 Linux vmlinux or bzImage")]
    Kernel(&'static str),
    /// The files given for a disk do not make one.
    #[error(transparent)]
    Disk(Box<dyn std::error::Error + Send + Sync>),
    /// A snapshot cannot be written, or is refused. The text has the reason and the mend.
    #[error("{0}")]
    Snapshot(String),
    /// The call is for a paused VM.
    #[error("the VM is running: pause it first")]
    NotPaused,
    /// The host refused something that the monitor needs.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Host {
        /// What the monitor was doing.
        action: &'static str,
        /// What the host answered.
        cause: io::Error,
    },
    /// The VM did not come to rest in time, and goes on running.
    #[error("the VM did not pause because {0}: it still runs, so try again")]
    PauseTimedOut(String),
    /// The VM is no longer running.
    #[error("the VM has ended: {0}")]
    Ended(Exit),
}

impl Error {
    pub(crate) fn disk(error: DiskError) -> Self {
        Self::Disk(error.into())
    }
}

/// Refuses a setting unless `condition` holds.
pub(crate) fn require(condition: bool, problem: impl FnOnce() -> String) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::Setting(problem())) }
}

/// Names the action that a system call was part of.
pub(crate) trait Context<T> {
    fn to(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|cause| Error::Host { action, cause: cause.into() })
    }
}
