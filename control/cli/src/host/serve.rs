//! `caged serve`.

use std::fs;
use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use caged::{Engine, Isolation};
use caged_api::SERVER_LOCK;
use caged_server::{Dashboard, Options, Server, parse_address};
use clap::Args;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

use crate::client::server::{POLL, is_locked, running_locally};
use crate::{home, text};

/// The memory of every microVM goes to the disk meanwhile.
const STOP_PATIENCE: Duration = Duration::from_secs(600);

const DASHBOARD: Dashboard = Dashboard {
    index_html: caged_dashboard::INDEX_HTML,
    app_js: caged_dashboard::APP_JS,
    app_css: caged_dashboard::APP_CSS,
    icon_svg: caged_dashboard::ICON_SVG,
    offline_js: caged_dashboard::OFFLINE_JS,
};

#[derive(Args)]
pub struct ServeArgs {
    /// Where to listen [default: 127.0.0.1:7433]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// vm, container or auto, for sandboxes that ask for none [default: auto]
    #[arg(long)]
    isolation: Option<Isolation>,
    /// Stop the server that runs for this state folder. Its sandboxes come back with the next one
    #[arg(long, conflicts_with_all = ["listen", "isolation"])]
    stop: bool,
    /// For a client that needs a server: give way to another, and exit when idle
    #[arg(long, hide = true)]
    on_demand: bool,
}

pub fn serve(args: &ServeArgs) -> Result<()> {
    if args.stop {
        return crate::block_on(stop());
    }
    // Each connection takes a descriptor, and a sandbox gets only a share of those allowed.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
        .context("cannot raise the limit on open files")?;
    start_log(args.on_demand)?;
    if let Err(error) = super::cgroup::take_if_delegated() {
        tracing::warn!(%error, "cannot use the delegated control group");
    }
    #[cfg(target_env = "gnu")]
    super::heap::trim_from_now_on()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let result = runtime.block_on(run(args));
    // An image may still be building, which is safe to interrupt.
    runtime.shutdown_background();
    result
}

async fn run(&ServeArgs { listen, isolation, on_demand, .. }: &ServeArgs) -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    if !on_demand {
        // If it stays, the lock says so.
        let _ = ask_idle_server_to_stop().await;
    }
    let options = Options { listen, isolation, on_demand, dashboard: Some(DASHBOARD) };
    let server = match Server::start(Engine::open()?, options).await {
        Err(caged_server::Error::AlreadyRunning(_)) if on_demand => return Ok(()),
        server => server?,
    };
    let signalled = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    server.run(signalled).await;
    Ok(())
}

/// Lines for a person on a terminal, and JSON elsewhere.
fn start_log(on_demand: bool) -> Result<()> {
    let usual = if on_demand { LevelFilter::WARN } else { LevelFilter::INFO };
    let level = std::env::var("CAGED_LOG").ok().filter(|level| !level.is_empty());
    let level = level.map_or(Ok(usual), |level| level.parse()).context("CAGED_LOG is wrong")?;
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level);
    if io::stderr().is_terminal() {
        log.with_target(false).init();
    } else {
        log.json().flatten_event(true).with_span_list(false).init();
    }
    Ok(())
}

/// Has a server that a client started, and that runs nothing, make way.
async fn ask_idle_server_to_stop() -> Result<()> {
    if let Some(client) = running_locally().await? {
        let asked = client.post(&["server", "stop"]).query("if_idle", true).send().await;
        // It may be gone before it has answered.
        ensure!(!asked.is_err_and(|error| error.is::<caged_api::Problem>()), "it is in use");
        await_exit().await?;
    }
    Ok(())
}

/// By a signal, which also reaches a server whose certificate this machine does not trust.
async fn stop() -> Result<()> {
    let path = home::path()?.join(SERVER_LOCK);
    if !is_locked(&path)? {
        text::say("no server runs for this state folder");
        return Ok(());
    }
    let pid = fs::read_to_string(&path)?.trim().parse::<u32>().ok();
    let pid = pid.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    match kill_process(pid.context("the server is just starting; try again")?, Signal::TERM) {
        Ok(()) | Err(Errno::SRCH) => await_exit().await,
        Err(error) => Err(error).context("cannot signal the server"),
    }
}

async fn await_exit() -> Result<()> {
    let (path, deadline) = (home::path()?.join(SERVER_LOCK), Instant::now() + STOP_PATIENCE);
    while is_locked(&path)? {
        ensure!(Instant::now() < deadline, "the server does not stop; see its log");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
