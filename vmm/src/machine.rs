//! The KVM side of a VM: its RAM, interrupt controllers and vCPUs.
//!
//! The order matters for speed. A change of memory slots waits for a grace period, which
//! registering an in-kernel device makes slow on recent hosts. So RAM comes first, then the
//! interrupt controllers, then the vCPUs (a hidden slot on Intel), and the ioeventfds last.

use caged_devices::{Memory, QUEUE_NOTIFY_OFFSET, Transport};
use kvm_bindings::{
    KVM_CAP_PMU_CAPABILITY, KVM_MAX_CPUID_ENTRIES, KVM_PMU_CAP_DISABLE, kvm_enable_cap,
};
use kvm_ioctls::{IoEventAddress, Kvm, NoDatamatch, VmFd};
use vm_memory::GuestAddress;
use vmm_sys_util::eventfd::EventFd;

use crate::error::Context;
use crate::mapping::Ram;
use crate::vcpu::Vcpu;
use crate::{Error, layout};

const CREATE_ATTEMPTS: usize = 5;

pub(crate) struct Machine {
    /// Dropped before the RAM, so that KVM does not follow the unmapping page by page.
    vm: VmFd,
    ram: Ram,
}

impl Machine {
    /// There is no PIT: a guest with kvmclock and a TSC-deadline timer does not use one.
    pub(crate) fn new(kvm: &Kvm, ram: Ram) -> Result<Self, Error> {
        let vm = create_vm(kvm).to("create a KVM VM")?;
        vm.set_tss_address(layout::TSS).to("place the task state segment")?;
        ram.lend_to(&vm).to("give the guest its memory")?;
        vm.create_irq_chip().to("create the interrupt controllers")?;
        let mut no_counters = kvm_enable_cap { cap: KVM_CAP_PMU_CAPABILITY, ..Default::default() };
        no_counters.args[0] = KVM_PMU_CAP_DISABLE.into();
        // Before Linux 5.18, or with the PMU off already, this fails and CPUID alone hides it.
        let _ = vm.enable_cap(&no_counters);
        Ok(Self { vm, ram })
    }

    pub(crate) fn memory(&self) -> &Memory {
        self.ram.memory()
    }

    /// The first vCPU starts at `entry`, and the others wait for it to wake them.
    pub(crate) fn create_vcpus(
        &self,
        kvm: &Kvm,
        count: u8,
        entry: GuestAddress,
    ) -> Result<Vec<Vcpu>, Error> {
        let supported = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).to("read KVM's CPUID")?;
        (0..count).map(|index| Vcpu::new(&self.vm, &supported, index, count, entry)).collect()
    }

    pub(crate) fn connect_interrupt(&self, line: &EventFd, irq: u8) -> Result<(), Error> {
        self.vm.register_irqfd(line, irq.into()).to("connect an interrupt")
    }

    /// Lets kicks and interrupts pass between guest and worker without leaving the kernel.
    pub(crate) fn connect(&self, device: &Transport, window: u64, irq: u8) -> Result<(), Error> {
        let doorbell = IoEventAddress::Mmio(window + QUEUE_NOTIFY_OFFSET);
        self.vm.register_ioevent(device.kick(), &doorbell, NoDatamatch).to("connect a doorbell")?;
        self.connect_interrupt(device.interrupt_line(), irq)
    }
}

/// On a busy host this can be interrupted even with no signal pending.
fn create_vm(kvm: &Kvm) -> Result<VmFd, kvm_ioctls::Error> {
    for _ in 1..CREATE_ATTEMPTS {
        match kvm.create_vm() {
            Err(error) if error.errno() == libc::EINTR => {}
            result => return result,
        }
    }
    kvm.create_vm()
}
