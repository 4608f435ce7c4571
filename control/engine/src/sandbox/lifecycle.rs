//! A running sandbox's changes of state, and its one way to end.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use caged_egress::{Egress, Policy};
use caged_protocol::Request;
use tokio::sync::watch;

use crate::error::{Error, Result};
use crate::guest::{Driver, Failure, Link, Reports, Watch};
use crate::home::SandboxFolder;
use crate::machine::Machine;
use crate::record::Log;
use crate::record::entry::{Entry, Fault, State};
use crate::util::{blocking, lock};
use crate::{Receipt, SessionStatus, Source, network};

/// How long a guest that hung up gets to finish dying, so that its console is complete.
const DYING_PATIENCE: Duration = Duration::from_secs(3);

/// How long a guest gets to report its last events.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(10);

/// How long what a program sent just before its end gets to leave the guest.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(5);

/// What a sandbox holds on the host. The machine must go before the folder that it uses.
pub struct Resources {
    pub machine: Box<dyn Machine>,
    pub egress: Option<Egress>,
    pub folder: SandboxFolder,
}

impl Resources {
    /// The best account of a failure, and the console's last lines.
    pub fn explain(&self, failure: &Failure) -> (String, String) {
        let hung_up = matches!(failure, Failure::HungUp);
        let found = self.machine.post_mortem(if hung_up { DYING_PATIENCE } else { Duration::ZERO });
        (found.cause.filter(|_| hung_up).unwrap_or_else(|| failure.to_string()), found.console)
    }
}

pub struct Lifecycle {
    pub link: Arc<Link>,
    pub log: Arc<Log>,
    /// Locked for each change of state, and empty after the end.
    resources: Mutex<Option<Resources>>,
    paused: watch::Sender<bool>,
    destroying: watch::Sender<bool>,
    /// Closes when the supervising task has finished.
    supervised: watch::Receiver<()>,
}

impl Lifecycle {
    /// Starts the task that handles the guest's reports until it ends.
    pub fn begin(
        resources: Resources,
        link: Arc<Link>,
        reports: Reports,
        log: Arc<Log>,
        watch: Watch,
    ) -> Arc<Self> {
        let driver = Driver::new(Arc::clone(&link), Arc::clone(&log), watch);
        let (supervising, supervised) = watch::channel(());
        let life = Arc::new(Self {
            link,
            log,
            resources: Mutex::new(Some(resources)),
            paused: watch::Sender::new(false),
            destroying: watch::Sender::new(false),
            supervised,
        });
        let supervisor = Arc::clone(&life).supervise(driver, reports);
        tokio::spawn(async move {
            supervisor.await;
            drop(supervising);
        });
        life
    }

    async fn supervise(self: Arc<Self>, mut driver: Driver, mut reports: Reports) {
        let shutdown = async {
            self.told_to_destroy().await;
            // A paused guest still holds events. If either step fails, the wait runs out.
            let _ = self.link.send(&Request::Shutdown).await;
            let life = Arc::clone(&self);
            let _ = blocking(move || life.wake_for_shutdown()).await;
            std::future::pending().await
        };
        let give_up = async {
            self.told_to_destroy().await;
            tokio::time::sleep(SHUTDOWN_PATIENCE).await;
            Err(Failure::Unresponsive(SHUTDOWN_PATIENCE))
        };
        let outcome = tokio::select! {
            outcome = driver.run(&mut reports, self.paused.subscribe()) => outcome,
            outcome = shutdown => outcome,
            outcome = give_up => outcome,
        };
        let unasked = || Failure::Protocol("a stop that nobody asked for".into());
        let outcome =
            outcome.and_then(|()| self.destroying.borrow().then_some(()).ok_or_else(unasked));
        let uploading = || {
            lock(&self.resources)
                .as_ref()
                .and_then(|held| held.egress.as_ref())
                .is_some_and(Egress::is_uploading)
        };
        let give_up = Instant::now() + UPLOAD_PATIENCE;
        while outcome.is_ok() && uploading() && Instant::now() < give_up {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        // `destroy` tries again whatever failed here, and has a caller to tell.
        let _ =
            blocking(move || self.end(outcome.err().as_ref(), || driver.end_unfinished())).await;
    }

    async fn told_to_destroy(&self) {
        // The sender is ours, so it cannot close.
        let _ = self.destroying.subscribe().wait_for(|&destroying| destroying).await;
    }

    /// Lets the agent run, to find the request that kills the workload.
    fn wake_for_shutdown(&self) -> Result<()> {
        let resources = lock(&self.resources);
        let paused = resources.as_ref().filter(|_| *self.paused.borrow());
        paused.map_or(Ok(()), |resources| resources.machine.resume())
    }

    pub fn check_running(&self) -> Result<()> {
        self.link.check_alive()?;
        if *self.paused.borrow() { Err(Error::Paused) } else { Ok(()) }
    }

    pub async fn set_paused(self: &Arc<Self>, paused: bool) -> Result<()> {
        let life = Arc::clone(self);
        blocking(move || {
            let resources = lock(&life.resources);
            life.link.check_alive()?;
            if *life.destroying.borrow() {
                return Err(Error::Ended("it is being destroyed".into()));
            }
            let machine = &resources.as_ref().ok_or_else(|| life.link.gone())?.machine;
            if *life.paused.borrow() == paused {
                return Ok(());
            }
            if paused {
                machine.pause()?
            } else {
                machine.resume()?
            }
            life.paused.send_replace(paused);
            let state = if paused { State::Paused } else { State::Running };
            life.log.push(Source::Host, &Entry::Lifecycle { state, settings: None });
            life.log.store_blocking().map(drop)
        })
        .await
    }

    pub async fn set_policy(self: &Arc<Self>, policy: Policy) -> Result<()> {
        let life = Arc::clone(self);
        blocking(move || {
            let resources = lock(&life.resources);
            life.link.check_alive()?;
            let egress = resources.as_ref().and_then(|resources| resources.egress.as_ref());
            if egress.is_none() && policy != Policy::None {
                let why = "this container was made without a network; `caged doctor` says why";
                return Err(Error::Unsupported(why.into()));
            }
            // First, so that the record has the change ahead of the flows that it cuts.
            let state = if *life.paused.borrow() { State::Paused } else { State::Running };
            life.log.push(Source::Host, &Entry::Policy { state, mode: network::describe(&policy) });
            egress.inspect(|egress| egress.set_policy(policy));
            life.log.store_blocking().map(drop)
        })
        .await
    }

    pub async fn destroy(self: &Arc<Self>) -> Result<Receipt> {
        self.destroying.send_replace(true);
        // Nothing is ever sent: the wait ends when the task drops its end.
        let _ = self.supervised.clone().changed().await;
        let life = Arc::clone(self);
        blocking(move || life.end(None, || {})).await
    }

    /// Ends the sandbox now, without the guest's last events.
    pub fn abandon(&self) {
        if lock(&self.resources).is_some() {
            let lost = || {
                let message =
                    "the sandbox was dropped, not destroyed; its last events may be missing";
                let (code, message) = (Fault::RecordingLoss, message.to_owned());
                self.log.push(Source::Host, &Entry::Error { code, message, console: None });
            };
            // There is nobody to tell, and recovery finishes what fails here.
            let _ = self.end(None, lost);
        }
    }

    /// Stops the machine, closes the session and removes the disk. A second call only repeats what
    /// failed in the first. `last_events` runs once nothing else can add any.
    fn end(&self, failure: Option<&Failure>, last_events: impl FnOnce()) -> Result<Receipt> {
        let mut slot = lock(&self.resources);
        let Some(resources) = slot.as_mut() else {
            return self.log.close(SessionStatus::Completed);
        };
        let explained = failure.map(|failure| (failure, resources.explain(failure)));
        resources.machine.stop();
        // Each open flow adds its event as it is cut.
        resources.egress = None;
        if let Some((failure, (reason, console))) = &explained {
            let full = matches!(failure, Failure::RecordFull(_));
            let code = if full { Fault::RecordFull } else { Fault::GuestFailed };
            let message = format!("the sandbox has ended: {reason}");
            self.log.push(
                Source::Host,
                &Entry::Error { code, message, console: Some(console.clone()) },
            );
        }
        last_events();
        self.log.push(Source::Host, &Entry::Lifecycle { state: State::Destroyed, settings: None });
        let status =
            if failure.is_some() { SessionStatus::Failed } else { SessionStatus::Completed };
        let receipt = self.log.close(status);
        // Only now, so that whoever is woken finds the reason in the record.
        self.link.end(explained.as_ref().map_or("it was destroyed", |(_, (reason, _))| reason));
        resources.folder.remove()?;
        *slot = None;
        receipt
    }
}
