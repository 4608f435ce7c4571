//! What a snapshot holds of a vCPU. In both directions, the order of the calls matters.

#![expect(unsafe_code, reason = "KVM decides how much of an XSAVE area it reads")]

use std::io;
use std::sync::Arc;

use kvm_bindings::{
    kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_regs, kvm_sregs, kvm_vcpu_events, kvm_xcrs,
    kvm_xsave,
};
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};

use super::msrs::{self, Msr};
use super::{Processor, Vcpu, excuse_pause, tsc};
use crate::Error;
use crate::error::Context;

#[derive(Serialize, Deserialize)]
pub(crate) struct VcpuState {
    mp_state: kvm_mp_state,
    registers: kvm_regs,
    special_registers: kvm_sregs,
    xsave: kvm_xsave,
    xcrs: kvm_xcrs,
    debug_registers: kvm_debugregs,
    local_apic: kvm_lapic_state,
    tsc_khz: u32,
    tsc_offset: Option<u64>,
    msrs: Vec<Msr>,
    events: kvm_vcpu_events,
}

impl Vcpu {
    /// The vCPU must be paused.
    pub(crate) fn save(&self, processor: &Processor) -> io::Result<VcpuState> {
        let fd = self.fd();
        Ok(VcpuState {
            // First, because reading it takes in pending start-up interrupts, which change the rest.
            mp_state: fd.get_mp_state()?,
            registers: fd.get_regs()?,
            special_registers: fd.get_sregs()?,
            xsave: fd.get_xsave()?,
            xcrs: fd.get_xcrs()?,
            debug_registers: fd.get_debug_regs()?,
            local_apic: fd.get_lapic()?,
            tsc_khz: fd.get_tsc_khz()?,
            tsc_offset: tsc::offset(&fd),
            msrs: msrs::read(&fd, &processor.msrs)?,
            // Last, because the other calls can change them.
            events: fd.get_vcpu_events()?,
        })
    }
}

/// Gives each new vCPU its state, and all of them counters that agree as they did before.
pub(crate) fn restore_all(vcpus: &[Arc<Vcpu>], states: &[VcpuState]) -> Result<(), Error> {
    let pairs = || vcpus.iter().map(|vcpu| vcpu.fd()).zip(states);
    for (fd, state) in pairs() {
        tsc::match_frequency(&fd, state.tsc_khz).to("run the guest's TSC at its saved speed")?;
    }
    let shift = pairs().next().and_then(|(fd, first)| {
        let offset = tsc::offset_for(&fd, msrs::find(&first.msrs, msrs::TSC)?)?;
        Some(offset.wrapping_sub(first.tsc_offset?))
    });
    for (fd, state) in pairs() {
        let offset = state.tsc_offset.zip(shift).map(|(saved, shift)| saved.wrapping_add(shift));
        state.restore(&fd, offset).to("restore a vCPU")?;
    }
    Ok(())
}

impl VcpuState {
    fn restore(&self, fd: &VcpuFd, tsc_offset: Option<u64>) -> io::Result<()> {
        fd.set_mp_state(self.mp_state)?;
        fd.set_regs(&self.registers)?;
        fd.set_sregs(&self.special_registers)?;
        // SAFETY: KVM reads beyond `kvm_xsave` only for a vCPU with AMX, which ours never have.
        unsafe { fd.set_xsave(&self.xsave) }?;
        fd.set_xcrs(&self.xcrs)?;
        fd.set_debug_regs(&self.debug_registers)?;
        // This needs its base from the special registers, and the deadline MSR needs this.
        fd.set_lapic(&self.local_apic)?;
        let mut values = in_order_of_writing(&self.msrs);
        if let Some(offset) = tsc_offset {
            tsc::set_offset(fd, offset)?;
            values.retain(|&(index, _)| index != msrs::TSC);
        }
        msrs::write(fd, &values)?;
        // Setting the registers has cleared any pending exception.
        fd.set_vcpu_events(&self.events)?;
        excuse_pause(fd)
    }
}

fn in_order_of_writing(saved: &[Msr]) -> Vec<Msr> {
    let mut values = saved.to_vec();
    // It is zero in a new vCPU, and on some hosts each write to it is a line in the kernel's log.
    values.retain(|&msr| msr != (msrs::DEBUG_CONTROL, 0));
    values.sort_by_key(|&(index, _)| match index {
        // Enabling async page faults wakes all tasks that waited for one, through this vector.
        msrs::ASYNC_PAGE_FAULT_VECTOR => 0,
        // KVM arms the timer from the counter as it then stands.
        msrs::TSC_DEADLINE => 2,
        _ => 1,
    });
    // Zero can mean that the timer fired after the APIC was read. One interrupt too many is
    // harmless, but with one too few the guest's sleepers never wake.
    if let Some((msrs::TSC_DEADLINE, deadline @ 0)) = values.last_mut() {
        *deadline = msrs::find(saved, msrs::TSC).unwrap_or(0);
    }
    values
}

#[cfg(test)]
mod tests {
    use super::msrs::{ASYNC_PAGE_FAULT_VECTOR as VECTOR, TSC, TSC_DEADLINE};
    use super::*;

    #[test]
    fn the_deadline_comes_last_and_is_never_zero() {
        for (saved, written) in [(0, 500), (900, 900)] {
            let values = in_order_of_writing(&[(TSC_DEADLINE, saved), (TSC, 500), (VECTOR, 243)]);
            assert_eq!(values, [(VECTOR, 243), (TSC, 500), (TSC_DEADLINE, written)]);
        }
    }
}
