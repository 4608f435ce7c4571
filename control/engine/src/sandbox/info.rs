//! What is known of a sandbox, in memory and in the record.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use caged_protocol::WORKSPACE;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::Size;
use crate::cost::Limit;
use crate::error::{Error, Result};
use crate::home::SandboxFolder;
use crate::record::Record;
use crate::util::{lock, named_variants};
use crate::{Isolation, Money, Mount, Network, OnBudget, Usage};

/// Where a sandbox is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SandboxState {
    /// It is being made and set up.
    Pending,
    /// It runs.
    Running,
    /// It sleeps, with its processes.
    Paused,
    /// Only its disk is kept and, if it was suspended, its memory on that.
    Stopped,
    /// It is stopped because it failed.
    Error,
    /// Only its record is kept.
    Destroyed,
}

named_variants!(SandboxState {
    Pending = "pending",
    Running = "running",
    Paused = "paused",
    Stopped = "stopped",
    Error = "error",
    Destroyed = "destroyed",
});

impl SandboxState {
    /// Whether a sandbox in this state takes memory on the host.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Pending | Self::Running | Self::Paused)
    }
}

/// A sandbox, as listings show it.
// This is a stored format: only add to it, and give what is new a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SandboxInfo {
    /// Its id, which starts with `cage_`.
    pub id: String,
    /// Its name.
    pub name: Option<String>,
    /// Its account. See [`Engine::as_member`](crate::Engine::as_member).
    pub account: String,
    /// The member who made it.
    pub member: String,
    /// Where it is in its life.
    pub state: SandboxState,
    /// Why it is in that state, unless a call asked for it.
    pub reason: Option<String>,
    /// Whether it is paused for being idle, and so wakes on use.
    pub wakes_on_use: bool,
    /// Whether it is paused for having spent its budget, or its account's monthly cap.
    pub is_over_budget: bool,
    /// Whether it sleeps with its memory on the disk, and so takes none of the host's.
    #[serde(default)]
    pub is_paged_out: bool,
    /// The state that it was in, if it is stopped because it was [suspended](crate::Sandbox::suspend).
    pub suspended: Option<SandboxState>,
    /// Whether its disk outlasts its process.
    pub persistent: bool,
    /// Its image's name.
    pub template: String,
    /// Its image's digest, once that is known.
    pub image: Option<String>,
    /// What it runs in: never [`Isolation::Auto`].
    pub isolation: Isolation,
    /// Its processors.
    pub cpus: u8,
    /// Its memory.
    pub memory_mib: u32,
    /// Its writable disk.
    pub disk_gib: u32,
    /// What it may reach.
    pub network: Network,
    /// Where commands start.
    pub workdir: PathBuf,
    /// The repository that it cloned, without any credentials.
    pub repo: Option<String>,
    /// The sandbox whose packages it installs, if the engine made it for that.
    pub installs_for: Option<String>,
    /// The sandbox whose last snapshot it runs on, if it was made for that.
    pub reads_snapshot_of: Option<String>,
    /// Whether its budget destroyed it, and its disk is still kept.
    pub has_last_snapshot: bool,
    /// The sandbox, or the snapshot, that it was made of.
    pub forked_from: Option<String>,
    /// The host's folders that it shares.
    #[serde(default)]
    pub mounts: Vec<Mount>,
    /// How much its tools do without asking.
    #[serde(default)]
    pub autonomy: crate::Autonomy,
    /// The coding agents that it was made with.
    pub agents: Vec<String>,
    /// The names of the stored secrets that it was given.
    pub secrets: Vec<String>,
    /// The most that it may spend.
    pub budget: Option<Money>,
    /// The sandbox whose spending, and that of its other forks, also counts against that.
    pub shares_budget_of: Option<String>,
    /// What happens then.
    pub on_budget: OnBudget,
    /// What it has used, in all of its sessions.
    #[serde(skip)]
    pub usage: Usage,
    /// Its trust score, as if all of its sessions were one.
    #[serde(skip)]
    pub trust_score: u8,
    /// The lowest score that it has had.
    #[serde(skip)]
    pub trust_lowest: u8,
    /// How long it may be idle before it sleeps.
    pub idle_timeout: Option<Duration>,
    /// Where it is less than was asked for: a fallback, or a limit that this host cannot enforce.
    /// Show these to the user.
    pub notices: Vec<String>,
    /// When it was made.
    pub created_at: SystemTime,
    /// When it last booted.
    pub started_at: Option<SystemTime>,
    /// When it stopped, failed or was destroyed.
    pub stopped_at: Option<SystemTime>,
    /// When it is to be destroyed.
    pub expires_at: Option<SystemTime>,
}

impl SandboxInfo {
    pub(crate) fn enter(&mut self, state: SandboxState, reason: Option<String>) {
        (self.state, self.reason) = (state, reason);
        (self.wakes_on_use, self.is_over_budget) = (false, false);
        (self.is_paged_out, self.suspended) = (false, None);
        self.stopped_at = (!state.is_live()).then(SystemTime::now);
    }

    /// The first of the sandboxes that share its budget.
    pub(crate) fn budget_root(&self) -> &str {
        self.shares_budget_of.as_deref().unwrap_or(&self.id)
    }

    pub(crate) fn hostname(&self) -> String {
        self.name.as_deref().unwrap_or(&self.id).replace('_', "-")
    }

    pub(crate) fn size(&self) -> Size {
        Size { cpus: self.cpus, memory_mib: self.memory_mib, disk_gib: self.disk_gib }
    }

    /// The folder whose files are the project.
    pub(crate) fn workspace(&self) -> &Path {
        if self.workdir.starts_with(WORKSPACE) { Path::new(WORKSPACE) } else { &self.workdir }
    }

    /// Whether a caller made it, and not the engine for its own ends.
    pub(crate) fn is_asked_for(&self) -> bool {
        self.installs_for.is_none() && self.reads_snapshot_of.is_none()
    }

    /// The error for a call that this state does not allow.
    pub(crate) fn refusal(&self) -> Error {
        let why = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        let wake = format!("`caged wake {}`", self.id);
        Error::State(match self.state {
            SandboxState::Pending => "the sandbox is still being set up; wait until it runs".into(),
            SandboxState::Running => "the sandbox is already running".into(),
            SandboxState::Paused if self.is_over_budget => {
                let (id, rescue) = (&self.id, Limit::RESCUE);
                return Error::OverBudget(format!(
                    "the sandbox is paused{why}; raise that, as with `caged budget {id} AMOUNT`. {rescue}"
                ));
            }
            SandboxState::Paused => format!("the sandbox is paused{why}; resume it with {wake}"),
            SandboxState::Stopped => format!("the sandbox is stopped{why}; start it with {wake}"),
            SandboxState::Error => format!("the sandbox has failed{why}; start it with {wake}"),
            SandboxState::Destroyed => {
                return Error::Ended(self.reason.as_deref().unwrap_or("it was destroyed").into());
            }
        })
    }
}

/// A sandbox's folder and its entry in the record, which only its owner changes. Changes block.
pub struct Ledger {
    record: Arc<Record>,
    pub folder: SandboxFolder,
    pub info: watch::Sender<SandboxInfo>,
    changing: Mutex<()>,
    is_stored: AtomicBool,
}

impl Ledger {
    pub fn new(record: Arc<Record>, folder: SandboxFolder, info: SandboxInfo) -> Self {
        let (info, is_stored) = (watch::Sender::new(info), AtomicBool::new(true));
        Self { record, folder, info, changing: Mutex::new(()), is_stored }
    }

    /// Whether the record has its latest change.
    pub fn is_stored(&self) -> bool {
        self.is_stored.load(Ordering::Relaxed)
    }

    /// The change holds in memory even if it cannot be stored, since it has happened.
    pub fn update(&self, change: impl FnOnce(&mut SandboxInfo)) -> Result<()> {
        let _changing = lock(&self.changing);
        let mut info = self.info.borrow().clone();
        change(&mut info);
        let saved = self.record.save_sandbox(&info);
        self.info.send_replace(info);
        self.is_stored.store(saved.is_ok(), Ordering::Relaxed);
        saved
    }

    /// Has its destruction keep its disk.
    pub fn prepare_last_snapshot(&self) -> Result<()> {
        self.folder.prepare_last_snapshot()?;
        self.update(|info| info.has_last_snapshot = true)
    }

    /// Puts a sandbox that has no machine in this state. A second call only repeats what failed.
    pub fn settle(&self, mut state: SandboxState, reason: Option<String>) -> Result<()> {
        let SandboxInfo { id, has_last_snapshot, .. } = self.info.borrow().clone();
        // A disk that cannot be moved stays where it is.
        if has_last_snapshot
            && state == SandboxState::Destroyed
            && self.folder.save_last_snapshot().is_err()
        {
            state = SandboxState::Stopped;
        }
        let saved = self.update(|info| {
            info.has_last_snapshot &= state == SandboxState::Destroyed;
            if ![state, SandboxState::Destroyed].contains(&info.state) {
                info.enter(state, reason);
            }
        });
        if state == SandboxState::Destroyed {
            self.folder.remove()?;
            self.record.store.delete_sandbox_without_history(&id)?;
        } else {
            self.folder.release()?;
        }
        saved
    }
}
