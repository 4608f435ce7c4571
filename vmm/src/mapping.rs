//! The monitor's two kinds of memory mapping: guest RAM, and a vCPU's exit flag.

#![expect(unsafe_code, reason = "mapping memory, and lending it to KVM")]

use std::ffi::c_void;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use caged_devices::Memory;
use kvm_bindings::{kvm_run, kvm_userspace_memory_region};
use kvm_ioctls::{VcpuFd, VmFd};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion, GuestRegionMmap, MmapRegion};

use crate::layout;

const HUGE_PAGE: usize = 2 << 20;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

struct Mapping {
    start: *mut c_void,
    len: usize,
}

// SAFETY: A mapping belongs to the process, not to a thread, and this type never accesses it.
unsafe impl Send for Mapping {}
// SAFETY: As above.
unsafe impl Sync for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: We mapped this range, and its owner has dropped all that points into it.
        let _ = unsafe { mm::munmap(self.start, self.len) };
    }
}

/// A guest's RAM. It is private, and takes host memory only as the guest touches it.
pub(crate) struct Ram {
    memory: Memory,
    mapping: Option<Mapping>,
}

impl Ram {
    pub(crate) fn new(size: u64) -> io::Result<Self> {
        // KVM uses a huge page only where host and guest addresses are aligned alike, which Linux
        // before 6.7 leaves to chance. The slack lets us choose.
        let len = usize::try_from(size).map_err(io::Error::other)? + HUGE_PAGE;
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: The kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, flags) }?;
        let mapping = Mapping { start, len };
        // SAFETY: The range is ours, and none of this advice changes its content.
        let advise = |advice| unsafe { mm::madvise(start, len, advice) };
        advise(Advice::LinuxDontDump)?;
        advise(Advice::LinuxDontFork)?;
        // A boot is mostly first touches. A host without huge pages refuses, and is only slower.
        let _ = advise(Advice::LinuxHugepage);

        let mut next = start.cast::<u8>().map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        let mut regions = Vec::new();
        for (guest_address, len) in layout::ram_ranges(size) {
            let len = usize::try_from(len).map_err(io::Error::other)?;
            let (protection, flags) = (READ_WRITE.bits().cast_signed(), flags.bits().cast_signed());
            // SAFETY: The ranges add up to `size`, so each lies within the mapping, and `drop`
            // keeps the mapping for as long as any region lives.
            let region = unsafe { MmapRegion::build_raw(next, len, protection, flags) };
            regions.extend(GuestRegionMmap::new(region.map_err(io::Error::other)?, guest_address));
            next = next.wrapping_add(len);
        }
        let memory = Memory::from_regions(regions).map_err(io::Error::other)?;
        Ok(Self { memory, mapping: Some(mapping) })
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Makes this the RAM of `vm`. Its vCPUs must hold a clone of [`memory`](Self::memory).
    pub(crate) fn lend_to(&self, vm: &VmFd) -> io::Result<()> {
        for (slot, region) in (0..).zip(self.memory.iter()) {
            let region = kvm_userspace_memory_region {
                slot,
                flags: 0,
                guest_phys_addr: region.start_addr().0,
                memory_size: region.len(),
                userspace_addr: region.as_ptr() as u64,
            };
            // SAFETY: The regions do not overlap, and stay mapped while a vCPU can run.
            unsafe { vm.set_user_memory_region(region) }?;
        }
        Ok(())
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        // The regions do not own the mapping. Should a clone of one outlive us, leaking is safe.
        let regions: Vec<_> = self.memory.iter().map(GuestRegionMmap::get_mmap).collect();
        self.memory = Memory::new();
        if regions.iter().any(|region| Arc::strong_count(region) > 1) {
            std::mem::forget(self.mapping.take());
        }
    }
}

/// A vCPU's `immediate_exit` flag, in a second mapping so that other threads can set it.
pub(crate) struct ExitFlag(Mapping);

impl ExitFlag {
    pub(crate) fn new(vcpu: &VcpuFd) -> io::Result<Self> {
        let len = size_of::<kvm_run>();
        // SAFETY: `vcpu` keeps its descriptor open for this call.
        let fd = unsafe { BorrowedFd::borrow_raw(vcpu.as_raw_fd()) };
        // SAFETY: The kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, fd, 0) }?;
        Ok(Self(Mapping { start, len }))
    }

    pub(crate) fn set(&self, value: bool) {
        let flag = self.0.start.cast::<u8>().wrapping_add(offset_of!(kvm_run, immediate_exit));
        // SAFETY: The byte lies within the mapping, and the monitor only ever writes it from here.
        unsafe { AtomicU8::from_ptr(flag) }.store(value.into(), Ordering::SeqCst);
    }
}
