//! A sandbox's changes of state. They take turns, and each runs to its end once it has begun.

use std::sync::Arc;
use std::time::Duration;

use super::boot::{self, Boot};
use super::launch::Start;
use super::run::{Ending, Run, Sleep};
use super::saving::{forget_suspension, page_out_later, suspended_memory};
use super::{Sandbox, SandboxState, budget};
use crate::Receipt;
use crate::error::Result;
use crate::record::Scope;
use crate::util::{blocking, to_completion};

/// How long a sleep waits for its snapshot.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(60);

/// The same, for a guest that may spend no more.
const BUDGET_PATIENCE: Duration = Duration::from_secs(5);

impl Sandbox {
    /// Takes a snapshot, stops every process from running, and closes the session. Until [`Self::wake`], calls that
    /// need the guest fail. Its clock, and so its commands' timeouts, run on.
    pub async fn sleep(&self) -> Result<()> {
        let sandbox = self.clone();
        self.in_turn(async move {
            match sandbox.info() {
                info if info.wakes_on_use && info.state == SandboxState::Paused => {
                    sandbox.update(|info| (info.wakes_on_use, info.reason) = (false, None)).await
                }
                info if info.state == SandboxState::Running => {
                    sandbox.sleep_run(sandbox.live_run()?, Sleep::Asked).await
                }
                info => Err(info.refusal()),
            }
        })
        .await
    }

    /// Has it run again, in a new session: from where it slept or, if it is stopped or has failed,
    /// by booting from its disk. One that was [suspended](Self::suspend) has its processes back.
    pub async fn wake(&self) -> Result<()> {
        self.run_again(true).await
    }

    /// As [`Self::wake`], but only from a sleep.
    pub async fn resume(&self) -> Result<()> {
        self.run_again(false).await
    }

    /// The caller has the turn.
    pub(super) async fn sleep_run(&self, run: Arc<Run>, why: Sleep) -> Result<()> {
        let patience = match why {
            Sleep::Asked | Sleep::Idle(_) => Some(SNAPSHOT_PATIENCE),
            Sleep::OverBudget(_) => Some(BUDGET_PATIENCE),
            Sleep::Again { .. } => None,
        };
        let keeper = self.keeper(&run);
        if let Some(patience) = patience.filter(|_| self.info().is_asked_for())
            && tokio::time::timeout(patience, keeper.save_for_sleep()).await.is_err()
        {
            keeper.report(&format!("the sleep has no snapshot, as that took over {patience:?}"));
        }
        let at_once = matches!(why, Sleep::Again { .. });
        run.sleep(why).await.inspect(|()| page_out_later(self, at_once))
    }

    async fn run_again(&self, may_boot: bool) -> Result<()> {
        let sandbox = self.clone();
        self.in_turn(async move {
            match sandbox.state() {
                SandboxState::Paused => sandbox.wake_run(&sandbox.live_run()?).await,
                SandboxState::Stopped | SandboxState::Error if may_boot => sandbox.restart().await,
                _ => Err(sandbox.info().refusal()),
            }
        })
        .await
    }

    /// Asks its processes to end, frees its memory and closes the session. The disk stays.
    /// One that is suspended stays down until it is woken.
    pub async fn stop(&self) -> Result<()> {
        let sandbox = self.clone();
        let ending = Ending::new(SandboxState::Stopped, None);
        self.in_turn(async move {
            if sandbox.info().suspended.is_some() {
                return sandbox.update(|info| info.enter(SandboxState::Stopped, None)).await;
            }
            sandbox.live_run()?.end(ending).await
        })
        .await
    }

    /// Kills every process, frees its memory and disk, and closes its session. The record stays. So
    /// does the disk, as a last snapshot, if it could not have run again for want of budget.
    ///
    /// It returns the receipt of its last session, also if it has been destroyed already.
    pub async fn destroy(&self) -> Result<Receipt> {
        self.destroy_for(None).await?;
        let (record, id) = (Arc::clone(&self.0.state.record), self.0.id.clone());
        blocking(move || record.receipt(&record.find_session(&Scope::default(), &id)?.id)).await
    }

    /// Waits until it is destroyed.
    pub async fn destroyed(&self) {
        let mut info = self.0.ledger.info.subscribe();
        // The sender is ours, so it cannot close.
        let _ = info.wait_for(|info| info.state == SandboxState::Destroyed).await;
    }

    /// Counts as use: it wakes one that fell asleep for being idle, and fails if it does not run.
    pub async fn touch(&self) -> Result<()> {
        self.running().await.map(drop)
    }

    pub(super) async fn destroy_for(&self, reason: Option<String>) -> Result<()> {
        let sandbox = self.clone();
        self.0.abandon.send_replace(Some(reason.clone().unwrap_or("it was destroyed".into())));
        to_completion(async move {
            let _turn = sandbox.0.turn.lock().await;
            sandbox.destroy_in_turn(reason).await
        })
        .await
    }

    pub(super) async fn destroy_in_turn(&self, reason: Option<String>) -> Result<()> {
        let (state, ledger) = (SandboxState::Destroyed, Arc::clone(&self.0.ledger));
        // Its owner has had no way to get the work out.
        let at_once = self.is_stranded().await;
        if at_once {
            let ledger = Arc::clone(&ledger);
            // An owner who asks for its end gets that, also where nothing can be saved.
            let _ = blocking(move || ledger.prepare_last_snapshot()).await;
        }
        let ended = match self.latest_run() {
            Some(run) => run.end(Ending { at_once, ..Ending::new(state, reason.clone()) }).await,
            None => Ok(()),
        };
        blocking(move || ledger.settle(state, reason)).await.and(ended)
    }

    /// The guest, for a call that needs it to run. That is use: it wakes one that fell asleep.
    pub(super) async fn running(&self) -> Result<Arc<Run>> {
        self.check_not_pending()?;
        {
            // With the turn, it cannot be found idle between the look and the touch.
            let _turn = self.0.turn.lock().await;
            let run = self.live_run()?;
            run.link.touch();
            if self.state() == SandboxState::Running {
                return Ok(run);
            }
        }
        let sandbox = self.clone();
        self.in_turn(async move {
            let run = sandbox.live_run()?;
            match sandbox.info() {
                info if info.wakes_on_use => sandbox.wake_run(&run).await.map(|()| run),
                info if info.state == SandboxState::Running => Ok(run),
                info => Err(info.refusal()),
            }
        })
        .await
    }

    /// The guest, if it runs or sleeps.
    pub(super) fn live_run(&self) -> Result<Arc<Run>> {
        let is_up = matches!(self.state(), SandboxState::Running | SandboxState::Paused);
        self.latest_run().filter(|_| is_up).ok_or_else(|| self.info().refusal())
    }

    pub(super) async fn in_turn<T: Send + 'static>(
        &self,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.check_not_pending()?;
        let sandbox = self.clone();
        to_completion(async move {
            let _turn = sandbox.0.turn.lock().await;
            change.await
        })
        .await
    }

    /// A creation keeps its turn for minutes, which is no time to wait for an answer.
    fn check_not_pending(&self) -> Result<()> {
        if self.state() == SandboxState::Pending { Err(self.info().refusal()) } else { Ok(()) }
    }

    pub(super) async fn restart(&self) -> Result<()> {
        let (state, ledger) = (Arc::clone(&self.0.state), Arc::clone(&self.0.ledger));
        let info = self.info();
        let boot = blocking(move || {
            budget::check_funds(&state, &info)?;
            let operator = state.operator()?;
            let memory = state.reserve(info.memory_mib, &operator.limits)?;
            let image = state.image_of(&info)?;
            let start = match suspended_memory(ledger.folder.guest_files()) {
                Some(Ok(memory)) => Start::Suspended(memory),
                Some(Err(error)) => {
                    let notice = format!("it has its files but not its processes, as {error}");
                    ledger.update(|info| info.notices.push(notice))?;
                    forget_suspension(ledger.folder.guest_files())?;
                    ledger.folder.release().map(|()| Start::Disk)?
                }
                None => Start::Disk,
            };
            let progress = Arc::new(|_: crate::Progress<'_>| {});
            Ok(Boot { operator, memory, image, progress, pcap: None, start })
        });
        let boot = boot.await?;
        let needs_services = matches!(boot.start, Start::Disk) && self.spec().setup_hosts.is_none();
        let run = boot::boot(self, boot).await?;
        run.open_for_use().await?;
        if needs_services { self.start_services(&run).await } else { Ok(()) }
    }
}
