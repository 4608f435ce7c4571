//! Putting a VM together, from a kernel or from a snapshot, and starting its threads.

use std::io;
use std::sync::{Arc, Mutex};

use caged_devices::{Transport, Worker};

use super::Exclusive;
use crate::attachments::{Attachments, Devices};
use crate::boot::Plan;
use crate::console::ConsoleState;
use crate::control::Control;
use crate::error::Context;
use crate::machine::Machine;
use crate::ram::Ram;
use crate::seccomp::Role;
use crate::snapshot::{Chain, History};
use crate::threads::Threads;
use crate::{Error, Exit, Host, Vm, signals};

impl Vm {
    pub(crate) fn boot(plan: &Plan, attachments: Attachments, host: Host) -> Result<Self, Error> {
        let reserve = if attachments.folders.is_empty() { Ram::private } else { Ram::shared };
        let ram = reserve(plan.ram_size).to("reserve the guest's memory")?;
        let entry = plan.load(ram.memory())?;
        let machine = Machine::power_on(host, ram, plan.vcpus, entry)?;
        let devices = attachments.attach(&machine, &ConsoleState::default())?;
        Self::start(machine, devices, History::default())
    }

    /// The devices come last: restoring the controllers would wipe out their interrupts.
    pub(crate) fn restore(
        chain: &Chain,
        attachments: Attachments,
        host: Host,
    ) -> Result<Self, Error> {
        let (state, kvm) = chain.state_for(host)?;
        let (ram, in_use) = chain.map()?;
        let machine = Machine::restore(&kvm, ram, &state.machine)?;
        let devices = attachments.attach(&machine, &state.console)?;
        state.restore_devices(&devices.bus.virtio)?;
        Self::start(machine, devices, History::restored(chain.id(), in_use))
    }

    fn start(machine: Machine, devices: Devices, history: History) -> Result<Self, Error> {
        let Devices { bus, dialler, disks } = devices;
        let bus = Arc::new(bus);
        let control = Arc::new(Control::new().to("create an event descriptor")?);
        signals::install_kick_handler().to("install the vCPU signal's handler")?;

        let mut threads = Threads::new(Arc::clone(&control));
        // The vCPUs start first: the guest has much to do before it needs a device.
        for (index, vcpu) in machine.vcpus().iter().enumerate() {
            let (vcpu, bus) = (Arc::clone(vcpu), Arc::clone(&bus));
            threads.spawn(Role::Vcpu, format!("caged-vcpu{index}"), move |control| {
                // A vCPU returns only when the VM is over.
                let outcome = vcpu.run(&bus, control);
                bus.console.close_stream();
                outcome
            })?;
        }
        let (blocking, others) = bus.virtio.split_at(disks);
        spawn_worker(&mut threads, Role::Io, "caged-io".to_owned(), others, &control)?;
        for (index, disk) in blocking.chunks(1).enumerate() {
            spawn_worker(&mut threads, Role::Disk, format!("caged-disk{index}"), disk, &control)?;
        }
        threads.wait_until_confined()?;

        let exclusive = Mutex::new(Exclusive { threads, history });
        Ok(Self { exclusive, control, dialler, disks, bus, machine })
    }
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
