//! Handles a running guest's reports, and notices when there are none.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use caged_protocol::{
    HEARTBEAT_INTERVAL, JobId, LaunchError, Observation, Report, Resource, Status,
};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use super::jobs::{Exit, Wakeup};
use super::observer::{self, Observer};
use super::{Changes, Link, Reports};
use crate::machine::OomCounter;
use crate::record::Log;
use crate::record::entry::{End, Fault};
use crate::util::lock;
use crate::{Error, Source};

/// The most of an agent's last words that are repeated.
const MAX_REASON_CHARS: usize = 500;

/// Each store signs a receipt and commits, which would cost more than the work that it records.
const STORE_INTERVAL: Duration = Duration::from_millis(25);

/// How long after a store that failed the next is tried.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Why a guest is given up on.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("its agent hung up")]
    HungUp,
    #[error("its agent failed: {0}")]
    Agent(String),
    #[error("its agent broke the protocol with {0}")]
    Protocol(String),
    #[error("its agent did not answer within {0:?}")]
    Unresponsive(Duration),
    #[error("a command still ran {0} s after it was to be killed")]
    Undying(u64),
    #[error("its events passed the limit of {0} MiB")]
    RecordFull(u32),
    #[error(transparent)]
    Record(Error),
}

impl Failure {
    /// The guest's words end up in error messages, which callers print.
    pub(super) fn agent(reason: &str) -> Self {
        let printable = reason.chars().map(|char| if char.is_control() { ' ' } else { char });
        Self::Agent(printable.take(MAX_REASON_CHARS).collect())
    }
}

/// What a guest is held to.
#[derive(Clone, Copy, Debug)]
pub struct Watch {
    /// How long its agent may be silent before that is an event.
    pub silence: Duration,
    /// How much its events may take.
    pub record_mib: u32,
    pub memory_mib: u32,
    /// `None` if it shares the host's.
    pub disk_gib: Option<u32>,
    /// Whether it was restored, and so begins by naming the programs that already run.
    pub is_restored: bool,
}

pub struct Driver {
    link: Arc<Link>,
    log: Arc<Log>,
    observer: Observer,
    watch: Watch,
    wakeups: Vec<Wakeup>,
    /// Whether all that has just arrived is observations, which nobody waits for.
    may_gather: bool,
    /// Why the latest store failed.
    store_trouble: watch::Sender<Option<String>>,
    count_oom_kills: OomCounter,
    oom_kills: u64,
}

impl Driver {
    pub fn new(
        link: &Arc<Link>,
        log: &Arc<Log>,
        changes: &Arc<Changes>,
        watch: Watch,
        count_oom_kills: OomCounter,
    ) -> Self {
        let observer = Observer::new(Arc::clone(log), Arc::clone(changes), watch);
        let (link, log) = (Arc::clone(link), Arc::clone(log));
        Self {
            link,
            log,
            observer,
            watch,
            wakeups: Vec::new(),
            may_gather: false,
            store_trouble: watch::Sender::new(None),
            count_oom_kills,
            oom_kills: 0,
        }
    }

    /// Changes at each store that fails, and at the first that succeeds after that. The guest must
    /// not run in between.
    pub fn store_trouble(&self) -> watch::Receiver<Option<String>> {
        self.store_trouble.subscribe()
    }

    /// Runs until the agent says that everything has stopped. It is safe to cancel.
    pub async fn run(
        &mut self,
        reports: &mut Reports,
        paused: watch::Receiver<bool>,
    ) -> Result<(), Failure> {
        // Counting ticks, and not reading a clock, forgives the time when this host was asleep.
        let mut ticks = interval(HEARTBEAT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let patience = self.watch.silence.as_secs().max(2);
        let mut silent_ticks = 0;
        let (mut next_store, mut is_store_due) = (Instant::now(), false);
        loop {
            self.may_gather = false;
            let stopped = tokio::select! {
                report = reports.next() => {
                    // The agent has one thread, so any word from it is a heartbeat.
                    silent_ticks = 0;
                    self.handle_batch(report?, reports)?
                }
                () = self.log.unattended() => false,
                () = sleep_until(next_store), if is_store_due => false,
                _ = ticks.tick() => {
                    self.link.flush_screens();
                    self.check_memory();
                    let is_paused = *paused.borrow() || self.link.is_held();
                    silent_ticks = if is_paused { 0 } else { silent_ticks + 1 };
                    if silent_ticks == patience.saturating_add(1) {
                        self.record_silence(patience);
                    }
                    // The workload can freeze the agent, and must not outlive its timeout that way.
                    if !is_paused && lock(&self.link.jobs).tick() > patience {
                        return Err(Failure::Undying(patience));
                    }
                    false
                }
            };
            let may_wait = self.may_gather || self.store_trouble.borrow().is_some() && !stopped;
            is_store_due = may_wait && Instant::now() < next_store;
            if !is_store_due {
                // While this waits, so does the guest: little queues up on the host.
                let interval = self.store().await;
                next_store = Instant::now() + interval;
            }
            if self.log.bytes() > u64::from(self.watch.record_mib) << 20 {
                return Err(Failure::RecordFull(self.watch.record_mib));
            }
            if stopped {
                return Ok(());
            }
        }
    }

    /// Tells nobody of an event that is not stored. Returns how soon to store again.
    async fn store(&mut self) -> Duration {
        if let Err(error) = self.log.store().await {
            self.store_trouble.send_replace(Some(error.to_string()));
            return RETRY_INTERVAL;
        }
        self.store_trouble.send_if_modified(|trouble| trouble.take().is_some());
        self.wakeups.drain(..).for_each(Wakeup::deliver);
        STORE_INTERVAL
    }

    /// Records what is left. Unless the guest `is_saved`, each command whose end was not reported ends
    /// with no status.
    pub fn finish(&mut self, is_saved: bool) {
        self.link.flush_screens();
        self.check_memory();
        if is_saved {
            return;
        }
        let mut starts = lock(&self.link.jobs).unfinished();
        starts.extend(self.observer.unfinished());
        starts.sort_unstable_by_key(|start| std::cmp::Reverse(start.place));
        for start in starts {
            self.log.push_end(Source::Host, start, End::default());
        }
    }

    /// Handles all that has arrived, so that it is stored in one transaction.
    fn handle_batch(&mut self, first: Report, reports: &mut Reports) -> Result<bool, Failure> {
        let mut next = Some(first);
        self.may_gather = true;
        while let Some(report) = next {
            self.may_gather &= matches!(report, Report::Observed(_));
            if report == Report::Stopped {
                return Ok(true);
            }
            self.handle(report)?;
            next = reports.pop()?;
        }
        Ok(false)
    }

    fn handle(&mut self, report: Report) -> Result<(), Failure> {
        let jobs = &self.link.jobs;
        match report {
            Report::Heartbeat => {}
            Report::Knock => self.link.knocks.notify_one(),
            Report::Frozen => self.link.confirm_frozen(),
            Report::Output { job, stream, data } => lock(jobs).output(job, stream, data)?,
            Report::Closed { job, stream } => lock(jobs).closed(job, stream),
            Report::Credit { job, bytes } => lock(jobs).credit(job, bytes)?,
            Report::Launched { job, error } => self.launched(job, error)?,
            Report::Exited { job, status, timed_out } => {
                let start = lock(jobs).command(job);
                self.wakeups.push(lock(jobs).exited(job, Exit { status, timed_out })?);
                if status != Status::Code(0) {
                    self.check_memory();
                }
                if let Some(start) = start {
                    self.log.push_end(
                        Source::Guest,
                        start,
                        End { timed_out, ..observer::end(status) },
                    );
                }
            }
            Report::Observed(observation) => {
                let request = match observation {
                    Observation::Started { job: Some(job), .. } => lock(jobs).command(job),
                    _ => None,
                };
                self.observer.observe(observation, request)?;
            }
            Report::Ready if self.observer.finish_introductions() => {}
            Report::Hello { .. }
            | Report::Mounted
            | Report::Ready
            | Report::Failed { .. }
            | Report::Stopped => return Err(Failure::Protocol("a second start".into())),
        }
        Ok(())
    }

    fn launched(&mut self, job: JobId, error: Option<LaunchError>) -> Result<(), Failure> {
        let start = lock(&self.link.jobs).command(job);
        self.wakeups.push(lock(&self.link.jobs).launched(job, error)?);
        if let Some((start, error)) = start.zip(error) {
            let exit_code = if error == LaunchError::Program(libc::ENOENT) { 127 } else { 126 };
            let error = Some(io::Error::from_raw_os_error(error.errno()).to_string());
            let end = End { exit_code: Some(exit_code), error, ..End::default() };
            self.log.push_end(Source::Guest, start, end);
        }
        Ok(())
    }

    fn record_silence(&self, seconds: u64) {
        let message =
            format!("no heartbeat from the agent for {seconds} s; events may be late or lost");
        self.log.push_fault(Source::Host, Fault::AgentSilent, message);
    }

    fn check_memory(&mut self) {
        let count = (self.count_oom_kills)();
        if std::mem::replace(&mut self.oom_kills, count) < count {
            self.observer.exhausted(Source::Host, Resource::Memory);
        }
    }
}
