//! Answers the proxy for one boot of a sandbox: with its secrets, and with leave to spend.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use caged_egress::{Admission, Secret, Ticket};
use caged_meter::Call;
use caged_notation::Money;
use tokio::runtime::Handle;

use super::saving::Turns;
use crate::cost::{Purse, Reservation};
use crate::record::{Finished, Log};
use crate::util::lock;

pub struct Warden {
    pub purse: Arc<Purse>,
    pub keep_prompts: bool,
    pub turns: Turns,
    log: Arc<Log>,
    secrets: Mutex<Arc<[Secret]>>,
    /// The engine's, since the network's own must not wait for the record.
    runtime: Handle,
}

struct Leave {
    warden: Arc<Warden>,
    reservation: Reservation,
    host: String,
    since: Instant,
}

impl Warden {
    pub fn new(purse: Arc<Purse>, log: &Arc<Log>, keep_prompts: bool) -> Arc<Self> {
        let (log, runtime) = (Arc::clone(log), Handle::current());
        let (turns, secrets) = Default::default();
        Arc::new(Self { purse, keep_prompts, turns, log, secrets, runtime })
    }

    /// Replaces its secrets. `read` runs under the lock, so that an older list never wins.
    pub fn load_secrets<E>(&self, read: impl FnOnce() -> Result<Vec<Secret>, E>) -> Result<(), E> {
        let mut current = lock(&self.secrets);
        *current = Arc::default();
        *current = read()?.into();
        current.iter().for_each(|secret| self.log.hide(&secret.value));
        self.log.with_judge(|judge| judge.know_hosts_of(&current));
        Ok(())
    }
}

impl caged_egress::Warden for Warden {
    fn secrets(&self) -> Arc<[Secret]> {
        Arc::clone(&lock(&self.secrets))
    }

    fn has_limit(&self) -> bool {
        self.purse.has_limit()
    }

    fn admit(self: Arc<Self>, host: String, worst: Money) -> Admission {
        Box::pin(async move {
            let reservation = self.purse.reserve(worst).await?;
            self.turns.checkpoint(&self.runtime).await;
            Ok(Box::new(Leave { warden: self, reservation, host, since: Instant::now() }) as _)
        })
    }
}

impl Ticket for Leave {
    fn settle(self: Box<Self>, call: Call, latency: Option<Duration>) {
        let Self { warden, reservation, host, since } = *self;
        let (duration, keep_prompt) = (since.elapsed(), warden.keep_prompts);
        warden.log.push_call(Finished { call, host, latency, duration, keep_prompt });
        // The account's other sandboxes see the charge only once it is stored. If that fails, so
        // does the guest's own next store, which pauses it.
        warden.runtime.clone().spawn_blocking(move || {
            let _ = (warden.purse.review(), warden.log.store_blocking());
            drop(reservation);
        });
    }
}
