//! The suites that run whole sandboxes.

mod density;
mod network;
mod pipelines;
mod proxy;
mod recording;
mod sandbox;
mod server;

use std::{env, fs};

use anyhow::{Result, bail, ensure};
use caged::{Engine, Isolation};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::report::Report;
use crate::{Options, Suite};

/// Sandboxes use far less memory than they reserve, which a small host would otherwise refuse.
const CONFIG: &str = "[limits]\ntotal_memory = \"64GiB\"\n";

/// An engine with a state folder of its own, and the usual cache.
pub struct Host {
    pub engine: Engine,
    pub runtime: Runtime,
    pub home: TempDir,
}

impl Host {
    pub fn new() -> Result<Self> {
        let home = tempfile::tempdir()?;
        fs::write(home.path().join("config.toml"), CONFIG)?;
        let engine = Engine::builder().home(home.path()).open()?;
        Ok(Self { engine, runtime: Runtime::new()?, home })
    }
}

pub fn run(suite: Suite, options: &Options, report: &mut Report) -> Result<()> {
    let isolation = if suite.needs_kvm() { Isolation::Vm } else { Isolation::Container };
    match suite {
        Suite::Vm => sandbox::run_vm(options, report),
        Suite::Container => sandbox::run_container(options, report),
        Suite::Density => density::run(options, report),
        Suite::Recording | Suite::VmRecording => recording::run(isolation, options, report),
        Suite::Network | Suite::VmNetwork => network::run(isolation, options, report),
        Suite::Pipelines => pipelines::run(options, report),
        Suite::Proxy => proxy::run(options, report),
        Suite::Server | Suite::VmServer => server::run(isolation, options, report),
        _ => bail!("the {suite:?} suite is the monitor's"),
    }
}

pub fn fill_cache(options: &Options) -> Result<()> {
    if options.wants(Suite::Recording) || options.wants(Suite::VmRecording) {
        recording::build_images()?;
    }
    Ok(())
}

/// The proxy suite runs this program again, as its client.
pub fn run_as_helper() -> Option<Result<()>> {
    match &Vec::from_iter(env::args())[..] {
        [_, mode, args @ ..] if mode == proxy::client::MODE => Some(proxy::client::run(args)),
        _ => None,
    }
}

/// Suites that send traffic run in a network namespace with no way out.
pub fn needs_namespace(options: &Options) -> bool {
    let senders = [Suite::Network, Suite::VmNetwork, Suite::Proxy];
    senders.into_iter().any(|suite| options.wants(suite)) && !caged_netns::is_inside()
}

pub fn rerun_in_namespace() -> Result<()> {
    let status = caged_netns::rerun(env::args_os().skip(1))?;
    ensure!(status.success(), "the benchmark failed in its network namespace");
    Ok(())
}
