//! Moves a microVM's memory to the disk: during a long sleep, or to outlast this process.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::error::{OnPath, Result};
use crate::machine::check_restorable;
use crate::sandbox::run::{Ending, Run, Sleep};
use crate::sandbox::{Sandbox, SandboxInfo, SandboxState};
use crate::snapshot::{Bundle, Kind, Manifest};
use crate::util::blocking;

/// How long a suspension waits for a snapshot or a restore that is under way.
const HISTORY_PATIENCE: Duration = Duration::from_secs(60);

impl Sandbox {
    /// As [`Self::stop`], but a microVM's processes are saved, and go on at the next [`Self::wake`]:
    /// also in another process, if it is persistent. Their streams and connections are lost.
    ///
    /// Where its memory cannot be saved it is stopped, and its [reason](crate::SandboxInfo::reason)
    /// says why.
    pub async fn suspend(&self) -> Result<()> {
        let (sandbox, run) = (self.clone(), self.live_run()?);
        // A restore of its files must not be saved halfway.
        let _history = tokio::time::timeout(HISTORY_PATIENCE, run.history.lock()).await;
        self.in_turn(async move {
            let (run, info) = (sandbox.live_run()?, sandbox.info());
            let saved = match info.keeps_no_memory() {
                Some(why) => Err(why.to_owned()),
                None => {
                    if !run.is_paused() {
                        run.settle_contents().await;
                        // So that its files are whole even if its memory is refused.
                        run.sync_disk_now().await;
                    }
                    run.hold_and_save().await.map_err(|error| error.to_string())
                }
            };
            let reason = match &saved {
                Ok(()) => "it was suspended".into(),
                Err(why) => format!("it was suspended without its processes, as {why}"),
            };
            let ending = Ending::new(SandboxState::Stopped, Some(reason));
            run.end(Ending { is_saved: saved.is_ok(), ..ending }).await?;
            let remember = move |now: &mut SandboxInfo| {
                now.suspended = Some(info.state);
                (now.wakes_on_use, now.is_over_budget) = (info.wakes_on_use, info.is_over_budget);
            };
            sandbox.update(remember).await
        })
        .await
    }

    /// Brings a [suspended](Self::suspend) sandbox back to the state that it was in.
    pub async fn unsuspend(&self) -> Result<()> {
        let sandbox = self.clone();
        self.in_turn(async move {
            let info = sandbox.info();
            let was = info.suspended.ok_or_else(|| info.refusal())?;
            if let Err(error) = sandbox.restart().await {
                let reason = Some(format!("it was suspended, and did not come back: {error}"));
                // The first error is the one to tell.
                let _ = sandbox.update(|info| info.reason = reason).await;
                return Err(error);
            }
            let again = Sleep::Again { wakes_on_use: info.wakes_on_use };
            match was {
                SandboxState::Paused => sandbox.sleep_run(sandbox.live_run()?, again).await,
                _ => Ok(()),
            }
        })
        .await
    }
}

impl Run {
    /// Saves it for its next boot, and leaves it paused. On an error it is as it was.
    async fn hold_and_save(self: &Arc<Self>) -> Result<()> {
        self.change(|run, resources| {
            let was_paused = run.is_paused();
            if !was_paused {
                resources.machine.pause()?;
            }
            let saved = resources.vm().and_then(|vm| note(&vm.save()?));
            resources.is_saved = saved.is_ok();
            if resources.is_saved {
                run.set_paused(true);
            } else {
                forget_suspension(run.ledger.folder.guest_files())?;
                if !was_paused {
                    resources.machine.resume()?;
                }
            }
            saved
        })
        .await
    }

    async fn page_out(self: Arc<Self>) -> Result<()> {
        self.change(|run, resources| {
            if !run.is_paused() || resources.memory.is_none() {
                return Ok(());
            }
            resources.vm()?.page_out()?;
            resources.memory = None;
            run.ledger.update(|info| info.is_paged_out = true)
        })
        .await
    }
}

/// Leaves word of the saved memory for the next boot.
fn note(saved: &Bundle) -> Result<()> {
    let memory = saved.only(&[Kind::Memory]);
    memory.sync()?;
    Manifest::new(memory.parts, None, None).write(&saved.folder)
}

/// The memory that a suspension left, or why it is refused. It blocks.
pub fn suspended_memory(folder: &Path) -> Option<Result<Bundle>> {
    Manifest::path(folder).exists().then(|| {
        let manifest = Manifest::read(folder)?;
        manifest.check_agent()?;
        let memory = Bundle { folder: folder.to_owned(), parts: manifest.parts };
        check_restorable(&memory).map(|()| memory)
    })
}

/// That memory fits the disk only until the guest runs again, so this comes first. It blocks.
pub fn forget_suspension(folder: &Path) -> Result<()> {
    let path = Manifest::path(folder);
    if !path.exists() {
        return Ok(());
    }
    fs::remove_file(&path).and_then(|()| File::open(folder)?.sync_all()).on("remove", &path)
}

/// Frees the memory of a sandbox that has just fallen asleep, `at_once` or if it sleeps for long.
pub fn page_out_later(sandbox: &Sandbox, at_once: bool) {
    let (shared, state) = (Arc::downgrade(&sandbox.0), Arc::clone(&sandbox.0.state));
    let mut changes = sandbox.0.ledger.info.subscribe();
    if sandbox.info().keeps_no_memory().is_some() {
        return;
    }
    tokio::spawn(async move {
        let wait = blocking(move || state.quota()).await.ok()?.page_out_after;
        let awake = changes.wait_for(|info| info.state != SandboxState::Paused);
        tokio::time::timeout(if at_once { Duration::ZERO } else { wait }, awake).await.err()?;
        let sandbox = Sandbox(shared.upgrade()?);
        let run = sandbox.live_run().ok()?;
        let keeper = sandbox.keeper(&run);
        let _history = run.history.lock().await;
        if let Err(error) = sandbox.in_turn(Arc::clone(&run).page_out()).await {
            keeper.report(&format!("its memory stays in use while it sleeps: {error}"));
        }
        Some(())
    });
}
