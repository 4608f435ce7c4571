//! Puts an idle sandbox to sleep, and destroys one whose time is up.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use caged_protocol::Survey;

use super::run::Sleep;
use super::{Sandbox, SandboxState, Shared};
use crate::error::Result;

/// A guest that uses more of one processor than this, in hundredths, is at work.
const BUSY_PERCENT: u64 = 5;

/// Ticks are coarse, so this few say nothing.
const STRAY_TICKS: u64 = 2;

pub fn start(shared: &Arc<Shared>) {
    let info = shared.ledger.info.borrow().clone();
    let mut changes = shared.ledger.info.subscribe();
    let shared = Arc::downgrade(shared);
    if info.idle_timeout.is_some() || info.expires_at.is_some() {
        tokio::spawn(async move {
            tokio::select! {
                _ = changes.wait_for(|info| info.state == SandboxState::Destroyed) => {}
                Some(()) = async { mind_idleness(&shared, info.idle_timeout?).await } => {}
                Some(()) = async { mind_lifetime(&shared, info.expires_at?).await } => {}
            }
        });
    }
}

async fn mind_lifetime(shared: &Weak<Shared>, end: SystemTime) -> Option<()> {
    // In steps, because a timer stands still while the host is suspended.
    while let Ok(left) = end.duration_since(SystemTime::now()) {
        tokio::time::sleep(left.min(Duration::from_secs(60))).await;
    }
    let reason = "it reached the end of the life that it was given".to_owned();
    Sandbox(shared.upgrade()?).destroy_for(Some(reason)).await.ok()
}

async fn mind_idleness(shared: &Weak<Shared>, timeout: Duration) -> Option<()> {
    let period = (timeout / 4).min(Duration::from_secs(30));
    let threshold = (period * 100).as_secs() * BUSY_PERCENT / 100;
    let mut ticks = 0;
    loop {
        tokio::time::sleep(period).await;
        let run = Sandbox(shared.upgrade()?).live_run().ok().filter(|run| !run.is_paused());
        let Some(run) = run else { continue };
        // A guest that will not say what it does is not kept awake by that.
        if let Ok(Survey { cpu_ticks, foreground_job, .. }) = run.survey().await {
            let used = cpu_ticks.saturating_sub(std::mem::replace(&mut ticks, cpu_ticks));
            if foreground_job || used > threshold.max(STRAY_TICKS) {
                run.link.touch();
            }
        }
        // A sleep that fails is tried again in the next round.
        let _ = sleep_if_idle(Sandbox(shared.upgrade()?), timeout).await;
    }
}

async fn sleep_if_idle(sandbox: Sandbox, timeout: Duration) -> Result<()> {
    let turn = sandbox.clone();
    turn.in_turn(async move {
        let run = sandbox.live_run()?;
        if run.is_paused() || run.link.idle_for() < timeout {
            return Ok(());
        }
        sandbox.sleep_run(run, Sleep::Idle(timeout)).await
    })
    .await
}
