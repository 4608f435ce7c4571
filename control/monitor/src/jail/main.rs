//! The static program that runs one microVM's monitor in a jail.
//!
//! The launcher starts it as the root of new namespaces, inside its control groups, and kills it
//! when the engine hangs up or dies. It gives up the rest before it reads its first request.

mod confine;
mod syscalls;

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Result, bail};
use caged_monitor::{Answer, Channel, Remains, Request};
use caged_vmm::Host;

fn main() -> ExitCode {
    let Err(error) = serve();
    eprintln!("{error:#}");
    ExitCode::FAILURE
}

fn serve() -> Result<Infallible> {
    let engine = Channel(io::stdin().as_fd().try_clone_to_owned()?);
    // Without it, the first snapshot is only slower.
    let pagemap = File::open("/proc/self/pagemap").ok();
    engine.send(&Answer::Confined { has_landlock: confine::for_good()? })?;

    let Request::Start { kvm, blueprint } = engine.receive(None)? else {
        bail!("the first request is not to start");
    };
    let vm = match blueprint.start(Host::from_open_files(kvm.take(), pagemap)) {
        Ok(vm) => vm,
        Err(error) => {
            engine.send(&Answer::Outcome(Err(error.into())))?;
            bail!("the VM did not start");
        }
    };
    engine.send(&Answer::Outcome(Ok(())))?;
    loop {
        engine.send(&match engine.receive(None)? {
            Request::Start { .. } => bail!("a jail has only one VM"),
            Request::Order(order) => Answer::Outcome(order.carry_out(&vm).map_err(Into::into)),
            Request::Examine(patience) => Answer::Remains(Remains::of(&vm, patience)),
        })?;
    }
}
