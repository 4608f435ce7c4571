//! `caged demo`: a scripted agent and a scripted model, with all that is between them real. It has
//! a state folder and a cache of its own, and deletes both.

mod agent;
mod image;
mod script;
mod story;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use caged::{Engine, Health, Isolation, Money, Network, Sandbox, Secret};
use caged_api::narration::verdict;
use caged_api::{Event, Session};
use caged_server::{Options, Server};
use clap::Args;
use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{SignalKind, signal};

use self::script::{HOST, KEY, KEY_NAME};
use crate::client::{self, Client};
use crate::record::{Receipt, replay};

const NAME: &str = "demo";
const BUDGET: Money = Money::from_picos(1_000_000_000_000);

/// Those of the doctor's checks that a container with a network depends on.
const NEEDS: [&str; 3] = ["id ranges", "namespaces", "tap"];

const INTERRUPTED: u8 = 130;

#[derive(Args)]
pub struct DemoArgs {
    /// Replay every event, and not only the turning points
    #[arg(long)]
    all: bool,
    /// Be the scripted agent. This runs inside the sandbox
    #[arg(long, hide = true)]
    agent: bool,
}

pub async fn demo(args: &DemoArgs, out: &mut impl Write) -> Result<ExitCode> {
    if args.agent {
        return agent::run().await.map(|()| ExitCode::SUCCESS);
    }
    // From here on a signal only asks, so that nothing is left behind.
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
    let interrupt = select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));
    let interrupt = interrupt.map(drop).shared();

    let folder = tempfile::Builder::new().prefix("caged-demo-").tempdir();
    let folder =
        folder.context("cannot make a temporary folder; set TMPDIR to one you can write")?;
    let model = script::serve().context("cannot start the scripted model on loopback")?;
    let engine = open_engine(folder.path(), &model)?;
    check_host(&engine).await?;
    story::introduce(out)?;

    let shown = async {
        // This is not cut short, as work on other threads would outlast the cleaning up.
        let sandbox = prepare(&engine, folder.path()).await?;
        let shown = tokio::select! {
            biased;
            () = interrupt.clone() => Ok(()),
            shown = show(&engine, &sandbox, &model, args, out) => shown,
        };
        shown.and(sandbox.destroy().await.map(drop).map_err(Into::into))
    };
    let shown = shown.await;
    let cleaned = clean_up(&engine).await.and_then(|()| Ok(folder.close()?));
    cleaned.context("cannot delete the demo's temporary folder")?;
    match interrupt.now_or_never() {
        Some(()) => Ok(INTERRUPTED.into()),
        None => shown.map(|()| ExitCode::SUCCESS),
    }
}

/// The provider's name leads to the scripted model, and no other is allowed.
fn open_engine(folder: &Path, model: &caged_scripted::Server) -> Result<Engine> {
    let root = folder.join("model.pem");
    std::fs::write(&root, model.ca_pem())?;
    let engine = Engine::builder().home(folder.join("state")).cache(folder.join("cache"));
    let engine = engine.route(format!("{HOST}:443"), model.address().to_string());
    Ok(engine.extra_ca(root).proxy("", "").open()?)
}

async fn check_host(engine: &Engine) -> Result<()> {
    let mut checks = engine.doctor().await?;
    checks.retain(|check| NEEDS.contains(&check.name) && check.health != Health::Ok);
    let lacks: Vec<_> = checks.into_iter().map(|check| check.detail).collect();
    ensure!(
        lacks.is_empty(),
        "the demo needs a container with a network: {}",
        lacks.join(". Also, ")
    );
    Ok(())
}

async fn prepare(engine: &Engine, folder: &Path) -> Result<Sandbox> {
    let archive = folder.join("image.tar");
    image::write(&archive)?;
    engine.import_image(&archive, NAME).await?;
    engine.set_secret(Secret::new(KEY_NAME, KEY)).await?;
    let sandbox = engine.sandbox().name(NAME).template(NAME).isolation(Isolation::Container);
    let sandbox = sandbox.network(Network::allowlist([HOST])).secret(KEY_NAME).budget(BUDGET);
    Ok(sandbox.create().await?)
}

/// The renderers are clients, so there is a server for as long as this takes.
async fn show(
    engine: &Engine,
    sandbox: &Sandbox,
    model: &caged_scripted::Server,
    args: &DemoArgs,
    out: &mut impl Write,
) -> Result<()> {
    let options = Options { listen: Some(([127, 0, 0, 1], 0).into()), ..Options::default() };
    let server = Server::start(engine.clone(), options).await?;
    let address =
        client::server::Server::new(&server.client().api_url, client::server::Origin::Local)?;
    let client = Client::new(address.with_key(&server.client().api_key)?)?;
    let acts = async {
        let held_key = run_agent(&client, sandbox, out).await?;
        let calls = model.calls();
        let with_key = calls.iter().filter(|call| call.keys() == [KEY]).count();
        story::conclude(out, &held_key, with_key, calls.len())?;
        writeln!(out)?;
        client.get(&["sessions", NAME, "receipt"]).fetch::<Receipt>().await?.write(out)?;
        writeln!(out)?;
        let session: Session = client.get(&["sessions", NAME]).fetch().await?;
        let which = if args.all { "" } else { ", the turning points (--all lists the rest)" };
        writeln!(out, "replay{which}")?;
        replay::write_some(&client, &session, |event| args.all || is_turning_point(event), out)
            .await
    };
    tokio::select! {
        shown = acts => shown,
        () = server.run(std::future::pending()) => bail!("the demo's server stopped"),
    }
}

fn is_turning_point(event: &Event) -> bool {
    let data = &event.data;
    verdict(event).is_some() || data["budget"]["level"] == "warning" || data["state"] == "destroyed"
}

/// Tells what the agent does, until the budget ends it. Returns the key that it says it was given.
async fn run_agent(client: &Client, sandbox: &Sandbox, out: &mut impl Write) -> Result<String> {
    let events = client.get(&["sandboxes", NAME, "events"]).events().await?;
    let agent = sandbox.command(image::AGENT).args(["demo", "--agent"]).merge_stderr();
    let mut agent = agent.spawn().await?;
    let listen = async {
        let mut said = String::new();
        if let Some(mut output) = agent.stdout.take() {
            // It is meant to be cut off.
            let _ = output.read_to_string(&mut said).await;
        }
        let info = sandbox.info();
        ensure!(info.usage.total_cost() >= BUDGET, "the scripted agent ended early: {said}");
        Ok(said.lines().next().unwrap_or_default().to_owned())
    };
    Ok(tokio::try_join!(listen, story::tell(events, BUDGET, out))?.0)
}

/// Only Caged can delete a container's files.
async fn clean_up(engine: &Engine) -> Result<()> {
    if engine.sandbox_info(NAME).await.is_ok_and(|info| info.has_last_snapshot) {
        engine.delete_last_snapshot(NAME).await?;
    }
    Ok(engine.prune_images(true).await.map(drop)?)
}
