//! A server's life: its lock, its address, its chores and its end.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{future, process};

use caged::{Engine, Isolation, Shield};
use caged_api::{CLIENT_FILE, ClientFile, SERVER_LOCK};
use caged_common::clock::{millis, now_millis};
use caged_common::ids::fingerprint;
use futures_util::FutureExt;
use futures_util::future::{FusedFuture, OptionFuture};
use tokio::sync::oneshot;
use url::Url;

use crate::alerts::{self, Watcher};
use crate::app::App;
use crate::approvals;
use crate::listener::Listener;
use crate::settings::{DEFAULT_ADDRESS, Settings};
use crate::stages::StageHost;
use crate::{Dashboard, Error, Scope, notifier, revival, routes};

/// How long a server that was started on demand outlasts its last sandbox and connection.
const LINGER: Duration = Duration::from_secs(10);

const CHORES: Duration = Duration::from_secs(1);
const RETENTION: Duration = Duration::from_hours(1);

/// What the command line sets, over `config.toml`.
#[derive(Default)]
pub struct Options {
    /// Where to listen.
    pub listen: Option<SocketAddr>,
    /// For sandboxes that ask for none.
    pub isolation: Option<Isolation>,
    /// Has it take any free port if the default one is taken, and stop when it has nothing to do.
    pub on_demand: bool,
    /// Without it there is only the API, and no export as HTML.
    pub dashboard: Option<Dashboard>,
}

/// A server that has its port, and has written `client.json`.
pub struct Server {
    app: Arc<App>,
    listener: Listener,
    client: ClientFile,
    _shield: Shield,
    /// Last, so that the next server finds all else gone.
    _lock: File,
}

impl Server {
    /// Takes the engine's state folder, and the sandboxes that an earlier server left there.
    pub async fn start(engine: Engine, options: Options) -> Result<Self, Error> {
        let home = engine.home().to_owned();
        let lock = lock_home(&home).await?;
        let earlier = fs::read(home.join(CLIENT_FILE)).unwrap_or_default();
        let earlier = serde_json::from_slice::<ClientFile>(&earlier).ok();

        let mut settings = Settings::read(&home)?;
        settings.isolation = options.isolation.or(settings.isolation);
        let asked = options.listen.or(settings.listen);
        let listener = match Listener::bind(asked.unwrap_or(DEFAULT_ADDRESS), &settings).await {
            Err(Error::Io { .. }) if options.on_demand && asked.is_none() => {
                Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &settings).await?
            }
            listener => listener?,
        };
        let shield = engine.shield_port(listener.address.port());

        let url = local_url(&listener, &settings)?;
        let api_url = url.origin().ascii_serialization();
        let app = App::new(engine, settings, (listener.address, url), &options).await?;
        app.take_over().await?;
        // So that programs which were given the key go on working.
        let mut client =
            ClientFile { api_url, api_key: earlier.map(|it| it.api_key).unwrap_or_default() };
        renew_key(&app, &mut client)?;
        publish(&home, &client)?;
        Ok(Self { app: Arc::new(app), listener, client, _shield: shield, _lock: lock })
    }

    /// What `client.json` holds.
    pub fn client(&self) -> &ClientFile {
        &self.client
    }

    /// Brings back the sandboxes that an earlier server suspended, and meanwhile serves until `stop`,
    /// or the API, says to stop. Then suspends every sandbox.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let (app, listener) = (&self.app, &self.listener);
        tracing::info!(url = self.client.api_url, "listening");
        if app.why_shared().is_ok_and(|why| why.is_some()) {
            advise_on_sharing(app);
        }
        let (stop_runs, runs_stopped) = oneshot::channel::<()>();
        let (pipelines, host) = (app.pipelines.clone(), StageHost(Arc::clone(app)));
        let mut driver =
            pin!(tokio::spawn(async move { pipelines.drive(host, runs_stopped).await }).fuse());
        tokio::select! {
            ended = &mut driver => tracing::error!(?ended, "cannot run the pipelines"),
            never = listener.serve(routes::router(app)) => match never {},
            never = Watcher::new(app).run() => match never {},
            never = notifier::deliver(app) => match never {},
            () = approvals::announce(app, app.engine.new_approvals()) => {}
            () = app.revivals.run().then(|()| future::pending()) => {}
            () = do_chores(app, listener, &mut self.client) => {}
            () = delete_old_history(app) => {}
            () = app.stop.notified() => {}
            () = stop => {}
        }
        drop((self.listener, stop_runs));

        tokio::join!(
            OptionFuture::from((!driver.is_terminated()).then_some(driver)),
            app.workforce.close()
        );
        app.revivals.close().await;
        let _finished = app.unfinished.write().await;
        revival::put_away(app.all_held()).await;
        app.release_all();
        tracing::info!("stopped");
    }
}

async fn lock_home(home: &Path) -> Result<File, Error> {
    let failed = || Error::io(format!("lock {}", home.join(SERVER_LOCK).display()));
    let lock = File::options().create(true).append(true).open(home.join(SERVER_LOCK));
    let mut lock = lock.map_err(failed())?;
    // A client that looks for a server holds it for a moment, but shared.
    for _ in 0..100 {
        match lock.try_lock() {
            Ok(()) => {
                let named = lock.set_len(0).and_then(|()| writeln!(lock, "{}", process::id()));
                return named.map(|()| lock).map_err(failed());
            }
            Err(TryLockError::Error(error)) => return Err(failed()(error)),
            Err(TryLockError::WouldBlock) if lock.try_lock_shared().is_err() => break,
            Err(TryLockError::WouldBlock) => lock.unlock().map_err(failed())?,
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Err(Error::AlreadyRunning(home.to_owned()))
}

/// Where programs on this machine find the server.
fn local_url(listener: &Listener, settings: &Settings) -> Result<Url, Error> {
    let mut address = listener.address;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    // A certificate is for a name.
    let url = match (&settings.tls_cert, &settings.public_url) {
        (Some(_), Some(public)) => return Ok(public.clone()),
        (Some(_), None) if address.ip().is_loopback() => {
            format!("https://localhost:{}", address.port())
        }
        (Some(_), None) => format!("https://{address}"),
        (None, _) => format!("http://{address}"),
    };
    Url::parse(&url).map_err(|error| Error::Invalid(format!("{url} is no address: {error}")))
}

/// Gives the operator a new key if the one in `client` does not work. Returns whether it did.
fn renew_key(app: &App, client: &mut ClientFile) -> Result<bool, Error> {
    if app.accounts.holder(&fingerprint(&client.api_key))?.is_some() {
        return Ok(false);
    }
    let operator = app.accounts.member(Engine::DEFAULT_ACCOUNT, Engine::DEFAULT_MEMBER)?;
    let made = app.accounts.insert_key(&operator, CLIENT_FILE, Scope::Full, None)?;
    client.api_key = made.map(|(_, secret)| secret).unwrap_or_default();
    Ok(true)
}

/// The file appears whole, and only its owner can read it.
fn publish(home: &Path, client: &ClientFile) -> Result<(), Error> {
    let path = home.join(CLIENT_FILE);
    let write = || {
        let mut aside = tempfile::NamedTempFile::new_in(home)?;
        serde_json::to_writer_pretty(&mut aside, client)?;
        writeln!(aside)?;
        aside.persist(&path).map(drop).map_err(io::Error::from)
    };
    write().map_err(Error::io(format!("write {}", path.display())))
}

/// Returns when a server that was started on demand should stop.
async fn do_chores(app: &App, listener: &Listener, client: &mut ClientFile) {
    let home = app.engine.home();
    loop {
        tokio::time::sleep(CHORES).await;
        if !app.runs_nothing() {
            listener.activity.touch();
        }
        let is_idle = || {
            listener.activity.idle_for() > LINGER
                && !app.notifier.is_busy()
                && !app.browsers.is_any_expected()
        };
        if app.on_demand && (is_idle() || !home.join(SERVER_LOCK).exists()) {
            return;
        }
        let renewed = app.release_destroyed().and_then(|()| renew_key(app, client));
        if let Err(error) = renewed.and_then(|new| if new { publish(home, client) } else { Ok(()) })
        {
            tracing::error!(%error, "cannot keep the accounts in order");
        }
    }
}

async fn delete_old_history(app: &App) {
    let delete = async || {
        for account in app.accounts.all()? {
            let kept = account.plan.quota().history.map_or(alerts::KEPT, |it| it.min(alerts::KEPT));
            app.alerts.delete_before(&account.id, now_millis() - millis(kept))?;
            app.notifier.delete_before(&account.id, now_millis() - millis(kept))?;
            if let Some(kept) = account.plan.quota().history {
                let engine = app.engine.as_owner(&account.id, "");
                engine.delete_sessions_before(SystemTime::now() - kept).await?;
                app.pipelines
                    .acting_as(&engine)
                    .delete_runs_before(SystemTime::now() - kept)
                    .await?;
            }
        }
        Ok::<_, Error>(())
    };
    loop {
        if let Err(error) = delete().await {
            tracing::error!(%error, "cannot delete old history");
        }
        tokio::time::sleep(RETENTION).await;
    }
}

fn advise_on_sharing(app: &App) {
    if app.url.scheme() == "http" {
        tracing::warn!("this server is shared, and without TLS keys travel in the clear");
    }
    if app.engine.has_jail().is_ok_and(|has_jail| !has_jail) {
        tracing::warn!(
            "this server is shared, and a guest that breaks its monitor would get all of it; put \
             `jail = true` on the first line of config.toml"
        );
    }
}
