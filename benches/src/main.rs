//! Measures Caged beside its peers. `docs/benchmarks.md` gives the method.

mod boot;
#[cfg(feature = "engine")]
mod engine;
mod memory;
mod monitors;
mod race;
mod report;
mod snapshots;
mod throughput;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};

use crate::report::Report;

/// Measures Caged beside its peers.
#[derive(Parser)]
struct Options {
    /// What to measure [default: those down to `recording` that this host can run]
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
    /// Only build the images that the suites need, which cannot be done in the lab
    #[arg(long)]
    fill_cache: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Suite {
    /// Boot to init, beside QEMU and Firecracker
    Boot,
    /// A restore to the guest's first output, beside Firecracker
    Restore,
    /// A guest's first snapshot, beside Firecracker
    Snapshot,
    /// The pause for a later snapshot, beside Firecracker
    Checkpoint,
    /// Block and vsock throughput, beside Firecracker
    Io,
    /// A microVM sandbox to its first command's output, warm and cold, by phase
    Vm,
    /// The host's memory for each of 50 warm microVM sandboxes
    Density,
    /// A container sandbox to its first command's output, beside bubblewrap
    Container,
    /// `npm install` and a C build in a microVM, recorded and not
    VmRecording,
    /// `npm install` and a C build in a container, recorded and not
    Recording,
    /// A container's TCP, beside slirp4netns and pasta
    Network,
    /// A microVM's TCP, through virtio-net
    VmNetwork,
    /// Streamed chunks and TLS through the proxy, beside a direct connection
    Proxy,
    /// A warm command and tools over HTTP in a container, and the record's speed
    Server,
    /// A warm command and tools over HTTP in a microVM
    VmServer,
    /// 100 runs of 10 stages at once in containers, beside the same sandboxes made by hand
    Pipelines,
}

impl Suite {
    fn needs_kvm(self) -> bool {
        !matches!(
            self,
            Self::Recording
                | Self::Container
                | Self::Network
                | Self::Proxy
                | Self::Server
                | Self::Pipelines
        )
    }

    fn run(self, options: &Options, report: &mut Report) -> Result<()> {
        match self {
            Self::Boot => boot::run(options, report),
            Self::Restore => snapshots::run_restore(options, report),
            Self::Snapshot => snapshots::run_first(options, report),
            Self::Checkpoint => snapshots::run_checkpoint(options, report),
            Self::Io => throughput::run(options, report),
            #[cfg(feature = "engine")]
            _ => engine::run(self, options, report),
            #[cfg(not(feature = "engine"))]
            _ => bail!("the {self:?} suite needs a build with the `engine` feature"),
        }
    }
}

impl Options {
    fn kernel(&self) -> Result<PathBuf> {
        let kernel = self.kernel.as_ref().context("no kernel is named: pass --kernel")?;
        kernel.canonicalize().with_context(|| format!("cannot find {}", kernel.display()))
    }

    fn wants(&self, suite: Suite) -> bool {
        self.suites.contains(&suite) || self.suites.is_empty() && suite <= Suite::Recording
    }
}

fn main() -> Result<()> {
    #[cfg(feature = "engine")]
    if let Some(outcome) = engine::run_as_helper() {
        return outcome;
    }
    let options = Options::parse();
    if options.fill_cache {
        #[cfg(feature = "engine")]
        engine::fill_cache(&options)?;
        return Ok(());
    }
    #[cfg(feature = "engine")]
    if engine::needs_namespace(&options) {
        return engine::rerun_in_namespace();
    }
    let mut report = Report::new()?;
    for &suite in Suite::value_variants().iter().filter(|&&suite| options.wants(suite)) {
        match caged_vmm::probe().err().filter(|_| suite.needs_kvm()) {
            None => suite.run(&options, &mut report)?,
            Some(reason) if options.suites.contains(&suite) => bail!(reason),
            Some(reason) => report.leave_out(format!("the microVM suites, because {reason}")),
        }
    }
    if let Some(path) = &options.json {
        let json = serde_json::to_string_pretty(&report)? + "\n";
        fs::write(path, json).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
