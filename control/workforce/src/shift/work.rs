//! One shift, from its admission to its stored end. It has a task, so that no caller can leave it halfway.

use std::sync::Arc;
use std::time::Duration;

use caged::{Error, PendingSandbox, Sandbox};
use caged_api::{Shift, ShiftStatus};
use caged_common::Result;
use caged_common::clock::until;
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::roster::{Ending, Post};
use super::start::admit;
use crate::persona::Profile;
use crate::{Workforce, harness};

/// How often a shift looks at its sandbox and at the clock.
const ROUND: Duration = Duration::from_millis(250);

pub struct Work {
    pub workforce: Workforce,
    pub profile: Profile,
    pub shift: Shift,
    pub post: Arc<Post>,
}

impl Work {
    pub async fn run(
        mut self,
        pending: PendingSandbox,
        mut caller: oneshot::Sender<Result<(Shift, Sandbox)>>,
    ) {
        let (workforce, post) = (self.workforce.clone(), Arc::clone(&self.post));
        workforce.shared.roster.add(&post);
        let (then, shift, budget) =
            (self.profile.clone(), self.shift.clone(), pending.info().budget);
        let admitted = workforce
            .transact(move |this, rows| {
                admit(rows, &then, &this.profile(rows, &then.id)?, &shift, budget)
            })
            .await;
        let is_admitted = admitted.is_ok();
        let begun = tokio::select! {
            biased;
            () = post.told_to_end() => Err(Error::Ended("its shift was ended".into())),
            () = caller.closed() => Err(Error::Ended("whoever started it has left".into())),
            begun = async { admitted?; self.begin(pending).await } => begun,
        };
        let mut refusal = None;
        match begun {
            Ok(sandbox) => {
                // If its caller has just left, it runs on unwatched.
                let _ = caller.send(Ok((self.shift.clone(), sandbox.clone())));
                self.supervise(&sandbox).await;
            }
            Err(error) => {
                post.end(ShiftStatus::Failed, Some(error.to_string()));
                refusal = Some((caller, error));
            }
        }
        if let Some(sandbox) = post.sandbox.get() {
            // It may have stopped or been destroyed already.
            let _ = sandbox.stop().await;
        }
        if is_admitted {
            let ending = post.ending.borrow().clone().unwrap_or_default();
            workforce.store_end(self.shift, ending, Some(post.output.text())).await;
        }
        workforce.shared.roster.remove(&post.key.shift_id);
        post.is_over.send_replace(true);
        if let Some((caller, error)) = refusal {
            let _ = caller.send(Err(error));
        }
    }

    async fn begin(&mut self, pending: PendingSandbox) -> Result<Sandbox> {
        let (sandbox, Workforce { engine, shared }) = (pending.start().await?, &self.workforce);
        // Its tier may have changed during the set-up.
        let _turn = shared.roster.turn.lock().await;
        let sandbox = self.post.sandbox.get_or_init(|| sandbox).clone();
        let id = self.profile.id.clone();
        let tier =
            self.workforce.transact(move |this, rows| this.profile(rows, &id)).await?.autonomy;
        if tier != self.profile.autonomy {
            sandbox.set_autonomy(tier).await?;
        }
        self.shift.session_id = Some(engine.session(sandbox.id()).await?.id);
        self.workforce.update(self.shift.clone()).await.map(|()| sandbox)
    }

    /// Returns once the shift has its ending.
    async fn supervise(&mut self, sandbox: &Sandbox) {
        let mut exit_code = None;
        let harness = async {
            let outcome = self.run_harness(sandbox, self.shift.task.as_deref()?).await;
            // One that was killed with its sandbox has not failed. This waits for a stop under way.
            let _ = sandbox.touch().await;
            sandbox.state().is_live().then_some(outcome)
        };
        let (status, reason) = tokio::select! {
            biased;
            () = self.post.told_to_end() => return,
            ending = self.watch(sandbox) => ending,
            Some(outcome) = harness => match outcome.inspect(|&code| exit_code = Some(code)) {
                Ok(0) => (ShiftStatus::Completed, None),
                Ok(code) => (ShiftStatus::Failed, Some(format!("its harness exited with {code}"))),
                Err(error) => (ShiftStatus::Failed, Some(error.to_string())),
            },
        };
        self.shift.exit_code = exit_code;
        self.post.end(status, reason);
    }

    async fn watch(&self, sandbox: &Sandbox) -> Ending {
        while sandbox.state().is_live() {
            let left = until(self.post.key.expires);
            if left.is_zero() {
                return (ShiftStatus::Expired, Some("its time ran out".into()));
            }
            sleep(left.min(ROUND)).await;
        }
        let info = sandbox.info();
        let why = info.reason.map(|reason| format!(": {reason}")).unwrap_or_default();
        (ShiftStatus::Ended, Some(format!("its sandbox is {}{why}", info.state)))
    }

    async fn run_harness(&self, sandbox: &Sandbox, task: &str) -> Result<i32> {
        let Profile { name, job_title, harness, .. } = &self.profile;
        let instructions = harness.instructions.as_deref().unwrap_or_default();
        let brief = format!("You are {name}, and your job is: {job_title}. {instructions}");
        let (command, input) = harness::launch(sandbox, harness, brief.trim_end(), task);
        let mut process = command.merge_stderr().spawn().await?;
        let (stdin, stdout) = (process.stdin.take(), process.stdout.take());
        // One that does not read its task says so by how it exits.
        let feed = async { stdin?.write_all(input.as_bytes()).await.ok() };
        tokio::join!(feed, self.post.output.fill(stdout));
        Ok(process.wait().await?.code())
    }
}
