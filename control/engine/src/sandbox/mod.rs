//! A sandbox, and what can be done with it.
//!
//! A [`Sandbox`] lasts from its creation to its destruction. Each boot in between is a `Run`, and
//! each stretch of a run between two sleeps is a session.

pub(crate) mod agents;
mod boot;
mod budget;
mod builder;
pub(crate) mod check;
mod command;
mod contents;
mod create;
mod files;
mod git;
mod info;
mod launch;
mod minder;
mod models;
mod mount;
mod ports;
mod process;
mod run;
mod saving;
mod setup;
mod spec;
mod stall;
mod states;
mod terminal;
mod tools;
mod uplink;
mod warden;

use std::ffi::OsStr;
use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

pub use self::boot::StartTimes;
pub use self::builder::SandboxBuilder;
pub(crate) use self::builder::{DEFAULT_TEMPLATE, Size};
pub use self::command::{Command, Output};
pub use self::create::PendingSandbox;
pub use self::files::{FileInfo, FileKind};
pub use self::git::{GitDiff, GitStatus};
pub(crate) use self::info::Ledger;
pub use self::info::{SandboxInfo, SandboxState};
pub use self::models::ModelConnection;
pub use self::mount::Mount;
pub use self::ports::Connection;
pub use self::process::{ExitStatus, OutputStream, Process, Stdin};
use self::run::{Ending, Reach, Run};
pub(crate) use self::saving::Origin;
pub use self::saving::SnapshotBuilder;
pub use self::setup::Repo;
pub(crate) use self::setup::host_of;
pub(crate) use self::spec::Spec;
pub use self::terminal::Terminal;
pub use self::tools::{Tool, ToolResult, Toolbox};
use crate::engine::State;
use crate::error::{Error, Result};
use crate::record::{Position, Standing};
use crate::secrets::Vault;
use crate::util::{blocking, lock};
use crate::{ClientEvent, Events, Isolation, Network};

/// A guest, with root inside. Clones are handles to the same one.
///
/// End it with [`Self::destroy`] or [`Self::stop`]. Dropping the last handle also frees it, and
/// keeps the disk of a persistent one, but blocks meanwhile and is to the guest like a power cut.
#[derive(Clone)]
pub struct Sandbox(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    state: Arc<State>,
    id: String,
    ledger: Arc<Ledger>,
    spec: Mutex<Spec>,
    /// Its latest boot, which may have ended.
    run: Mutex<Option<Arc<Run>>>,
    /// Held for each change of state.
    turn: tokio::sync::Mutex<()>,
    /// Held while set-up runs.
    setting_up: tokio::sync::Mutex<()>,
    /// Has a creation give up its turn, for this reason.
    abandon: watch::Sender<Option<String>>,
    workbench: tools::Workbench,
}

impl Sandbox {
    pub(crate) fn new(state: &Arc<State>, ledger: Ledger, spec: Spec) -> Self {
        let id = ledger.info.borrow().id.clone();
        let shared = Arc::new(Shared {
            state: Arc::clone(state),
            id,
            ledger: Arc::new(ledger),
            spec: Mutex::new(spec),
            run: Mutex::default(),
            turn: Default::default(),
            setting_up: Default::default(),
            abandon: watch::Sender::default(),
            workbench: Default::default(),
        });
        state.register(&shared.id, &shared);
        minder::start(&shared);
        Self(shared)
    }

    /// Its id, which starts with `cage_`.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Its settings, and how it stands now.
    pub fn info(&self) -> SandboxInfo {
        let info = self.0.ledger.info.borrow().clone();
        self.with_standing(info)
    }

    /// Where it is in its life.
    pub fn state(&self) -> SandboxState {
        self.0.ledger.info.borrow().state
    }

    /// What it runs in: never [`Isolation::Auto`].
    pub fn isolation(&self) -> Isolation {
        self.0.ledger.info.borrow().isolation
    }

    /// How long each phase of its latest boot took.
    pub fn start_times(&self) -> StartTimes {
        self.latest_run().map(|run| run.start_times).unwrap_or_default()
    }

    /// Describes a run of `program`, which is looked up in the guest's `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command<'_> {
        Command::new(self, program.as_ref())
    }

    /// Describes a run of `script` by `sh -c`.
    pub fn shell(&self, script: impl AsRef<OsStr>) -> Command<'_> {
        self.command("sh").arg("-c").arg(script)
    }

    /// Follows its events from the first, through all of its sessions.
    pub fn events(&self) -> Events {
        let position =
            Position { sandbox_id: self.0.id.clone(), session_id: None, after: 0, onward: true };
        Events::new(Arc::clone(&self.0.state.record), position)
    }

    /// Adds what you saw to its session, marked as a client's. It returns once they are stored.
    pub async fn report(&self, events: &[ClientEvent]) -> Result<()> {
        let run = self.running().await?;
        run.log.push_client(events);
        run.log.store().await
    }

    /// Changes what it may reach. Open connections that are no longer allowed are reset.
    pub async fn set_network(&self, network: Network) -> Result<()> {
        // It has no budget, so it must not become a way to go on.
        if self.info().reads_snapshot_of.is_some() {
            let why = "a sandbox on a last snapshot has no network; make a new one";
            return Err(Error::Invalid(why.into()));
        }
        let sandbox = self.clone();
        self.in_turn(async move {
            let state = Arc::clone(&sandbox.0.state);
            blocking(move || state.operator()).await?.check(&network)?;
            if matches!(sandbox.state(), SandboxState::Stopped | SandboxState::Error) {
                network.policy()?;
                return sandbox.update(|info| info.network = network).await;
            }
            sandbox.live_run()?.set_reach(Reach::Network(network)).await
        })
        .await
    }

    pub(crate) fn is_of(&self, account: &str) -> bool {
        self.0.ledger.info.borrow().account == account
    }

    /// What has changed since `stored` was, and could not be stored or is not yet.
    pub(crate) fn bring_up_to_date(&self, stored: SandboxInfo) -> SandboxInfo {
        if self.0.ledger.is_stored() { self.with_standing(stored) } else { self.info() }
    }

    fn with_standing(&self, info: SandboxInfo) -> SandboxInfo {
        let Some(run) = self.latest_run() else { return info };
        let Standing { usage, trust_score, trust_lowest } = run.log.standing();
        SandboxInfo { usage, trust_score, trust_lowest, ..info }
    }

    /// It blocks.
    pub(crate) fn store_running_time(&self) -> Result<()> {
        // A paused one's clock stands, and its record may be the reason.
        let run = self.latest_run().filter(|run| !run.is_paused());
        run.map_or(Ok(()), |run| run.log.store_running_time())
    }

    /// Gives its guest's proxy its secrets as they are stored now. It blocks.
    pub(crate) fn reload_secrets(&self) -> Result<()> {
        self.latest_run().map_or(Ok(()), |run| run.warden.load_secrets(|| self.open_secrets()))
    }

    fn open_secrets(&self) -> Result<Vec<caged_egress::Secret>> {
        let SandboxInfo { account, member, .. } = &self.info();
        Vault { record: &self.0.state.record, account, member }.open(&self.spec().secrets)
    }

    fn latest_run(&self) -> Option<Arc<Run>> {
        lock(&self.0.run).clone()
    }

    fn spec(&self) -> Spec {
        lock(&self.0.spec).clone()
    }

    async fn update(&self, change: impl FnOnce(&mut SandboxInfo) + Send + 'static) -> Result<()> {
        let ledger = Arc::clone(&self.0.ledger);
        blocking(move || ledger.update(change)).await
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let SandboxInfo { state, persistent, .. } = *self.ledger.info.borrow();
        if !state.is_live() && persistent || state == SandboxState::Destroyed {
            return;
        }
        let state = if persistent { SandboxState::Stopped } else { SandboxState::Destroyed };
        // There is nobody to tell, and recovery finishes what fails here.
        if let Some(run) = lock(&self.run).take() {
            let _ = run.abandon(&Ending::new(state, None));
        }
        let _ = self.ledger.settle(state, None);
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox").field("id", &self.0.id).finish_non_exhaustive()
    }
}
