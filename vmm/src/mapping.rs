//! Memory mappings, and the one through which a vCPU is told to leave the guest.

#![expect(unsafe_code, reason = "mapping memory")]

use std::ffi::c_void;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicU8, Ordering};

use kvm_bindings::kvm_run;
use kvm_ioctls::VcpuFd;
use rustix::mm::{self, MapFlags, ProtFlags};

pub(crate) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
pub(crate) const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// A range of this process's addresses, which is unmapped when this is dropped.
pub(crate) struct Mapping {
    start: *mut c_void,
    len: usize,
}

// SAFETY: A mapping belongs to the process, not to a thread, and this type never accesses it.
unsafe impl Send for Mapping {}
// SAFETY: As above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn anonymous(len: usize) -> io::Result<Self> {
        // SAFETY: The kernel chooses the address, so nothing is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, PRIVATE) }?;
        Ok(Self { start, len })
    }

    fn shared(file: impl AsFd, len: usize) -> io::Result<Self> {
        // SAFETY: The kernel chooses the address, so nothing is replaced.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, file, 0) }?;
        Ok(Self { start, len })
    }

    pub(crate) fn start(&self) -> *mut u8 {
        self.start.cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: We mapped this range, and its owner has dropped all that points into it.
        let _ = unsafe { mm::munmap(self.start, self.len) };
    }
}

/// A vCPU's `immediate_exit` flag, in a second mapping so that other threads can set it.
pub(crate) struct ExitFlag(Mapping);

impl ExitFlag {
    pub(crate) fn new(vcpu: &VcpuFd) -> io::Result<Self> {
        // SAFETY: `vcpu` keeps its descriptor open for this call.
        let fd = unsafe { BorrowedFd::borrow_raw(vcpu.as_raw_fd()) };
        Mapping::shared(fd, size_of::<kvm_run>()).map(Self)
    }

    pub(crate) fn set(&self, value: bool) {
        let flag = self.0.start().wrapping_add(offset_of!(kvm_run, immediate_exit));
        // SAFETY: The byte lies within the mapping, and the monitor only ever writes it from here.
        unsafe { AtomicU8::from_ptr(flag) }.store(value.into(), Ordering::SeqCst);
    }
}
