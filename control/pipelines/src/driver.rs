//! Gives each attempt a task, keeps the runs' time, and takes over from a driver that died.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use caged::{Engine, Isolation, PendingSandbox, SandboxBuilder};
use caged_api::{AttemptStatus, Run, StageStatus};
use caged_common::clock::{now_millis, until};
use caged_common::{Result, lock, lock_file};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Pipelines;
use crate::run::{Schedule, Turns, Verdict, load};
use crate::stages::{self, Job};

/// The longest that the clock goes unread. A timer stands still while the host is suspended.
const ROUND: Duration = Duration::from_secs(60);
const SWEEP: Duration = Duration::from_hours(1);

/// Whoever runs the attempts, and what they add to the engine's rules.
pub trait Host: Send + Sync + 'static {
    /// Declares an attempt's sandbox. On [`caged::Error::Capacity`] the stage waits, and asks again.
    fn declare(
        &self,
        member: &Engine,
        sandbox: SandboxBuilder,
    ) -> impl Future<Output = Result<PendingSandbox>> + Send;

    /// Refuses to reach another agent for this member.
    fn admit(&self, _member: &Engine) -> Result<()> {
        Ok(())
    }

    /// Is told that a stage has begun to wait for a person.
    fn announce(&self, _run: &Run, _stage: &str) {}
}

/// Runs every sandbox in this isolation, with no further rules.
impl Host for Isolation {
    async fn declare(&self, _: &Engine, sandbox: SandboxBuilder) -> Result<PendingSandbox> {
        sandbox.isolation(*self).declare().await
    }
}

/// A run, as it was last stored.
pub type Changes = watch::Receiver<Arc<Schedule>>;

enum Order {
    Attempt(Changes, usize),
    Announce(Arc<Schedule>, usize),
}

/// How a stored step reaches the driver, the attempts and those who wait.
pub struct Signals {
    orders: mpsc::UnboundedSender<Order>,
    inbox: tokio::sync::Mutex<mpsc::UnboundedReceiver<Order>>,
    watched: Mutex<HashMap<String, watch::Sender<Arc<Schedule>>>>,
    new_deadline: Notify,
    /// A sandbox has gone, so one that waits may fit.
    pub room: Notify,
    is_busy: AtomicBool,
}

impl Signals {
    pub fn new() -> Self {
        let (orders, inbox) = mpsc::unbounded_channel();
        let (watched, new_deadline, room, is_busy) = Default::default();
        Self { orders, inbox: inbox.into(), watched, new_deadline, room, is_busy }
    }

    /// Call it within a transaction or just after one, so that no step is missed.
    pub fn watch(&self, run: &Arc<Schedule>) -> Changes {
        let mut watched = lock(&self.watched);
        watched.retain(|_, sender| !sender.is_closed());
        let new = || watch::Sender::new(Arc::clone(run));
        watched.entry(run.origin.id.clone()).or_insert_with(new).subscribe()
    }

    pub fn announce(&self, run: &Arc<Schedule>, turns: &Turns) {
        lock(&self.watched).get(&run.origin.id).map(|it| it.send_replace(Arc::clone(run)));
        let attempts = turns.attempts.iter().map(|&index| Order::Attempt(self.watch(run), index));
        let approvals =
            turns.approvals.iter().map(|&index| Order::Announce(Arc::clone(run), index));
        // The receiver is ours too, so it cannot close.
        attempts.chain(approvals).for_each(|order| drop(self.orders.send(order)));
        if run.progress.due().is_some() {
            self.new_deadline.notify_one();
        }
    }
}

impl Pipelines {
    /// Runs the stages of every account until `stop` returns, and gives what that gave.
    ///
    /// It first goes on with the runs that an earlier driver left. At its end, each attempt under
    /// way is recorded as interrupted and its sandbox is destroyed. Only one runs for a state
    /// folder, in the process that starts the runs.
    pub async fn drive<T>(&self, host: impl Host, stop: impl Future<Output = T>) -> Result<T> {
        let _lock = lock_file(&self.engine.home().join("pipelines.lock"), "drives the pipelines")?;
        let (signals, host) = (&self.shared.signals, Arc::new(host));
        let mut inbox = signals.inbox.lock().await;
        signals.is_busy.store(true, Ordering::Relaxed);
        self.take_over().await?;

        let (stopping, mut attempts) = (watch::Sender::new(false), JoinSet::new());
        let has_deadline = watch::Sender::new(true);
        let mut deadlines = has_deadline.subscribe();
        let mut rest = pin!(async {
            tokio::select! {
                result = stop => result,
                never = self.keep_time(&has_deadline) => match never {},
            }
        });
        let result = loop {
            let is_busy = !attempts.is_empty() || *deadlines.borrow_and_update();
            signals.is_busy.store(is_busy, Ordering::Relaxed);
            tokio::select! {
                result = &mut rest => break result,
                Some(order) = inbox.recv() => match order {
                    Order::Attempt(changes, index) => {
                        let job = Job::new(self, changes, index, stopping.subscribe());
                        attempts.spawn(job.run(Arc::clone(&host)));
                    }
                    Order::Announce(run, index) => {
                        attempts.spawn(self.clone().announce(run, index, Arc::clone(&host)));
                    }
                },
                Some(ended) = attempts.join_next() => {
                    ended.unwrap_or_else(|error| tracing::error!(%error, "an attempt has died"));
                }
                _ = deadlines.changed() => {}
            }
        };
        stopping.send_replace(true);
        while attempts.join_next().await.is_some() {}
        signals.is_busy.store(false, Ordering::Relaxed);
        Ok(result)
    }

    /// Whether the driver has an attempt under way, or a deadline within a minute.
    pub fn is_busy(&self) -> bool {
        self.shared.signals.is_busy.load(Ordering::Relaxed)
    }

    async fn announce(self, run: Arc<Schedule>, index: usize, host: Arc<impl Host>) {
        let note = self.step(&run.origin.id, move |_, run| {
            let stage = &mut run.progress.stages[index];
            Ok(!std::mem::replace(&mut stage.is_announced, true)
                && stage.status == StageStatus::Waiting)
        });
        if note.await.unwrap_or(true) {
            host.announce(&run.view(), &run.plan.steps[index].name);
        }
    }

    async fn take_over(&self) -> Result<()> {
        self.sweep_loose_artifacts();
        let sql = "SELECT id FROM runs WHERE ended ISNULL ORDER BY rowid";
        for id in self.transact(|_, rows| rows.column::<String>(sql, [])).await? {
            // One that cannot be read must not hold up the others.
            if let Err(error) = self.take_over_run(&id).await {
                tracing::error!(run = id, %error, "cannot go on with a run");
            }
        }
        Ok(())
    }

    async fn take_over_run(&self, id: &str) -> Result<()> {
        let id = id.to_owned();
        let mut left = self.transact(move |_, rows| load(rows, &id)).await?;
        let engine = self.engine.as_member(&left.origin.account, &left.origin.member);
        let (mut ended, mut turns) = (Vec::new(), Turns::default());
        for index in 0..left.plan.steps.len() {
            let stage = &left.progress.stages[index];
            if stage.status == StageStatus::Waiting && !stage.is_announced {
                turns.approvals.push(index);
            }
            match left.attempt(index) {
                Some(it) if it.task.is_some() && it.verdict.status == AttemptStatus::Running => {
                    turns.attempts.push(index);
                }
                Some(it) => {
                    ended.push((index, stages::clear(&engine, it.sandbox_id.as_deref()).await))
                }
                None => {}
            }
        }
        self.transact(move |this, rows| {
            let ((), run) = this.change(rows, &left.origin.id, |run| {
                for stage in &mut run.progress.stages {
                    if stage.status == StageStatus::Queued && stage.due.is_none() {
                        (stage.status, stage.grant) = (StageStatus::Pending, None);
                    }
                }
                for (index, figures) in ended {
                    let cut =
                        run.attempt(index).filter(|it| it.verdict.status == AttemptStatus::Running);
                    cut.into_iter().for_each(|attempt| attempt.verdict = Verdict::interrupted());
                    run.finish(index, figures);
                }
                Ok(())
            })?;
            let shared = Arc::clone(&this.shared);
            rows.afterwards(move || shared.signals.announce(&run, &turns));
            Ok(())
        })
        .await
    }

    async fn keep_time(&self, has_deadline: &watch::Sender<bool>) -> std::convert::Infallible {
        let mut sweeps = tokio::time::interval(SWEEP);
        loop {
            let wait = self.meet_deadlines().await.unwrap_or_else(|error| {
                tracing::error!(%error, "cannot keep the runs' time");
                Duration::from_secs(1)
            });
            has_deadline.send_replace(wait < ROUND);
            tokio::select! {
                () = sleep(wait.min(ROUND)) => {}
                () = self.shared.signals.new_deadline.notified() => {}
                _ = sweeps.tick() => {
                    if let Err(error) = self.transact(Self::sweep_artifacts).await {
                        tracing::error!(%error, "cannot delete old artifacts");
                    }
                }
            }
        }
    }

    /// Returns how long it is until the next.
    async fn meet_deadlines(&self) -> Result<Duration> {
        let sql = "SELECT id FROM runs WHERE due <= ?";
        let mut outcome = Ok(());
        for id in self.transact(|_, rows| rows.column::<String>(sql, [now_millis()])).await? {
            // One that fails must not hold up the others.
            outcome = outcome.and(self.step(&id, |_, _| Ok(())).await);
        }
        outcome?;
        let sql = "SELECT due FROM runs WHERE due NOTNULL ORDER BY due LIMIT 1";
        Ok(self.transact(|_, rows| rows.column(sql, [])).await?.pop().map_or(ROUND, until))
    }
}
