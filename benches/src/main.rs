//! Measures how fast Caged starts and carries traffic, beside its peers. `docs/benchmarks.md` gives the method.

mod boot;
mod memory;
mod network;
mod proxy;
mod race;
mod report;
mod sandbox;
mod server;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use caged::Isolation;
use clap::{Parser, ValueEnum};

use crate::report::Report;

/// Measures how fast Caged starts and carries traffic, beside its peers.
#[derive(Parser)]
struct Options {
    /// What to measure [default: the start-up suites that this host can run]
    suites: Vec<Suite>,
    /// Measured runs of each row, after one that is thrown away
    #[arg(long, default_value = "20")]
    runs: NonZeroUsize,
    /// The vmlinux that every VM boots
    #[arg(long, env = "CAGED_TEST_KERNEL")]
    kernel: Option<PathBuf>,
    /// A Firecracker binary to compare with
    #[arg(long)]
    firecracker: Option<PathBuf>,
    /// Leave QEMU out of the boot suite
    #[arg(long)]
    no_qemu: bool,
    /// Also write the results, with every sample, to this file
    #[arg(long)]
    json: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Suite {
    /// Boot to init, beside QEMU and Firecracker
    Boot,
    /// A microVM sandbox to its first command's output, by phase
    Vm,
    /// A container sandbox to its first command's output, beside bubblewrap
    Container,
    /// A container's TCP, beside slirp4netns and pasta; only when named
    Network,
    /// A microVM's TCP, through virtio-net; only when named
    VmNetwork,
    /// Streamed chunks and TLS through the proxy, beside a direct connection; only when named
    Proxy,
    /// A warm command over HTTP in a container, and the record's speed; only when named
    Server,
    /// A warm command over HTTP in a microVM; only when named
    VmServer,
}

impl Options {
    fn kernel(&self) -> Result<PathBuf> {
        let kernel = self.kernel.as_ref().context("no kernel is named: pass --kernel")?;
        kernel.canonicalize().with_context(|| format!("cannot find {}", kernel.display()))
    }
}

fn main() -> Result<()> {
    if let [_, mode, args @ ..] = &Vec::from_iter(std::env::args())[..]
        && mode == proxy::client::MODE
    {
        return proxy::client::run(args);
    }
    let options = Options::parse();
    let sends_traffic =
        |suite: &Suite| matches!(suite, Suite::Network | Suite::VmNetwork | Suite::Proxy);
    if options.suites.iter().any(sends_traffic) && !caged_netns::is_inside() {
        let status = caged_netns::rerun(std::env::args_os().skip(1))?;
        ensure!(status.success(), "the benchmark failed in its network namespace");
        return Ok(());
    }
    let mut report = Report::new()?;
    for &suite in Suite::value_variants() {
        let was_asked_for = options.suites.contains(&suite);
        let is_start_up = matches!(suite, Suite::Boot | Suite::Vm | Suite::Container);
        if !(was_asked_for || options.suites.is_empty() && is_start_up) {
            continue;
        }
        match (suite, caged_vmm::probe()) {
            (Suite::Boot, Ok(())) => boot::run(&options, &mut report)?,
            (Suite::Vm, Ok(())) => sandbox::run_vm(&options, &mut report)?,
            (Suite::Container, _) => sandbox::run_container(&options, &mut report)?,
            (Suite::Network, _) => network::run(Isolation::Container, &options, &mut report)?,
            (Suite::VmNetwork, Ok(())) => network::run(Isolation::Vm, &options, &mut report)?,
            (Suite::Proxy, _) => proxy::run(&options, &mut report)?,
            (Suite::Server, _) => server::run(Isolation::Container, &options, &mut report)?,
            (Suite::VmServer, Ok(())) => server::run(Isolation::Vm, &options, &mut report)?,
            (_, Err(reason)) if was_asked_for => bail!(reason),
            (_, Err(reason)) => report.leave_out(format!("the {suite:?} suite, because {reason}")),
        }
    }
    if let Some(path) = &options.json {
        let json = serde_json::to_string_pretty(&report)? + "\n";
        fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
