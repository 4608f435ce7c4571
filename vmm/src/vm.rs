//! A running VM.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use caged_devices::block::Block;
use caged_devices::entropy::Entropy;
use caged_devices::net::Net;
use caged_devices::vsock::{Dialler, Vsock};
use caged_devices::{Transport, Worker};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::boot::Plan;
use crate::bus::Bus;
use crate::console::Console;
use crate::control::Control;
use crate::error::Context;
use crate::machine::Machine;
use crate::mapping::Ram;
use crate::seccomp::Role;
use crate::threads::Threads;
use crate::{Disk, Error, Exit, VmBuilder, layout, probe, signals};

const PAUSE_TIMEOUT: Duration = Duration::from_secs(10);

/// A microVM. Dropping it stops it and releases everything, which blocks for some milliseconds.
pub struct Vm {
    // Fields drop in this order: the threads end, then the devices, and the RAM goes last.
    /// The lock also keeps a pause and a resume from overlapping.
    threads: Mutex<Threads>,
    control: Arc<Control>,
    dialler: Dialler,
    /// The index of the vsock device on the bus.
    vsock: usize,
    bus: Arc<Bus>,
    _machine: Machine,
}

/// The host's ends of a VM's devices.
pub(crate) struct Attachments {
    pub(crate) disks: Vec<Disk>,
    pub(crate) accept: BTreeMap<u32, UnixStream>,
    pub(crate) console: Option<UnixStream>,
    pub(crate) network: Option<(OwnedFd, u16)>,
}

impl Vm {
    /// Begins the settings of a VM that boots `kernel`, an x86-64 Linux `vmlinux` or `bzImage`.
    pub fn builder(kernel: File) -> VmBuilder {
        VmBuilder::new(kernel)
    }

    /// Stops the vCPUs and devices where they are. Does nothing if the VM is paused.
    ///
    /// If that takes more than ten seconds, as it can behind a slow disk, the VM goes on running.
    pub fn pause(&self) -> Result<(), Error> {
        let _exclusive = self.threads();
        let deadline = Instant::now() + PAUSE_TIMEOUT;
        // The vCPUs stop first, or they would keep giving the devices work.
        let outcome = if self.control.pause_vcpus(deadline) {
            let pause = |device: &Transport| device.pause(deadline).map_err(|e| e.to_string());
            self.bus.virtio.iter().try_for_each(pause)
        } else {
            Err("a vCPU did not answer".to_owned())
        };
        if outcome.is_err() {
            self.restart();
        }
        self.check_running()?;
        outcome.map_err(Error::PauseTimedOut)
    }

    /// Carries on after a pause. Does nothing if the VM is running.
    ///
    /// The guest's clocks have kept time meanwhile, so its wall clock is right.
    pub fn resume(&self) -> Result<(), Error> {
        let _exclusive = self.threads();
        self.check_running()?;
        self.restart();
        Ok(())
    }

    /// Ends the VM without asking the guest, and waits for its threads. Safe to call again.
    ///
    /// Afterwards its streams and disks are closed. Its memory is released when it is dropped.
    pub fn stop(&self) {
        // Before the lock, so that a pause that is waiting gives up.
        self.control.end(Exit::Stopped);
        self.threads().stop();
    }

    /// Becomes and stays readable once the VM has ended, for any reason. Poll it; do not read it.
    pub fn ended(&self) -> BorrowedFd<'_> {
        self.control.ended().as_fd()
    }

    /// How the VM ended, or `None` while it runs or is paused.
    ///
    /// A guest that is about to reboot or panic closes its streams first, so their end can come a
    /// moment before this is known. If a disk cannot be saved afterwards, an orderly end turns into
    /// [`Exit::MonitorFailure`] by the time that [`stop`](Self::stop) returns.
    pub fn exit(&self) -> Option<Exit> {
        self.control.exit()
    }

    /// Blocks until the VM ends.
    pub fn wait(&self) -> Exit {
        self.control.wait_for_exit()
    }

    /// The last 64 KiB that the guest wrote to its serial port, also after it has ended.
    pub fn console(&self) -> Vec<u8> {
        self.bus.console.contents()
    }

    /// Connects to vsock `port` in the guest, and joins that connection to `stream`.
    ///
    /// This does not wait for the guest. If nothing listens there, or 1,024 connections are open
    /// already, the stream is closed.
    pub fn vsock_connect(&self, port: u32, stream: UnixStream) -> Result<(), Error> {
        self.check_running()?;
        self.dialler.dial(port, stream);
        self.bus.virtio[self.vsock].kick().write(1).to("wake the vsock device")
    }

    pub(crate) fn launch(plan: &Plan, attachments: Attachments) -> Result<Self, Error> {
        let Attachments { disks, accept, console, network } = attachments;
        let ram = Ram::new(plan.ram_size).to("reserve the guest's memory")?;
        let entry = plan.load(ram.memory())?;
        let kvm = probe::open()?;
        let machine = Machine::new(&kvm, ram)?;
        let vcpus = machine.create_vcpus(&kvm, plan.vcpus, entry)?;

        let disk_count = disks.len();
        let (vsock, dialler) = Vsock::new(accept);
        let net = network.map(|(socket, mtu)| Net::new(socket, mtu));
        let bus = Arc::new(build_bus(&machine, disks, vsock, net, console)?);
        let control = Arc::new(Control::new().to("create an event descriptor")?);
        signals::install_kick_handler().to("install the vCPU signal's handler")?;

        let mut threads = Threads::new(Arc::clone(&control));
        // The vCPUs start first: the guest will not need a device for many milliseconds.
        for (index, vcpu) in vcpus.into_iter().enumerate() {
            let bus = Arc::clone(&bus);
            let name = format!("caged-vcpu{index}");
            threads.spawn(Role::Vcpu, name, move |control| {
                // A vCPU returns only when the VM is over.
                let outcome = vcpu.run(&bus, control);
                bus.console.close_stream();
                outcome
            })?;
        }
        let (disks, others) = bus.virtio.split_at(disk_count);
        for (index, disk) in disks.chunks(1).enumerate() {
            spawn_worker(&mut threads, Role::Disk, format!("caged-disk{index}"), disk, &control)?;
        }
        spawn_worker(&mut threads, Role::Io, "caged-io".to_owned(), others, &control)?;
        threads.wait_until_confined()?;

        let threads = Mutex::new(threads);
        Ok(Self { threads, control, dialler, vsock: disk_count, bus, _machine: machine })
    }

    /// The devices start first, so that they are there when the guest next looks.
    fn restart(&self) {
        if let Err(fault) = self.bus.virtio.iter().try_for_each(Transport::resume) {
            self.control.end(Exit::from_fault(&fault));
        }
        self.control.resume_vcpus();
    }

    fn check_running(&self) -> Result<(), Error> {
        self.exit().map_or(Ok(()), |exit| Err(Error::Ended(exit)))
    }

    fn threads(&self) -> MutexGuard<'_, Threads> {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vm").field("exit", &self.exit()).finish_non_exhaustive()
    }
}

/// The disks come first, then vsock, entropy and the network.
fn build_bus(
    machine: &Machine,
    disks: Vec<Disk>,
    vsock: Vsock,
    net: Option<Net>,
    console: Option<UnixStream>,
) -> Result<Bus, Error> {
    let memory = machine.memory();
    let disks = disks.into_iter().map(|disk| Transport::new(Block::new(disk.0), memory.clone()));
    let others = [Transport::new(vsock, memory.clone()), Transport::new(Entropy, memory.clone())];
    let net = net.map(|net| Transport::new(net, memory.clone()));
    let virtio =
        disks.chain(others).chain(net).collect::<io::Result<Vec<_>>>().to("create a device")?;
    for (device, (window, irq)) in virtio.iter().zip(layout::virtio_slots()) {
        machine.connect(device, window, irq)?;
    }
    let serial_line = EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK).to("create the serial port")?;
    machine.connect_interrupt(&serial_line, layout::SERIAL_IRQ)?;
    Ok(Bus { console: Console::new(serial_line, console), virtio, memory: memory.clone() })
}

fn spawn_worker(
    threads: &mut Threads,
    role: Role,
    name: String,
    devices: &[Transport],
    control: &Control,
) -> Result<(), Error> {
    let worker = Worker::new(devices, Arc::clone(control.ended()));
    let mut worker = worker.map_err(io::Error::other).to("create an event loop")?;
    threads.spawn(role, name, move |control| {
        // The reason is recorded before the streams close, for whoever sees them end.
        if let Err(fault) = worker.run() {
            control.end(Exit::from_fault(&fault));
        }
        worker.close().map_err(|fault| Exit::from_fault(&fault))
    })
}
