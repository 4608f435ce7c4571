//! Holds a sandbox to its budget, and to its account's monthly cap.

use std::sync::{Arc, Weak};
use std::time::Duration;

use caged_notation::Money;
use tokio::time::{Instant, sleep_until};

use super::run::{Ending, Reach, Run, Sleep};
use super::{Sandbox, SandboxInfo, SandboxState, Shared};
use crate::cost::{Caps, Limit};
use crate::engine::State;
use crate::error::{Error, Result};
use crate::util::blocking;

/// How often running time is stored, and the operator's caps are read.
const ROUND: Duration = Duration::from_secs(10);

/// How often a budget is looked at when running time alone is about to bring it to a level.
const CLOSE_ROUND: Duration = Duration::from_secs(1);

impl Sandbox {
    /// Changes its budget, which counts all that it has spent so far. One that is paused for having
    /// spent the old one wakes.
    pub async fn set_budget(&self, budget: Money) -> Result<()> {
        let sandbox = self.clone();
        self.in_turn(async move {
            let info = sandbox.info();
            if info.state == SandboxState::Destroyed {
                return Err(info.refusal());
            }
            let (state, of) = (Arc::clone(&sandbox.0.state), info.clone());
            let read =
                move || Ok((state.caps(&of.account)?, Limit::budget(&state.record, &of, budget)?));
            let (caps, limit) = blocking(read).await?;
            caps.check(budget)?;
            if limit.is_exhausted() {
                return Err(Error::Invalid(format!(
                    "the sandbox has spent {:.6} already; give a budget above that",
                    limit.spent
                )));
            }
            sandbox.update(move |info| info.budget = Some(budget)).await?;
            if info.is_over_budget && info.suspended.is_some() {
                return sandbox.restart().await;
            }
            let Ok(run) = sandbox.live_run() else { return Ok(()) };
            run.log.set_budget(&limit);
            if info.is_over_budget {
                return sandbox.wake_run(&run).await;
            }
            refresh(&run, caps).await?;
            run.log.store().await
        })
        .await
    }

    /// Wakes its guest, if it may spend. The caller has the turn.
    pub(super) async fn wake_run(&self, run: &Arc<Run>) -> Result<()> {
        let (state, info) = (Arc::clone(&self.0.state), self.info());
        let (caps, memory) = blocking(move || {
            let reserve = || state.reserve(info.memory_mib, &state.operator()?.limits);
            Ok((check_funds(&state, &info)?, info.is_paged_out.then(reserve).transpose()?))
        })
        .await?;
        run.wake(memory).await?;
        refresh(run, caps).await
    }

    /// Whether only more money could have it run again, so that its files are out of reach.
    pub(super) async fn is_stranded(&self) -> bool {
        let (state, info) = (Arc::clone(&self.0.state), self.info());
        matches!(info.state, SandboxState::Paused | SandboxState::Stopped | SandboxState::Error)
            && matches!(
                blocking(move || check_funds(&state, &info)).await,
                Err(Error::OverBudget(_))
            )
    }

    async fn stop_spending(&self, run: Arc<Run>, limit: Limit) -> Result<()> {
        if self.state() == SandboxState::Pending {
            run.set_reach(Reach::Cut).await?;
            return self.destroy_for(Some(limit.reason())).await;
        }
        let sandbox = self.clone();
        self.in_turn(async move {
            // The budget may have been raised while this waited for its turn.
            let purse = Arc::clone(&run.warden.purse);
            let limit = blocking(move || purse.review()).await?;
            let Some(limit) = limit.filter(|_| !run.is_paused() && !run.is_ending()) else {
                return Ok(());
            };
            let (mut state, mut reason) = (SandboxState::Stopped, limit.reason());
            if !run.warden.purse.pauses_at(&limit) {
                let ledger = Arc::clone(&sandbox.0.ledger);
                match blocking(move || ledger.prepare_last_snapshot()).await {
                    Ok(()) => state = SandboxState::Destroyed,
                    Err(error) => reason += &format!(", and its disk cannot be saved: {error}"),
                }
            }
            if state == SandboxState::Stopped
                && sandbox
                    .sleep_run(Arc::clone(&run), Sleep::OverBudget(reason.clone()))
                    .await
                    .is_ok()
            {
                return Ok(());
            }
            // It ends next, whether or not this could be recorded.
            let _ = run.set_reach(Reach::Cut).await;
            run.end(Ending { at_once: true, ..Ending::new(state, Some(reason)) }).await
        })
        .await
    }
}

async fn refresh(run: &Run, caps: Caps) -> Result<()> {
    let purse = Arc::clone(&run.warden.purse);
    blocking(move || purse.refresh(caps).inspect(|()| purse.changed.notify_one())).await
}

/// The caps that hold for a sandbox. One that the engine runs for its own ends has none.
pub fn caps_for(state: &State, info: &SandboxInfo) -> Result<Caps> {
    if info.is_asked_for() { state.caps(&info.account) } else { Ok(Caps::default()) }
}

/// Refuses a start that could spend nothing. It blocks.
pub fn check_funds(state: &State, info: &SandboxInfo) -> Result<Caps> {
    let caps = caps_for(state, info)?;
    let budget = caps.confine(info.budget).map(|amount| Limit::budget(&state.record, info, amount));
    let monthly = caps.monthly.map(|cap| Limit::monthly(&state.record, &info.account, cap));
    let exhausted =
        budget.transpose()?.into_iter().chain(monthly.transpose()?).find(Limit::is_exhausted);
    exhausted.map_or(Ok(caps), |limit| Err(limit.refusal(info)))
}

/// Watches one boot's spending, until that ends.
pub async fn guard(shared: Weak<Shared>, run: Arc<Run>) -> Option<()> {
    let (purse, mut next_round) = (&run.warden.purse, Instant::now() + ROUND);
    loop {
        let coming = run.log.per_minute().scaled(ROUND.as_secs() + 1, 60);
        let is_close = purse.budget().is_some_and(|now| now.after(coming).level() > now.level());
        let next_look = if is_close { Instant::now() + CLOSE_ROUND } else { next_round };
        tokio::select! {
            () = sleep_until(next_look) => {}
            // An agent in the background that calls a model is at work.
            () = purse.changed.notified() => run.link.touch(),
            () = run.ended() => return None,
        }
        let is_due = Instant::now() >= next_round;
        if is_due {
            next_round = Instant::now() + ROUND;
        }
        if run.is_paused() {
            continue;
        }
        let (state, watched) = (Arc::clone(&shared.upgrade()?.state), Arc::clone(&run));
        let review = blocking(move || {
            // A file that is being edited must not lift the caps.
            let info = watched.ledger.info.borrow().clone();
            if let Some(Ok(caps)) = is_due.then(|| caps_for(&state, &info)) {
                let _ = watched.warden.purse.refresh(caps);
            }
            // Where the record fails, the guest's driver has it paused.
            let _ = watched.log.store_running_time();
            watched.warden.purse.review()
        });
        if let Ok(Some(limit)) = review.await {
            // What fails here is tried again in the next round.
            let _ = Sandbox(shared.upgrade()?).stop_spending(Arc::clone(&run), limit).await;
        }
    }
}
