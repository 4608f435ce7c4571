//! Saves a sandbox, and makes others of it.

mod checkpoints;
mod files;
mod fork;
mod origin;
mod setup_cache;
mod suspend;

use std::sync::Arc;

pub use self::checkpoints::Turns;
pub use self::origin::Origin;
pub use self::setup_cache::SetupCache;
pub use self::suspend::{forget_suspension, page_out_later, suspended_memory};
use super::run::Run;
use super::{Sandbox, SandboxInfo, SandboxState, Spec};
use crate::engine::State;
use crate::error::{Error, Result};
use crate::record::entry::Fault;
use crate::snapshot::{self, Bundle, Parent};
use crate::util::{blocking, lock, to_completion};
use crate::{Isolation, SnapshotInfo, Source, Trigger};

/// What one boot has saved so far. It is locked while its parts are made or linked.
pub struct History {
    /// The files as they were last packed.
    layers: Bundle,
    /// The last checkpoint, unless the files have been seen to change since.
    checkpoint: Option<String>,
}

impl History {
    pub fn new(folder: &std::path::Path) -> Self {
        Self { layers: Bundle::empty(folder), checkpoint: None }
    }
}

/// The settings of a snapshot that is yet to be taken.
#[must_use]
pub struct SnapshotBuilder {
    sandbox: Sandbox,
    wish: Wish,
}

#[derive(Clone)]
struct Wish {
    trigger: Trigger,
    name: Option<String>,
    description: Option<String>,
    memory: bool,
}

impl Wish {
    fn new(trigger: Trigger) -> Self {
        Self { trigger, name: None, description: None, memory: false }
    }
}

impl SnapshotBuilder {
    /// A name that works wherever the id does. Where several have it, it means your newest.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.wish.name = Some(name.into());
        self
    }

    /// A note for listings.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.wish.description = Some(text.into());
        self
    }

    /// Also saves the memory, and so the processes, of a microVM that has no mounts.
    pub fn memory(mut self, memory: bool) -> Self {
        self.wish.memory = memory;
        self
    }

    /// Takes it. The sandbox runs on while its files are read.
    pub async fn create(self) -> Result<SnapshotInfo> {
        let Self { sandbox, wish } = self;
        snapshot::check_texts(wish.name.as_deref(), wish.description.as_deref())?;
        if let Some(why) = sandbox.info().keeps_no_memory().filter(|_| wish.memory) {
            return Err(Error::Unsupported(format!("{why}; take a snapshot of its files only")));
        }
        let keeper = sandbox.keeper(&sandbox.run_to_save().await?);
        to_completion(async move { keeper.save(wish).await }).await
    }
}

impl Sandbox {
    /// Describes a snapshot of what it has changed in its image. That outlasts it.
    pub fn snapshot(&self) -> SnapshotBuilder {
        SnapshotBuilder { sandbox: self.clone(), wish: Wish::new(Trigger::Manual) }
    }

    /// Its guest, which may sleep.
    async fn run_to_save(&self) -> Result<Arc<Run>> {
        match self.info() {
            info if !info.is_asked_for() => Err(Error::Invalid(
                "a sandbox on a last snapshot cannot be saved; copy its files out".into(),
            )),
            info if info.state == SandboxState::Paused && !info.wakes_on_use => self.live_run(),
            _ => self.running().await,
        }
    }

    pub(super) fn keeper(&self, run: &Arc<Run>) -> Keeper {
        Keeper { state: Arc::clone(&self.0.state), run: Arc::clone(run), spec: self.spec() }
    }
}

impl SandboxInfo {
    /// Why only its files can be saved, if that is so.
    pub(crate) fn keeps_no_memory(&self) -> Option<&'static str> {
        if self.isolation != Isolation::Vm {
            Some("a container's memory cannot be saved")
        } else {
            (!self.mounts.is_empty())
                .then_some("the memory of a sandbox with mounts cannot be saved")
        }
    }
}

impl Run {
    /// The caller holds the history, for as long as it needs the parts.
    async fn save_memory(self: &Arc<Self>, copies: usize) -> Result<Bundle> {
        self.change(move |run, resources| {
            if resources.is_saved || run.is_ending() {
                return Err(Error::Ended("it is being stopped".into()));
            }
            resources.vm()?.save_for(copies, run.is_paused())
        })
        .await
    }
}

/// Saves one boot. Unlike a handle, it does not keep the sandbox from being dropped.
pub struct Keeper {
    state: Arc<State>,
    run: Arc<Run>,
    spec: Spec,
}

impl Keeper {
    /// Takes the snapshot that goes with a sleep. A failure is an event, and no reason to stay awake.
    pub async fn save_for_sleep(&self) {
        let mut history = self.run.history.lock().await;
        let packed = self.pack(&mut history, false).await;
        *lock(&self.run.packed_at) = packed.is_ok().then(|| self.run.changes.count());
        let stored = async {
            packed?;
            self.store(&history, Wish::new(Trigger::Pause)).await
        };
        if let Err(error) = stored.await {
            self.report(&format!("the sleep has no snapshot: {error}"));
        }
    }

    async fn save(&self, wish: Wish) -> Result<SnapshotInfo> {
        let mut history = self.run.history.lock().await;
        self.pack(&mut history, wish.trigger.is_checkpoint()).await?;
        self.store(&history, wish).await
    }

    /// Makes a snapshot of the files that were just packed.
    async fn store(&self, history: &History, wish: Wish) -> Result<SnapshotInfo> {
        let mut bundles = vec![history.layers.clone()];
        if !history.is_whole() {
            return Err(Error::State("the sandbox's files could not be read".into()));
        }
        if wish.memory {
            bundles.push(self.run.save_memory(1).await?);
        }
        let (parent, Wish { trigger, name, description, .. }) = (self.parent(), wish);
        let SandboxInfo { id, account, member, template, image, .. } = parent.info.clone();
        let (session_id, sequence) = self.run.log.position().unzip();
        let info = SnapshotInfo {
            name,
            description,
            sandbox_id: Some(id),
            session_id,
            sequence,
            template,
            image,
            ..SnapshotInfo::new(&account, &member, trigger)?
        };
        let state = Arc::clone(&self.state);
        blocking(move || state.shelf.add_parts(info, &state.quota()?, &bundles, parent)).await
    }

    fn parent(&self) -> Parent {
        let mut info = self.run.ledger.info.borrow().clone();
        let standing = self.run.log.standing();
        (info.trust_score, info.trust_lowest) = (standing.trust_score, standing.trust_lowest);
        Parent::new(info, self.spec.clone())
    }

    pub fn report(&self, message: &str) {
        if !self.run.is_ending() {
            self.run.log.push_fault(Source::Host, Fault::SnapshotFailed, message.into());
        }
    }
}
