//! Takes a checkpoint before each call to a model, when an agent has left its files alone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::{Keeper, Wish};
use crate::error::{Error, Result};
use crate::sandbox::{Sandbox, SandboxState, Shared};
use crate::util::blocking;
use crate::{Checkpoints, Trigger};

/// How long a call waits for its checkpoint. A slower one ends while the model thinks.
const PATIENCE: Duration = Duration::from_secs(2);

/// How one boot's proxy asks for them.
#[derive(Default)]
pub struct Turns {
    sandbox: OnceLock<Weak<Shared>>,
    /// Set once one did not fit. Each further try would read all of the files again.
    has_given_up: Arc<AtomicBool>,
}

impl Turns {
    pub fn belong_to(&self, sandbox: &Sandbox) {
        self.sandbox.get_or_init(|| Arc::downgrade(&sandbox.0));
    }

    pub async fn checkpoint(&self, runtime: &tokio::runtime::Handle) {
        let Some(keeper) = self.keeper() else { return };
        let has_given_up = Arc::clone(&self.has_given_up);
        let taking = runtime.spawn(async move {
            if let Err(error) = keeper.checkpoint().await {
                let is_lasting = matches!(error, Error::State(_) | Error::TooLarge(_));
                has_given_up.store(is_lasting, Ordering::Relaxed);
                let which = if is_lasting {
                    "there are no more checkpoints"
                } else {
                    "a turn has no checkpoint"
                };
                keeper.report(&format!("{which}: {error}"));
            }
        });
        let _ = tokio::time::timeout(PATIENCE, taking).await;
    }

    fn keeper(&self) -> Option<Keeper> {
        let sandbox = Sandbox(self.sandbox.get()?.upgrade()?);
        let info = sandbox.info();
        let keeper = sandbox.keeper(&sandbox.latest_run()?);
        let is_wanted = keeper.spec.checkpoints != Checkpoints::Off
            && info.state == SandboxState::Running
            && info.is_asked_for()
            && !self.has_given_up.load(Ordering::Relaxed);
        is_wanted.then_some(keeper)
    }
}

impl Keeper {
    async fn checkpoint(&self) -> Result<()> {
        // Calls that are made together are one turn.
        let Ok(mut history) = self.run.history.try_lock() else { return Ok(()) };
        if self.run.is_paused() {
            return Ok(());
        }
        self.pack(&mut history, true).await?;
        let memory = self.spec.checkpoints == Checkpoints::Memory
            && self.run.ledger.info.borrow().keeps_no_memory().is_none();
        if let Some(last) = history.checkpoint.clone().filter(|_| !memory) {
            let state = Arc::clone(&self.state);
            if blocking(move || state.shelf.has(&last)).await? {
                return Ok(());
            }
        }
        let taken = self.store(&history, Wish { memory, ..Wish::new(Trigger::Checkpoint) }).await?;
        history.checkpoint = Some(taken.id);
        Ok(())
    }
}
