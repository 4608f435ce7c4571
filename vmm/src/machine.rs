//! The KVM side of a VM: its RAM, interrupt controllers and vCPUs.
//!
//! The order matters for speed. A change of memory slots waits for a grace period, which
//! registering an in-kernel device makes slow on recent hosts. So RAM comes first, then the
//! interrupt controllers, then the vCPUs (a hidden slot on Intel), and the ioeventfds last.

use std::fs::File;
use std::io;
use std::sync::Arc;

use caged_devices::{QUEUE_ACKNOWLEDGEMENT, QUEUE_NOTIFY_OFFSET, Transport};
use kvm_bindings::{
    KVM_CAP_PMU_CAPABILITY, KVM_IRQCHIP_IOAPIC, KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE,
    KVM_MEM_LOG_DIRTY_PAGES, KVM_PMU_CAP_DISABLE, kvm_clock_data, kvm_enable_cap, kvm_irqchip,
};
use kvm_ioctls::{IoEventAddress, Kvm, NoDatamatch, VmFd};
use serde::{Deserialize, Serialize};
use vm_memory::GuestAddress;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EventFd};

use crate::error::Context;
use crate::ram::{PageSet, Ram};
use crate::vcpu::{self, Processor, Vcpu, VcpuState};
use crate::{Error, Host, layout};

const CREATE_ATTEMPTS: usize = 5;
const IRQCHIPS: [u32; 3] = [KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_IRQCHIP_IOAPIC];

pub(crate) struct Machine {
    vcpus: Vec<Arc<Vcpu>>,
    /// Dropped before the RAM, so that KVM does not follow the unmapping page by page.
    vm: VmFd,
    ram: Ram,
    processor: Processor,
    pagemap: Option<File>,
}

/// All that KVM holds of a paused VM.
#[derive(Serialize, Deserialize)]
pub(crate) struct MachineState {
    pub(crate) processor: Processor,
    pub(crate) vcpus: Vec<VcpuState>,
    irqchips: Vec<kvm_irqchip>,
    clock_ns: u64,
}

impl Machine {
    /// The first vCPU starts at `entry`, and the others wait for it to wake them.
    pub(crate) fn power_on(
        mut host: Host,
        ram: Ram,
        vcpus: u8,
        entry: GuestAddress,
    ) -> Result<Self, Error> {
        let kvm = host.take_kvm()?;
        let machine = Self::new(&kvm, ram, 0, Processor::of_host(&kvm)?, vcpus)?;
        for (index, vcpu) in machine.vcpus.iter().enumerate() {
            vcpu.power_on((index == 0).then_some(entry))?;
        }
        Ok(Self { pagemap: host.pagemap, ..machine })
    }

    /// `ram` must have its content, because KVM writes to it here. Writes are logged from the start.
    pub(crate) fn restore(kvm: &Kvm, ram: Ram, state: &MachineState) -> Result<Self, Error> {
        let vcpus = u8::try_from(state.vcpus.len()).unwrap_or(u8::MAX);
        let machine = Self::new(kvm, ram, KVM_MEM_LOG_DIRTY_PAGES, state.processor.clone(), vcpus)?;
        vcpu::restore_all(&machine.vcpus, &state.vcpus)?;
        // With no flags, KVM does not add the time that has passed since the save.
        let clock = kvm_clock_data { clock: state.clock_ns, ..Default::default() };
        machine.vm.set_clock(&clock).to("restore the clock")?;
        for chip in &state.irqchips {
            machine.vm.set_irqchip(chip).to("restore an interrupt controller")?;
        }
        Ok(machine)
    }

    /// There is no PIT: a guest with kvmclock and a TSC-deadline timer does not use one.
    fn new(
        kvm: &Kvm,
        ram: Ram,
        slot_flags: u32,
        processor: Processor,
        vcpus: u8,
    ) -> Result<Self, Error> {
        let vm = create_vm(kvm).to("create a KVM VM")?;
        vm.set_tss_address(layout::TSS).to("place the task state segment")?;
        ram.lend_to(&vm, slot_flags).to("give the guest its memory")?;
        vm.create_irq_chip().to("create the interrupt controllers")?;
        let mut no_counters = kvm_enable_cap { cap: KVM_CAP_PMU_CAPABILITY, ..Default::default() };
        no_counters.args[0] = KVM_PMU_CAP_DISABLE.into();
        // Before Linux 5.18, or with the PMU off already, this fails and CPUID alone hides it.
        let _ = vm.enable_cap(&no_counters);
        let vcpus = (0..vcpus).map(|index| Vcpu::new(&vm, &processor, index, vcpus).map(Arc::new));
        Ok(Self { vcpus: vcpus.collect::<Result<_, _>>()?, vm, ram, processor, pagemap: None })
    }

    pub(crate) fn ram(&self) -> &Ram {
        &self.ram
    }

    /// The pages that may hold something, in a machine that was powered on.
    pub(crate) fn touched(&self) -> PageSet {
        self.ram.touched(self.pagemap.as_ref())
    }

    pub(crate) fn vcpus(&self) -> &[Arc<Vcpu>] {
        &self.vcpus
    }

    /// The vCPUs and the devices must be paused.
    pub(crate) fn save(&self) -> Result<MachineState, Error> {
        let vcpus = self.vcpus.iter().map(|vcpu| vcpu.save(&self.processor));
        let vcpus = vcpus.collect::<Result<_, _>>().to("save a vCPU")?;
        let mut irqchips = IRQCHIPS.map(|chip_id| kvm_irqchip { chip_id, ..Default::default() });
        for chip in &mut irqchips {
            self.vm.get_irqchip(chip).to("save an interrupt controller")?;
        }
        let clock_ns = self.vm.get_clock().to("save the clock")?.clock;
        Ok(MachineState {
            processor: self.processor.clone(),
            vcpus,
            irqchips: irqchips.into(),
            clock_ns,
        })
    }

    /// From now on KVM logs the guest's writes, for which it gives up huge pages.
    pub(crate) fn log_writes(&self) -> Result<(), Error> {
        self.ram.lend_to(&self.vm, KVM_MEM_LOG_DIRTY_PAGES).to("start logging the guest's writes")
    }

    /// Moves the pages that guest and devices have written from their logs into `written`.
    pub(crate) fn collect_writes(&self, written: &mut PageSet) -> Result<(), Error> {
        self.ram.collect_writes(&self.vm, written).to("read the log of the guest's writes")
    }

    pub(crate) fn connect_interrupt(&self, line: &EventFd, irq: u8) -> Result<(), Error> {
        self.vm.register_irqfd(line, irq.into()).to("connect an interrupt")
    }

    /// Lets kicks and interrupts pass between guest and worker without leaving the kernel.
    pub(crate) fn connect(&self, device: &Transport, window: u64, irq: u8) -> Result<(), Error> {
        let doorbell = IoEventAddress::Mmio(window + QUEUE_NOTIFY_OFFSET);
        self.vm.register_ioevent(device.kick(), &doorbell, NoDatamatch).to("connect a doorbell")?;
        self.drop_acknowledgements(window).to("connect an interrupt")?;
        self.connect_interrupt(device.interrupt_line(), irq)
    }

    /// Halves the exits to the monitor that an interrupt takes. KVM keeps the event, unread.
    fn drop_acknowledgements(&self, window: u64) -> io::Result<()> {
        let (offset, value) = QUEUE_ACKNOWLEDGEMENT;
        let register = IoEventAddress::Mmio(window + offset);
        Ok(self.vm.register_ioevent(&EventFd::new(EFD_CLOEXEC)?, &register, value)?)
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
