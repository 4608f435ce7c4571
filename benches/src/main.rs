//! Measures how fast Caged starts, beside its peers. `docs/benchmarks.md` gives the method.

mod boot;
mod memory;
mod race;
mod report;
mod sandbox;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};

use crate::report::Report;

/// Measures how fast Caged starts, beside its peers.
#[derive(Parser)]
struct Options {
    /// What to measure [default: all that this host can run]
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
}

impl Options {
    fn kernel(&self) -> Result<PathBuf> {
        let kernel = self.kernel.as_ref().context("no kernel is named: pass --kernel")?;
        kernel.canonicalize().with_context(|| format!("cannot find {}", kernel.display()))
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut report = Report::new()?;
    for &suite in Suite::value_variants() {
        let was_asked_for = options.suites.contains(&suite);
        if !was_asked_for && !options.suites.is_empty() {
            continue;
        }
        match (suite, caged_vmm::probe()) {
            (Suite::Boot, Ok(())) => boot::run(&options, &mut report)?,
            (Suite::Vm, Ok(())) => sandbox::run_vm(&options, &mut report)?,
            (Suite::Container, _) => sandbox::run_container(&options, &mut report)?,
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
