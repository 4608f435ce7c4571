//! The processor state that firmware would leave, as Linux's 64-bit boot protocol wants it.

use std::io;

use caged_devices::Memory;
use kvm_bindings::{kvm_dtable, kvm_regs, kvm_segment};
use kvm_ioctls::VcpuFd;
use vm_memory::{Bytes, GuestAddress, GuestMemoryError};

use super::msrs;
use crate::layout;

/// The protocol fixes the selectors: flat code at 0x10 and flat data at 0x18.
const GDT: [u64; 4] = [0, 0, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff];
const GDT_LIMIT: u16 = 31;

const PAGE_PRESENT_WRITABLE: u64 = 0b11;
const PAGE_HUGE: u64 = 1 << 7;
const CR0_PROTECTED: u64 = 1;
const CR0_MATH_PRESENT: u64 = 1 << 4;
const CR0_PAGING: u64 = 1 << 31;
const CR4_PAE: u64 = 1 << 5;
const EFER_LONG_MODE_ENABLED_AND_ACTIVE: u64 = 1 << 8 | 1 << 10;
const RFLAGS_ALWAYS_SET: u64 = 1 << 1;

const MSR_MISC_ENABLE: u32 = 0x1a0;
const FAST_STRINGS: u64 = 1;
const MSR_MTRR_DEFAULT_TYPE: u32 = 0x2ff;
const MTRR_ENABLED_WRITE_BACK: u64 = 0x806;

const APIC_LINT0: usize = 0x350;
const APIC_LINT1: usize = 0x360;
const DELIVER_EXTERNAL: u32 = 0b111 << 8;
const DELIVER_NMI: u32 = 0b100 << 8;

/// Writes the GDT, and page tables that map low memory to itself.
pub(crate) fn write_boot_tables(memory: &Memory) -> Result<(), GuestMemoryError> {
    memory.write_obj(GDT, layout::GDT)?;
    memory.write_obj(layout::PDPT.0 | PAGE_PRESENT_WRITABLE, layout::PML4)?;
    memory.write_obj(layout::PAGE_DIRECTORY.0 | PAGE_PRESENT_WRITABLE, layout::PDPT)?;
    let pages = (0..layout::IDENTITY_MAPPED).step_by(2 << 20);
    let entries = pages.flat_map(|page| (page | PAGE_HUGE | PAGE_PRESENT_WRITABLE).to_le_bytes());
    memory.write_slice(&entries.collect::<Vec<_>>(), layout::PAGE_DIRECTORY)
}

/// A new vCPU's system-call MSRs are zero already, and KVM lines up the TSCs as it makes them.
pub(super) fn set_msrs(vcpu: &VcpuFd) -> io::Result<()> {
    msrs::write(
        vcpu,
        &[(MSR_MISC_ENABLE, FAST_STRINGS), (MSR_MTRR_DEFAULT_TYPE, MTRR_ENABLED_WRITE_BACK)],
    )
}

pub(super) fn enter_long_mode(vcpu: &VcpuFd, entry: GuestAddress) -> io::Result<()> {
    let flat = kvm_segment { limit: u32::MAX, present: 1, s: 1, g: 1, ..Default::default() };
    let data = kvm_segment { selector: 0x18, type_: 0x3, db: 1, ..flat };
    let mut special = vcpu.get_sregs()?;
    special.cs = kvm_segment { selector: 0x10, type_: 0xb, l: 1, ..flat };
    (special.ds, special.es, special.fs, special.gs, special.ss) = (data, data, data, data, data);
    // VT-x enters a 64-bit guest only with a busy 64-bit task state segment.
    special.tr = kvm_segment { limit: 0xffff, type_: 0xb, present: 1, ..Default::default() };
    special.gdt = kvm_dtable { base: layout::GDT.0, limit: GDT_LIMIT, ..Default::default() };
    special.idt = kvm_dtable::default();
    // This also clears the bits that turn the caches off at reset.
    special.cr0 = CR0_PROTECTED | CR0_MATH_PRESENT | CR0_PAGING;
    special.cr3 = layout::PML4.0;
    special.cr4 = CR4_PAE;
    special.efer = EFER_LONG_MODE_ENABLED_AND_ACTIVE;
    vcpu.set_sregs(&special)?;
    Ok(vcpu.set_regs(&kvm_regs {
        rip: entry.0,
        rsi: layout::ZERO_PAGE.0,
        rsp: layout::BOOT_STACK.0,
        rflags: RFLAGS_ALWAYS_SET,
        ..Default::default()
    })?)
}

/// Virtual wire mode, as the MP table declares it.
pub(super) fn wire_local_interrupts(vcpu: &VcpuFd) -> io::Result<()> {
    let mut apic = vcpu.get_lapic()?;
    for (register, value) in [(APIC_LINT0, DELIVER_EXTERNAL), (APIC_LINT1, DELIVER_NMI)] {
        apic.regs[register..][..4].copy_from_slice(&value.to_le_bytes().map(u8::cast_signed));
    }
    Ok(vcpu.set_lapic(&apic)?)
}
