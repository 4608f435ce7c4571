//! PID 1 of every sandbox: runs the host's jobs, and reports what the workload does.
//!
//! It has one thread, which waits in `poll(2)` and never blocks elsewhere. That makes `fork` safe,
//! and lets the recorder hold a process without a lock. Whatever could block, such as reading a
//! file that the workload controls, runs in a child.
//!
//! When the agent cannot record, it exits, and the sandbox ends with it.

mod boot;
mod channel;
mod confine;
mod docker;
mod door;
mod identity;
mod job;
mod network;
mod recorder;
mod roots;
mod supervisor;
mod sys;
mod user;
mod vitals;

use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use caged_protocol::{CONTAINER_FLAG, Report, Request, VERSION, VSOCK_PORT};
use rustix::process::DumpableBehavior;

use crate::channel::{Channel, HungUp};
use crate::confine::Confinement;
use crate::job::Layers;
use crate::recorder::{Journal, KernelRecorder, PtraceRecorder, Recorder};
use crate::supervisor::Supervisor;
use crate::vitals::Vitals;

#[derive(Clone, Copy, PartialEq)]
enum Isolation {
    Vm,
    Container,
}

fn main() -> ExitCode {
    let in_container = std::env::args_os().nth(1).is_some_and(|flag| flag == CONTAINER_FLAG);
    let isolation = if in_container { Isolation::Container } else { Isolation::Vm };
    let result = connect(isolation).and_then(|mut channel| {
        serve(isolation, &mut channel).inspect_err(|error| {
            channel.send(&Report::Failed { reason: format!("{error:#}") });
            // If the host is gone, the console is the only place left to say it.
            let _ = channel.flush_blocking();
        })
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("caged-agent: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn connect(isolation: Isolation) -> Result<Channel> {
    ensure!(std::process::id() == 1, "this program only runs as PID 1 of a sandbox");
    let socket = match isolation {
        Isolation::Vm => sys::socket::connect_to_host(VSOCK_PORT)
            .context("cannot reach the host; the kernel needs VIRTIO_MMIO and VIRTIO_VSOCKETS")?,
        Isolation::Container => std::io::stdin().as_fd().try_clone_to_owned()?,
    };
    Channel::new(socket)
}

fn serve(isolation: Isolation, channel: &mut Channel) -> Result<()> {
    channel.send(&Report::Hello { version: VERSION });
    channel.flush_blocking()?;
    let (disks, layers) = match isolation {
        Isolation::Vm => boot::mount_root().map(|(disks, layers)| (Some(disks), layers))?,
        Isolation::Container => {
            (None, inherited_layers().context("the launcher passed no layers")?)
        }
    };
    channel.send(&Report::Mounted);
    channel.flush_blocking()?;

    // From here on, ptrace and /proc/1/mem need CAP_SYS_PTRACE, which no workload has.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let Request::Configure(settings) = channel.receive_blocking()? else {
        bail!("the host sent a request before the settings");
    };
    if isolation == Isolation::Vm {
        identity::prepare(settings.time)?;
        boot::mount_shared(&settings.mounts)?;
    }
    boot::configure(&settings)?;
    network::configure(&settings)?;
    if settings.is_template {
        boot::warm_up();
    }
    boot::enter_procfs(isolation)?;
    let mut journal = Journal::new(settings.clone());
    let (confinement, recorder): (_, Box<dyn Recorder>) = match disks {
        Some(disks) => {
            let recorder = KernelRecorder::new(disks, &settings.mounts, &mut journal)?;
            (Confinement::for_vm()?, Box::new(recorder))
        }
        None => (Confinement::for_container()?, Box::new(PtraceRecorder::new()?)),
    };
    let vitals = Vitals::new(isolation == Isolation::Vm)?;
    let context = job::Context { confinement, layers, settings };
    let mut supervisor = Supervisor::new(context, recorder, journal, vitals)?;
    channel.send(&Report::Ready);
    loop {
        match supervisor.run(channel) {
            Err(error) if isolation == Isolation::Vm && error.is::<HungUp>() => {
                reconnect(channel, &mut supervisor).context(error)?;
            }
            outcome => return outcome,
        }
    }
}

/// The launcher leaves two descriptors open, and gives their numbers after the flag.
fn inherited_layers() -> Option<Layers> {
    let mut numbers = std::env::args().skip(2).map(|number| number.parse().ok());
    Some(Layers { image: numbers.next()??, upper: numbers.next()??, links: None })
}

/// Only a host that has restored this microVM accepts a second connection.
fn reconnect(channel: &mut Channel, supervisor: &mut Supervisor) -> Result<()> {
    channel.switch_to(sys::socket::connect_to_host(VSOCK_PORT)?)?;
    channel.send(&Report::Hello { version: VERSION });
    channel.flush_blocking()?;
    let Request::Become(identity) = channel.receive_blocking()? else {
        bail!("the host sent a request before the identity");
    };
    supervisor.assume(&identity, channel)
}
