//! A sandbox, and what can be done with it.

mod builder;
mod command;
mod connection;
mod files;
mod lifecycle;
mod process;
mod start;
mod uplink;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::builder::SandboxBuilder;
pub(crate) use self::builder::{DEFAULT_TEMPLATE, Size};
pub use self::command::{Command, Output};
pub use self::connection::Connection;
pub use self::files::{FileInfo, FileKind};
use self::lifecycle::Lifecycle;
pub use self::process::{ExitStatus, OutputStream, Process, Stdin};
pub use self::start::StartTimes;
use crate::error::Result;
use crate::{Engine, Events, Isolation, Network, Receipt};

/// A running guest, with root inside.
///
/// Share it between tasks by reference or in an [`Arc`]. End it with [`Self::destroy`]. Dropping
/// it also frees everything, but blocks meanwhile and loses what the guest had not yet reported.
pub struct Sandbox {
    engine: Engine,
    id: String,
    isolation: Isolation,
    notices: Vec<String>,
    start_times: StartTimes,
    env: Vec<(OsString, OsString)>,
    workdir: PathBuf,
    disk_bytes: u64,
    life: Arc<Lifecycle>,
}

impl Sandbox {
    /// Its id, which starts with `cage_`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The id of the session that its events go to.
    pub fn session_id(&self) -> &str {
        self.life.log.session_id()
    }

    /// What it runs in: never [`Isolation::Auto`].
    pub fn isolation(&self) -> Isolation {
        self.isolation
    }

    /// Where it is less than was asked for: a fallback to a container, or a limit that this host
    /// cannot enforce. Show these to the user.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// How long each phase of its start took.
    pub fn start_times(&self) -> StartTimes {
        self.start_times
    }

    /// Describes a run of `program`, which is looked up in the guest's `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command<'_> {
        Command::new(self, program.as_ref())
    }

    /// Describes a run of `script` by `sh -c`.
    pub fn shell(&self, script: impl AsRef<OsStr>) -> Command<'_> {
        self.command("sh").arg("-c").arg(script)
    }

    /// Follows its events, from the first.
    pub fn events(&self) -> Events {
        self.life.log.follow()
    }

    /// Changes what it may reach. Open connections that are no longer allowed are reset.
    pub async fn set_network(&self, network: Network) -> Result<()> {
        let policy = network.policy()?;
        self.engine.0.operator.permit(&policy)?;
        self.life.set_policy(policy).await
    }

    /// Stops every process from running. Its clock, and so its commands' timeouts, run on.
    pub async fn pause(&self) -> Result<()> {
        self.life.set_paused(true).await
    }

    /// Undoes [`Self::pause`].
    pub async fn resume(&self) -> Result<()> {
        self.life.set_paused(false).await
    }

    /// Kills every process, frees its memory and disk, and closes its session. The record stays.
    ///
    /// If it has ended already, by this call or by a failure, this returns the same receipt.
    pub async fn destroy(&self) -> Result<Receipt> {
        self.life.destroy().await
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.life.abandon();
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").field("id", &self.id).finish_non_exhaustive()
    }
}
