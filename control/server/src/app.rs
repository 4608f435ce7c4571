//! What all requests share.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use caged::{Engine, Isolation, Sandbox, SandboxState};
use caged_common::lock;
use caged_pipelines::Pipelines;
use caged_workforce::Workforce;
use tokio::sync::{Notify, RwLock};
use url::Url;

use crate::accounts::Credential;
use crate::alerts::{self, Alerts};
use crate::browser::Browsers;
use crate::database::Database;
use crate::notifier::{self, Notifier};
use crate::observe::Metrics;
use crate::previews::Previews;
use crate::problem::{Refusal, Result};
use crate::rate::Rates;
use crate::revival::Revivals;
use crate::routes::Login;
use crate::settings::Settings;
use crate::tickets::Tickets;
use crate::transfer::Transfers;
use crate::{Accounts, Dashboard, Error, Options};

pub struct App {
    /// It sees every account. Requests use their caller's.
    pub engine: Engine,
    pub accounts: Accounts,
    pub pipelines: Pipelines,
    pub workforce: Workforce,
    pub alerts: Alerts,
    pub notifier: Notifier,
    pub settings: Settings,
    pub address: SocketAddr,
    /// Where people find the server.
    pub url: Url,
    pub on_demand: bool,
    pub dashboard: Option<Dashboard>,
    pub socket_tickets: Tickets<Credential>,
    /// Those of other devices, which wait for approval.
    pub logins: Tickets<Login>,
    pub browsers: Browsers,
    pub previews: Previews,
    pub rates: Rates,
    pub metrics: Metrics,
    pub revivals: Revivals,
    pub transfers: Transfers,
    admissions: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    pub stop: Notify,
    /// Is read for as long as work that outlasts its request goes on.
    pub unfinished: RwLock<()>,
    /// These handles keep the sandboxes running.
    held: Mutex<HashMap<String, Sandbox>>,
}

impl App {
    pub async fn new(
        engine: Engine,
        settings: Settings,
        (address, url): (SocketAddr, Url),
        &Options { on_demand, dashboard, .. }: &Options,
    ) -> Result<Self, Error> {
        // They share it, so that an alert and its deliveries are stored as one.
        let database =
            Database::open(engine.home(), "alerts.db", &[notifier::SCHEMA, alerts::SCHEMA])?;
        let database = Arc::new(database);
        Ok(Self {
            alerts: Alerts::new(Arc::clone(&database)),
            notifier: Notifier::new(database, engine.clone()),
            accounts: Accounts::open(engine.home())?,
            pipelines: Pipelines::open(&engine)?,
            workforce: Workforce::open(&engine).await?,
            engine,
            address,
            url: settings.public_url.clone().unwrap_or(url),
            settings,
            on_demand,
            dashboard,
            socket_tickets: Tickets::new("caged_wst_", Duration::from_mins(1)),
            logins: Tickets::new("", Duration::from_mins(10)),
            browsers: Browsers::default(),
            previews: Previews::default(),
            rates: Rates::default(),
            metrics: Metrics::default(),
            revivals: Revivals::default(),
            transfers: Transfers::default(),
            admissions: Mutex::default(),
            stop: Notify::new(),
            unfinished: RwLock::default(),
            held: Mutex::default(),
        })
    }

    /// Why others than the operator may be using this server, if they may.
    pub fn why_shared(&self) -> Result<Option<&'static str>, Error> {
        Ok(if !self.address.ip().to_canonical().is_loopback() {
            Some("it listens beyond loopback")
        } else if self.settings.public_url.is_some() {
            Some("it has a public_url")
        } else {
            (self.accounts.all()?.len() > 1).then_some("it has a second account")
        })
    }

    pub fn usual_isolation(&self) -> Isolation {
        self.settings.isolation.unwrap_or(Isolation::Auto)
    }

    pub fn check_isolation(&self, isolation: Isolation) -> Result<()> {
        let is_risk = isolation == Isolation::Container && !self.settings.allow_containers;
        self.why_shared()?.filter(|_| is_risk).map_or(Ok(()), |why| {
            Err(Refusal::forbidden(format!(
                "this server is shared, as {why}, and a container would share its kernel; use a \
                 microVM, or have the operator set `allow_containers = true` under [server]"
            )))
        })
    }

    /// The lock to hold from counting an account's sandboxes until the new one counts too.
    pub fn admission(&self, account: &str) -> Arc<tokio::sync::Mutex<()>> {
        Arc::clone(lock(&self.admissions).entry(account.to_owned()).or_default())
    }

    /// Does `work` to its end, even if its client leaves or the server is told to stop.
    pub async fn see_through<T: Send + 'static>(
        self: Arc<Self>,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let task = tokio::spawn(async move {
            let _unfinished = self.unfinished.read().await;
            work.await
        });
        task.await.map_err(|error| Refusal::internal(&error))?
    }

    pub fn hold(&self, sandbox: &Sandbox) {
        lock(&self.held).entry(sandbox.id().to_owned()).or_insert_with(|| sandbox.clone());
    }

    /// Holds the sandboxes that an earlier server left, and plans the return of those it suspended.
    pub async fn take_over(&self) -> Result<(), Error> {
        for info in self.engine.sandboxes().await?.iter().filter(|info| !info.state.is_live()) {
            match self.engine.attach(&info.id).await {
                Ok(sandbox) => {
                    self.hold(&sandbox);
                    if info.suspended.is_some() {
                        self.revivals.plan(sandbox, self.check_isolation(info.isolation));
                    }
                }
                Err(error) => tracing::warn!(sandbox = info.id, %error, "cannot take a sandbox"),
            }
        }
        Ok(())
    }

    pub fn held(&self, id: &str) -> Option<Sandbox> {
        lock(&self.held).get(id).cloned()
    }

    pub fn all_held(&self) -> Vec<Sandbox> {
        lock(&self.held).values().cloned().collect()
    }

    pub fn runs_nothing(&self) -> bool {
        !self.revivals.is_any_due()
            && !self.pipelines.is_busy()
            && lock(&self.held).values().all(|sandbox| !sandbox.state().is_live())
    }

    pub fn release_all(&self) {
        lock(&self.held).clear();
    }

    /// Lets go of the sandboxes that are destroyed.
    pub fn release_destroyed(&self) -> Result<(), Error> {
        let is_destroyed = |_: &_, it: &mut Sandbox| it.state() == SandboxState::Destroyed;
        let destroyed: Vec<_> = lock(&self.held).extract_if(is_destroyed).collect();
        destroyed.iter().try_for_each(|(id, _)| {
            self.previews.forget(id);
            self.accounts.forget_previews(id)
        })
    }
}
