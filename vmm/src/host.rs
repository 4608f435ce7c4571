//! The two files that the monitor would open by itself.

#![expect(unsafe_code, reason = "KVM's wrapper takes only a raw descriptor")]

use std::fs::File;
use std::os::fd::{FromRawFd, IntoRawFd};

use kvm_ioctls::Kvm;

use crate::{KvmUnavailable, probe};

/// How a VM gets to `/dev/kvm` and `/proc/self/pagemap`. By default it opens them.
#[derive(Debug, Default)]
pub struct Host {
    kvm: Option<File>,
    pub(crate) pagemap: Option<File>,
}

impl Host {
    /// For a process that can open no files. Without its own `pagemap`, the first save of a VM
    /// that it booted has to read all of the RAM.
    pub fn from_open_files(kvm: File, pagemap: Option<File>) -> Self {
        Self { kvm: Some(kvm), pagemap }
    }

    pub(crate) fn take_kvm(&mut self) -> Result<Kvm, KvmUnavailable> {
        // SAFETY: The descriptor is open, and `Kvm` becomes its only owner.
        let wrap = |file: File| unsafe { Kvm::from_raw_fd(file.into_raw_fd()) };
        self.kvm.take().map(wrap).map_or_else(probe::open, Ok)
    }
}
