//! One boot of a sandbox: its changes of state, and its one way to end.

use std::fs::File;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use caged_egress::{Egress, Policy};
use caged_protocol::Request;
use tokio::sync::watch;

use super::saving::History;
use super::terminal::Terminals;
use super::tools::OpenCalls;
use super::warden::Warden;
use super::{Ledger, SandboxState, StartTimes};
use crate::engine::Reservation;
use crate::error::{Error, Result};
use crate::guest::{Changes, Driver, Failure, Link, Reports, Watch};
use crate::machine::{Machine, VmMachine};
use crate::operator::Operator;
use crate::record::Log;
use crate::record::entry::{BUDGET_CUT, Entry, Fault};
use crate::util::{blocking, lock};
use crate::{Network, SessionStatus, Source, network};

/// How long a guest that hung up gets to finish dying, so that its console is complete.
const DYING_PATIENCE: Duration = Duration::from_secs(3);

/// How long a guest gets to report its last events.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(10);

/// How long it gets to write all of its memory's dirty pages to a disk that is kept.
const STOP_PATIENCE: Duration = Duration::from_secs(90);

/// How long a guest that has spent its budget gets to save its files. It has no way out meanwhile.
const BUDGET_PATIENCE: Duration = Duration::from_secs(5);

/// How long what a program sent just before its end gets to leave the guest.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(5);

/// What a guest holds on the host.
pub struct Resources {
    pub machine: Box<dyn Machine>,
    pub egress: Option<Egress>,
    pub operator: Operator,
    /// What it may reach beside its allowlist, while set-up runs.
    pub setup_hosts: Vec<String>,
    pub is_cut: bool,
    /// Whether it was saved for its next boot, whose parts no further save may touch.
    pub is_saved: bool,
    /// Whether it is paused because its record cannot be written.
    pub is_stalled: bool,
    /// `None` while its memory is on the disk.
    pub memory: Option<Reservation>,
    /// Keeps its image from being pruned.
    pub _image: File,
}

impl Resources {
    pub fn vm(&self) -> Result<&VmMachine> {
        let container = || Error::Unsupported("a container's memory cannot be saved".into());
        self.machine.as_vm().ok_or_else(container)
    }

    /// The best account of a failure, and the console's last lines.
    pub fn explain(&self, failure: &Failure) -> (String, String) {
        let hung_up = matches!(failure, Failure::HungUp);
        let found = self.machine.post_mortem(if hung_up { DYING_PATIENCE } else { Duration::ZERO });
        (found.cause.filter(|_| hung_up).unwrap_or_else(|| failure.to_string()), found.console)
    }
}

/// A change to what a guest may reach.
pub enum Reach {
    Network(Network),
    Setup(Vec<String>),
    /// Nothing, for the rest of this boot.
    Cut,
}

/// Why a guest goes to sleep.
pub enum Sleep {
    Asked,
    Idle(Duration),
    OverBudget(String),
    /// It slept when it was suspended, and so is given no time to run.
    Again {
        wakes_on_use: bool,
    },
}

/// How a run was asked to end.
#[derive(Clone)]
pub struct Ending {
    /// Stopped or destroyed.
    pub state: SandboxState,
    pub reason: Option<String>,
    /// Whether its processes are killed unasked, and a guest that dawdles is not waited for.
    pub at_once: bool,
    /// Whether it is paused and saved, and so must not run another instruction.
    pub is_saved: bool,
}

impl Ending {
    pub fn new(state: SandboxState, reason: Option<String>) -> Self {
        Self { state, reason, at_once: false, is_saved: false }
    }
}

/// A guest that is ready, and all that belongs to it.
pub struct Booted {
    pub resources: Resources,
    pub link: Arc<Link>,
    pub reports: Reports,
    pub log: Arc<Log>,
    pub warden: Arc<Warden>,
    pub changes: Arc<Changes>,
    pub watch: Watch,
    pub start_times: StartTimes,
}

pub struct Run {
    pub link: Arc<Link>,
    pub log: Arc<Log>,
    pub warden: Arc<Warden>,
    pub ledger: Arc<Ledger>,
    pub changes: Arc<Changes>,
    /// Held while changed files are read.
    pub capturing: tokio::sync::Mutex<()>,
    pub terminals: Terminals,
    pub calls: OpenCalls,
    pub start_times: StartTimes,
    pub history: tokio::sync::Mutex<History>,
    /// How many changes to files had been seen when they were packed for this sleep.
    pub packed_at: Mutex<Option<u64>>,
    /// Locked for each change of state, and empty after the end.
    resources: Mutex<Option<Resources>>,
    paused: watch::Sender<bool>,
    ending: watch::Sender<Option<Ending>>,
    /// Closes when the supervising task has finished.
    supervised: watch::Receiver<()>,
}

impl Run {
    /// Starts the task that handles the guest's reports until it ends.
    pub fn begin(booted: Booted, ledger: Arc<Ledger>) -> Arc<Self> {
        let Booted { resources, link, reports, log, warden, changes, watch, start_times } = booted;
        let driver = Driver::new(&link, &log, &changes, watch, resources.machine.oom_counter());
        let (supervising, supervised) = watch::channel(());
        let run = Arc::new(Self {
            link,
            log,
            warden,
            history: History::new(ledger.folder.guest_files()).into(),
            packed_at: Mutex::default(),
            ledger,
            changes,
            capturing: Default::default(),
            terminals: Terminals::default(),
            calls: OpenCalls::default(),
            start_times,
            resources: Mutex::new(Some(resources)),
            paused: watch::Sender::new(false),
            ending: watch::Sender::new(None),
            supervised,
        });
        let supervisor = Arc::clone(&run).supervise(driver, reports);
        tokio::spawn(async move {
            supervisor.await;
            drop(supervising);
        });
        run
    }

    async fn supervise(self: Arc<Self>, mut driver: Driver, mut reports: Reports) {
        let shutdown = async {
            let ending = self.told_to_end().await;
            if ending.is_saved {
                return Ok(());
            }
            let keep_disk = self.keeps_disk(&ending);
            let request = Request::Shutdown { keep_disk, ask_first: keep_disk && !ending.at_once };
            // A paused guest still holds events. If any step fails, the wait runs out.
            let run = Arc::clone(&self);
            if self.is_paused() {
                let _ = self.link.send(&request).await;
                let _ = blocking(move || run.wake_for_shutdown()).await;
            } else {
                run.settle_contents().await;
                let _ = self.link.send(&request).await;
            }
            std::future::pending().await
        };
        let give_up = async {
            let patience = match self.told_to_end().await {
                Ending { at_once: true, .. } => BUDGET_PATIENCE,
                ending if self.keeps_disk(&ending) => STOP_PATIENCE,
                _ => SHUTDOWN_PATIENCE,
            };
            tokio::time::sleep(patience).await;
            Err(Failure::Unresponsive(patience))
        };
        let trouble = driver.store_trouble();
        let outcome = tokio::select! {
            outcome = driver.run(&mut reports, self.paused.subscribe()) => outcome,
            failure = self.mind_record(trouble) => Err(failure),
            outcome = shutdown => outcome,
            outcome = give_up => outcome,
            never = self.keep_contents() => match never {},
        };
        let unasked = || Failure::Protocol("a stop that nobody asked for".into());
        let outcome = outcome.and_then(|()| self.is_ending().then_some(()).ok_or_else(unasked));
        if outcome.is_ok() {
            self.let_drain(Egress::is_uploading, UPLOAD_PATIENCE).await;
        }
        // `end` tries again to close the session, and has a caller to tell.
        let is_saved = self.ending.borrow().as_ref().is_some_and(|ending| ending.is_saved);
        let last_events = move || driver.finish(is_saved);
        let _ = blocking(move || self.finish(outcome.err().as_ref(), last_events)).await;
    }

    /// Waits, for at most `patience`, until its network is no longer `busy`.
    pub async fn let_drain(&self, busy: fn(&Egress) -> bool, patience: Duration) {
        let is_busy = || lock(&self.resources).as_ref()?.egress.as_ref().map(busy);
        let give_up = Instant::now() + patience;
        while is_busy() == Some(true) && Instant::now() < give_up {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    async fn told_to_end(&self) -> Ending {
        let mut ending = self.ending.subscribe();
        // The sender is ours, so it cannot close.
        let ending = ending.wait_for(Option::is_some).await.ok().and_then(|ending| ending.clone());
        ending.unwrap_or(Ending::new(SandboxState::Destroyed, None))
    }

    fn keeps_disk(&self, ending: &Ending) -> bool {
        let info = self.ledger.info.borrow();
        ending.state == SandboxState::Stopped
            || info.has_last_snapshot
            || info.reads_snapshot_of.is_some()
    }

    /// Returns once the guest is gone.
    pub async fn ended(&self) {
        // Nothing is ever sent: the wait ends when the supervising task drops its end.
        let _ = self.supervised.clone().changed().await;
    }

    /// Lets the agent run, to find the request that ends the workload.
    fn wake_for_shutdown(&self) -> Result<()> {
        self.log.reopen();
        lock(&self.resources).as_ref().map_or(Ok(()), |resources| resources.machine.resume())
    }

    pub fn is_paused(&self) -> bool {
        *self.paused.borrow()
    }

    /// Returns once it is paused.
    pub async fn paused(&self) {
        // The sender is ours, so it cannot close.
        let _ = self.paused.subscribe().wait_for(|paused| *paused).await;
    }

    pub fn is_ending(&self) -> bool {
        self.ending.borrow().is_some()
    }

    pub async fn sleep(self: Arc<Self>, why: Sleep) -> Result<()> {
        let (reason, patience) = match &why {
            Sleep::Asked => (None, Duration::MAX),
            Sleep::Again { .. } => (None, Duration::ZERO),
            Sleep::Idle(time) => {
                (Some(format!("it was idle for {} s", time.as_secs())), Duration::MAX)
            }
            Sleep::OverBudget(reason) => (Some(reason.clone()), BUDGET_PATIENCE),
        };
        let save = async {
            self.settle_contents().await;
            self.sync_disk().await;
        };
        if !patience.is_zero() {
            let _ = tokio::time::timeout(patience, save).await;
        }
        self.change(move |run, resources| {
            if !resources.is_stalled {
                resources.machine.pause()?;
            }
            run.link.flush_screens();
            run.log.suspend(reason.clone()).inspect_err(|_| {
                if !resources.is_stalled {
                    let _ = resources.machine.resume();
                }
            })?;
            resources.is_stalled = false;
            run.paused.send_replace(true);
            run.ledger.update(|info| {
                info.enter(SandboxState::Paused, reason);
                info.wakes_on_use =
                    matches!(why, Sleep::Idle(_) | Sleep::Again { wakes_on_use: true });
                info.is_over_budget = matches!(why, Sleep::OverBudget(_));
            })
        })
        .await
    }

    /// `memory` is for one that was paged out.
    pub async fn wake(self: &Arc<Self>, memory: Option<Reservation>) -> Result<()> {
        self.change(|run, resources| {
            lock(&run.packed_at).take();
            // First, so that nothing runs unrecorded.
            run.log.reopen();
            run.log.store_blocking()?;
            run.resume(resources)?;
            resources.memory = resources.memory.take().or(memory);
            run.ledger.update(|info| info.enter(SandboxState::Running, None))
        })
        .await
    }

    pub(super) fn resume(&self, resources: &mut Resources) -> Result<()> {
        resources.machine.resume()?;
        resources.is_stalled = false;
        self.log.start_clock();
        self.paused.send_replace(false);
        self.link.touch();
        Ok(())
    }

    /// Has the sandbox count, and be charged, as running: unless the guest has ended meanwhile.
    pub async fn open_for_use(self: &Arc<Self>) -> Result<()> {
        self.change(move |run, _| {
            run.log.start_clock();
            run.ledger.update(|info| info.enter(SandboxState::Running, None))
        })
        .await
    }

    /// Gives the sandbox a new network, or set-up other hosts to reach beside an allowlist.
    pub async fn set_reach(self: &Arc<Self>, change: Reach) -> Result<()> {
        self.change(move |run, resources| {
            let mut network = run.ledger.info.borrow().network.clone();
            let is_cut = matches!(change, Reach::Cut);
            let reason = match change {
                Reach::Cut => Some(BUDGET_CUT),
                Reach::Network(new) => {
                    network = new;
                    None
                }
                Reach::Setup(hosts) => {
                    resources.setup_hosts = hosts;
                    Some(if resources.setup_hosts.is_empty() {
                        "set-up is over"
                    } else {
                        "for set-up"
                    })
                }
            };
            resources.is_cut |= is_cut;
            let policy = network.policy_with(&resources.setup_hosts)?;
            let policy =
                resources.operator.confine(if resources.is_cut { Policy::None } else { policy })?;
            if resources.egress.is_none() && policy != Policy::None {
                let why = "this container was made without a network; `caged doctor` says why";
                return Err(Error::Unsupported(why.into()));
            }
            // First, so that the record has the change ahead of the flows that it cuts.
            let (state, mode) = (SandboxState::Running, network::describe(&policy));
            run.log.push(Source::Host, &Entry::Policy { state, mode, reason });
            resources.egress.as_ref().inspect(|egress| egress.set_policy(policy));
            run.ledger.update(|info| info.network = network).and(run.log.store_blocking())
        })
        .await
    }

    /// Notes that its machine has been paused, or resumed, outside of a sleep.
    pub fn set_paused(&self, paused: bool) {
        self.paused.send_replace(paused);
    }

    /// Does blocking work on its machine, which nothing else changes meanwhile.
    pub async fn change<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&Self, &mut Resources) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let run = Arc::clone(self);
        blocking(move || {
            change(&run, lock(&run.resources).as_mut().ok_or_else(|| run.link.gone())?)
        })
        .await
    }

    pub async fn end(self: Arc<Self>, ending: Ending) -> Result<()> {
        self.ending.send_replace(Some(ending));
        self.ended().await;
        blocking(move || self.finish(None, || {})).await
    }

    /// Ends it now, without the guest's last events.
    pub fn abandon(&self, ending: &Ending) -> Result<()> {
        self.ending.send_replace(Some(ending.clone()));
        self.finish(None, || {
            let message = "the sandbox was dropped while it ran; its last events may be missing";
            self.log.push_fault(Source::Host, Fault::RecordingLoss, message.into());
        })
    }

    /// Stops the machine and closes the session. A second call only repeats the latter.
    /// `last_events` runs once nothing else can add any.
    fn finish(&self, failure: Option<&Failure>, last_events: impl FnOnce()) -> Result<()> {
        let mut slot = lock(&self.resources);
        let Some(resources) = slot.take() else { return self.log.close(SessionStatus::Completed) };
        let explained = failure.map(|failure| (failure, resources.explain(failure)));
        let asked = self.ending.borrow().clone();
        let persistent = self.ledger.info.borrow().persistent;
        let unasked = if persistent { SandboxState::Stopped } else { SandboxState::Destroyed };
        let ending = asked.unwrap_or(Ending::new(unasked, None));
        resources.machine.stop(self.keeps_disk(&ending));
        let Ending { mut state, mut reason, at_once, .. } = ending;
        if state == SandboxState::Stopped && failure.is_some() {
            state = SandboxState::Error;
        }

        self.log.reopen();
        let Resources { machine, egress, .. } = resources;
        // Each open flow adds its event as it is cut.
        drop(egress);
        self.calls.record_as_cancelled(&self.log);
        if let Some((failure, (cause, console))) = explained {
            let full = matches!(failure, Failure::RecordFull(_));
            let code = if full { Fault::RecordFull } else { Fault::GuestFailed };
            let message = format!("the sandbox has ended: {cause}");
            self.log.push(Source::Host, &Entry::Error { code, message, console: Some(console) });
            reason = reason.filter(|_| at_once).or(Some(cause));
        }
        // Its last call may have reached a level that nobody has looked at.
        let _ = self.warden.purse.review();
        last_events();
        drop(machine);
        self.log.push(Source::Host, &Entry::state(state, reason.clone()));
        let status =
            if failure.is_some() { SessionStatus::Failed } else { SessionStatus::Completed };
        let closed = self.log.close(status);
        let settled = self.ledger.settle(state, reason.clone());
        // Only now, so that whoever is woken finds the reason in the record.
        self.link.end(&reason.unwrap_or_else(|| format!("it was {state}")));
        closed.and(settled)
    }
}
