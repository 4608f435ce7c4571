//! Where everything is in the guest's physical address space.

use std::ops::RangeInclusive;

use vm_memory::GuestAddress;

pub(crate) const MIB: u64 = 1 << 20;

pub(crate) const VCPUS: RangeInclusive<u8> = 1..=8;
pub(crate) const MEMORY_MIB: RangeInclusive<u32> = 128..=8192;

/// The BIOS word in which Linux says whether a reboot is warm.
pub(crate) const REBOOT_MODE: GuestAddress = GuestAddress(0x472);
pub(crate) const GDT: GuestAddress = GuestAddress(0x500);
pub(crate) const ZERO_PAGE: GuestAddress = GuestAddress(0x7000);
pub(crate) const BOOT_STACK: GuestAddress = GuestAddress(0x8ff0);
pub(crate) const PML4: GuestAddress = GuestAddress(0x9000);
pub(crate) const PDPT: GuestAddress = GuestAddress(0xa000);
pub(crate) const PAGE_DIRECTORY: GuestAddress = GuestAddress(0xb000);
pub(crate) const COMMAND_LINE: GuestAddress = GuestAddress(0x2_0000);
/// With the final NUL.
pub(crate) const COMMAND_LINE_CAPACITY: usize = 2048;
/// The last KiB of base memory, which is where Linux looks early on.
pub(crate) const MP_TABLE: GuestAddress = GuestAddress(0x9_fc00);
pub(crate) const HIGH_MEMORY: GuestAddress = GuestAddress(MIB);
/// The boot page tables map this much, and the kernel must lie within it.
pub(crate) const IDENTITY_MAPPED: u64 = 1 << 30;

/// From here to 4 GiB there are devices instead of RAM.
pub(crate) const HOLE: u64 = 3 << 30;
const HOLE_END: u64 = 4 << 30;
pub(crate) const VIRTIO_WINDOWS: u64 = 0xd000_0000;
pub(crate) const IO_APIC: u32 = 0xfec0_0000;
pub(crate) const LOCAL_APIC: u32 = 0xfee0_0000;
/// Three pages that KVM needs on Intel.
pub(crate) const TSS: usize = 0xfffb_d000;

pub(crate) const SERIAL_IRQ: u8 = 4;
pub(crate) const VIRTIO_IRQS: RangeInclusive<u8> = 5..=23;

/// The start and length of each stretch of RAM.
pub(crate) fn ram_ranges(size: u64) -> impl Iterator<Item = (GuestAddress, u64)> {
    [(GuestAddress(0), size.min(HOLE)), (GuestAddress(HOLE_END), size.saturating_sub(HOLE))]
        .into_iter()
        .filter(|&(_, len)| len > 0)
}

/// The window and interrupt of each virtio device, in order. When the pins run out, they are shared.
pub(crate) fn virtio_slots() -> impl Iterator<Item = (u64, u8)> {
    (0..).map(|index| VIRTIO_WINDOWS + index * caged_devices::WINDOW_SIZE).zip(VIRTIO_IRQS.cycle())
}
