//! Graphs of stages that run in sandboxes, can wait for a person, and outlast their process.
//!
//! Each step of a run is one transaction, so a run is only rows between its attempts. While
//! [`Pipelines::drive`] runs, it gives each attempt a task. `docs/pipelines.md` has the format.
//!
//! ```no_run
#![doc = include_str!("../examples/two_stages.rs")]
//! ```

mod agents;
mod artifacts;
mod catalog;
mod driver;
mod plan;
mod run;
mod stages;
mod state;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use caged::Engine;
pub use caged_api::{
    A2aAgent, A2aAgentSettings, Artifact, Attempt, AttemptOutput, AttemptStatus, Pipeline,
    PipelineDefinition, Run, RunInput, RunStatus, SetState, Stage, StageRun, StageStatus,
    StateEntry,
};
use caged_common::{Result, Rows, Store, lock};
use tokio::sync::Semaphore;

pub use self::agents::{Credential, Line, Task};
pub use self::driver::Host;
use self::driver::Signals;

/// How many of an account's requests to other agents are under way at once.
const MAX_REQUESTS: usize = 16;

const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];

/// The pipelines of a state folder, as one member of an account sees them.
///
/// A pipeline is named by its id or its name, and a run by its id or `last`.
#[derive(Clone)]
pub struct Pipelines {
    engine: Engine,
    shared: Arc<Shared>,
}

struct Shared {
    store: Store,
    artifacts: PathBuf,
    signals: Signals,
    loads: Mutex<HashMap<String, Arc<Load>>>,
}

/// What an account's attempts take of the host, beside their sandboxes.
struct Load {
    requests: Semaphore,
    /// Those of artifacts that are not stored yet.
    loose_bytes: AtomicU64,
}

impl Pipelines {
    /// Opens those of the engine's state folder, for the engine's member.
    pub fn open(engine: &Engine) -> Result<Self> {
        let store = Store::open(engine.home(), "pipelines.db", &MIGRATIONS)?;
        let artifacts = artifacts::make_folder(engine.home())?;
        let shared =
            Arc::new(Shared { store, artifacts, signals: Signals::new(), loads: Mutex::default() });
        Ok(Self { engine: engine.clone(), shared })
    }

    /// The same, for another engine's member. An account shares its pipelines and agents. A member
    /// finds their own runs, and an owner everyone's.
    #[must_use]
    pub fn acting_as(&self, engine: &Engine) -> Self {
        Self { engine: engine.clone(), shared: Arc::clone(&self.shared) }
    }

    fn load(&self) -> Arc<Load> {
        let idle = || Load { requests: Semaphore::new(MAX_REQUESTS), loose_bytes: 0.into() }.into();
        Arc::clone(
            lock(&self.shared.loads).entry(self.engine.account().into()).or_insert_with(idle),
        )
    }

    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Rows<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        self.shared.store.transact(move |rows| work(&this, rows)).await
    }
}
