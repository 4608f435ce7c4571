//! A whole sandbox, from nothing to its first command's output.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use caged::{Isolation, SandboxBuilder};
use tokio::io::AsyncReadExt;

use crate::Options;
use crate::engine::Host;
use crate::memory::Growth;
use crate::monitors::{self, Guest, Start};
use crate::race::{Contender, Sample, race};
use crate::report::Report;

const OUTPUT: [u8; 3] = *b"hi\n";

pub fn run_vm(options: &Options, report: &mut Report) -> Result<()> {
    let (host, kernel) = (Host::new()?, options.kernel()?);
    let (guest, peers) = (&Guest::idler(options)?, monitors::peers(options, report)?);
    let start = |cold| {
        let builder = host.engine.sandbox().isolation(Isolation::Vm).kernel(&kernel);
        host.start(builder.cold_boot(cold))
    };
    // The round that is thrown away makes the template.
    let mut contenders = vec![
        Contender::new("Caged microVM, warm", || start(false)),
        Contender::new("Caged microVM, cold", || start(true)),
    ];
    contenders.extend(peers.iter().map(|peer| {
        let label = format!("{}, only to init", peer.label());
        Contender::new(label, move || Ok(peer.boot(guest, Start::Order)?.0))
    }));
    report.add("MicroVM sandbox, to the first output", race(contenders, options.runs)?);
    Ok(())
}

pub fn run_container(options: &Options, report: &mut Report) -> Result<()> {
    let host = Host::new()?;
    let caged = Contender::new("Caged container", || {
        let sample = host.start(host.engine.sandbox().isolation(Isolation::Container))?;
        // A container's memory is in other processes.
        Ok(Sample { memory_kib: None, ..sample })
    });
    let contenders = vec![caged, Contender::new("bubblewrap", bubblewrap)];
    report.add("Container sandbox, to the first output", race(contenders, options.runs)?);
    Ok(())
}

impl Host {
    fn start(&self, builder: SandboxBuilder) -> Result<Sample> {
        self.runtime.block_on(async {
            let growth = Growth::from_now()?;
            let began = Instant::now();
            let sandbox = builder.cpus(1).memory_mib(128).create().await?;
            let created = Instant::now();
            let mut echo = sandbox.command("echo").arg("hi").spawn().await?;
            let mut output = [0; OUTPUT.len()];
            echo.stdout.as_mut().context("no output stream")?.read_exact(&mut output).await?;
            let (time, command) = (began.elapsed(), created.elapsed());

            ensure!(output == OUTPUT && echo.wait().await?.success(), "echo went wrong");
            let (start, memory_kib) = (sandbox.start_times(), Some(growth.kib()?));
            sandbox.destroy().await?;
            let phases = vec![
                ("allocate", start.allocate),
                ("kernel", start.kernel),
                ("rootfs", start.rootfs),
                ("ready", start.ready),
                ("command", command),
            ];
            Ok(Sample { time, phases, memory_kib })
        })
    }
}

fn bubblewrap() -> Result<Sample> {
    let mut command = Command::new("bwrap");
    command.args(["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]);
    command.args(["echo", "hi"]).stdout(Stdio::piped());
    let began = Instant::now();
    let mut child = command.spawn().context("cannot run bwrap: install bubblewrap")?;
    let mut output = [0; OUTPUT.len()];
    let read = child.stdout.take().context("no output stream")?.read_exact(&mut output);
    let time = began.elapsed();
    ensure!(child.wait()?.success() && read.is_ok() && output == OUTPUT, "echo went wrong");
    Ok(time.into())
}
