//! Pauses a guest for as long as its record cannot be written.
//!
//! Unlike a sleep, that stores nothing: the session stays open, and its events wait in memory.

use std::sync::Arc;

use tokio::sync::watch;

use super::SandboxState;
use super::run::{Resources, Run};
use crate::Source;
use crate::error::{Error, Result};
use crate::guest::Failure;
use crate::record::entry::Fault;

impl Run {
    /// Follows why the latest store failed, if it did. It returns only if the guest must end.
    pub(super) async fn mind_record(
        self: &Arc<Self>,
        mut trouble: watch::Receiver<Option<String>>,
    ) -> Failure {
        while trouble.changed().await.is_ok() {
            let cause = trouble.borrow_and_update().clone();
            let change = self.change(move |run, resources| match cause {
                _ if run.is_ending() || resources.is_saved => Ok(()),
                Some(cause) => run.stall(resources, &cause),
                None => run.go_on(resources),
            });
            if let Err(error) = change.await {
                return Failure::Record(error);
            }
        }
        std::future::pending().await
    }

    fn stall(&self, resources: &mut Resources, cause: &str) -> Result<()> {
        if self.is_paused() {
            return Ok(());
        }
        // One that is still starting has no work to lose, and a caller who waits to be told.
        if self.ledger.info.borrow().state != SandboxState::Running {
            return Err(Error::State(cause.into()));
        }
        resources.machine.pause()?;
        resources.is_stalled = true;
        self.set_paused(true);
        self.log.stop_clock();
        let message = format!("{cause}; the sandbox was paused until that was mended");
        self.log.push_fault(Source::Host, Fault::RecordUnwritable, message);
        let reason = format!("{cause}; it goes on by itself once the state folder can be written");
        // This is likely to fail as the events did, and holds in memory.
        let _ = self.ledger.update(|info| info.enter(SandboxState::Paused, Some(reason)));
        Ok(())
    }

    fn go_on(&self, resources: &mut Resources) -> Result<()> {
        if resources.is_stalled {
            self.resume(resources)?;
            // If the record has failed again, the next store pauses it again.
            let _ = self.ledger.update(|info| info.enter(SandboxState::Running, None));
            self.warden.purse.ease();
        }
        Ok(())
    }
}
