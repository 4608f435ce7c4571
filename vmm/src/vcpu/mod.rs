//! A virtual processor, and the loop that runs it.

mod cpuid;
mod msrs;
mod processor;
mod registers;
mod state;
mod tsc;

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvm_ioctls::{VcpuExit, VcpuFd, VmFd};
use vm_memory::GuestAddress;

pub(crate) use self::processor::Processor;
pub(crate) use self::registers::write_boot_tables;
pub(crate) use self::state::{VcpuState, restore_all};
use crate::bus::Bus;
use crate::control::{Control, Verdict};
use crate::error::Context;
use crate::mapping::ExitFlag;
use crate::{Error, Exit};

pub(crate) struct Vcpu {
    /// Its thread lets go of this during a pause. Others read the state then, so that thread's
    /// filter need not allow it.
    fd: Mutex<VcpuFd>,
    exit_flag: Arc<ExitFlag>,
}

impl Vcpu {
    pub(crate) fn new(
        vm: &VmFd,
        processor: &Processor,
        index: u8,
        count: u8,
    ) -> Result<Self, Error> {
        let fd = vm.create_vcpu(index.into()).to("create a vCPU")?;
        // CPUID comes first, because it decides which MSRs exist.
        let cpuid = cpuid::for_vcpu(&processor.cpuid, index, count);
        cpuid.and_then(|cpuid| Ok(fd.set_cpuid2(&cpuid)?)).to("set a vCPU's CPUID")?;
        let exit_flag = Arc::new(ExitFlag::new(&fd).to("map a vCPU's exit flag")?);
        Ok(Self { fd: Mutex::new(fd), exit_flag })
    }

    /// Does what firmware would. Without an `entry`, the vCPU waits for another to wake it.
    pub(crate) fn power_on(&self, entry: Option<GuestAddress>) -> Result<(), Error> {
        let fd = self.fd();
        registers::set_msrs(&fd).to("set a vCPU's MSRs")?;
        // The start-up interrupt that wakes the others would reset the rest.
        if let Some(entry) = entry {
            registers::enter_long_mode(&fd, entry).to("set the boot vCPU's registers")?;
            registers::wire_local_interrupts(&fd).to("set the boot vCPU's local APIC")?;
        }
        Ok(())
    }

    /// Runs the guest until the VM ends. An error is this vCPU's reason to end it.
    pub(crate) fn run(&self, bus: &Bus, control: &Control) -> Result<(), Exit> {
        let _enrolment = control.enrol(Arc::clone(&self.exit_flag));
        loop {
            self.run_until_kicked(bus)?;
            // Cleared first, so that a request made from now on brings us back here.
            self.exit_flag.set(false);
            match control.check_in() {
                Verdict::Run => {}
                Verdict::RunAfterPause => {
                    excuse_pause(&self.fd()).map_err(|error| failure(&error.to_string()))?;
                }
                Verdict::End => return Ok(()),
            }
        }
    }

    fn run_until_kicked(&self, bus: &Bus) -> Result<(), Exit> {
        let mut fd = self.fd();
        loop {
            match fd.run() {
                Ok(VcpuExit::IoIn(port, data)) => bus.read_port(port, data),
                Ok(VcpuExit::IoOut(port, data)) => bus.write_port(port, data)?,
                Ok(VcpuExit::MmioRead(address, data)) => bus.read_memory(address, data),
                Ok(VcpuExit::MmioWrite(address, data)) => bus.write_memory(address, data)?,
                Ok(VcpuExit::Shutdown) => return Err(Exit::TripleFault),
                Ok(exit) => return Err(failure(&format!("KVM gave up with {exit:?}"))),
                // KVM completes the last access before it looks at the flag. So this, and only
                // this, is where a vCPU has no half-done instruction and may pause.
                Err(error) if error.errno() == libc::EINTR => return Ok(()),
                // A waiting vCPU has been woken by the guest.
                Err(error) if error.errno() == libc::EAGAIN => {}
                Err(error) => return Err(failure(&error.to_string())),
            }
        }
    }

    fn fd(&self) -> MutexGuard<'_, VcpuFd> {
        self.fd.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The guest's clocks run on through a pause, so its watchdogs must be told not to mind.
fn excuse_pause(vcpu: &VcpuFd) -> io::Result<()> {
    match vcpu.kvmclock_ctrl() {
        // `EINVAL` means that the guest does not use kvmclock yet.
        Err(error) if error.errno() != libc::EINVAL => Err(error.into()),
        _ => Ok(()),
    }
}

fn failure(cause: &str) -> Exit {
    Exit::MonitorFailure(format!("cannot run a vCPU: {cause}"))
}
