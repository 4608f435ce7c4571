//! Whether this host can run Linux under KVM.

use std::arch::x86_64::__cpuid;
use std::io;

use kvm_ioctls::{Cap, Kvm};

const REQUIRED: [Cap; 6] = [
    Cap::Irqchip,
    Cap::Irqfd,
    Cap::IoeventfdNoLength,
    Cap::ImmediateExit,
    Cap::TscDeadlineTimer,
    Cap::UserMemory,
];

/// Why this host cannot run VMs. Each message names the cause and what mends it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KvmUnavailable {
    /// The processor could, but there is no `/dev/kvm`.
    #[error(
        "/dev/kvm is missing: load the kvm_intel or kvm_amd module, or pass the device into this \
         container"
    )]
    Missing,
    /// The processor has neither VT-x nor AMD-V. A `/dev/kvm` on such a host cannot boot Linux.
    #[error(
        "this processor offers no hardware virtualization (vmx or svm): enable it in the firmware, \
         or enable nested virtualization if this machine is itself a VM"
    )]
    NoHardwareSupport,
    /// This user may not open `/dev/kvm`.
    #[error("this user may not open /dev/kvm: run `sudo usermod -aG kvm $USER`, then log in again")]
    PermissionDenied,
    /// KVM is there, but does not work.
    #[error("KVM cannot be used: {0}")]
    Other(io::Error),
}

/// Checks, without making a VM, that this host can boot Linux under KVM.
pub fn probe() -> Result<(), KvmUnavailable> {
    if !has_hardware_support() {
        return Err(KvmUnavailable::NoHardwareSupport);
    }
    let kvm = open()?;
    match REQUIRED.into_iter().find(|&capability| !kvm.check_extension(capability)) {
        Some(capability) => Err(KvmUnavailable::Other(io::Error::other(format!(
            "it lacks the {capability:?} capability, so upgrade the host's kernel"
        )))),
        None => Ok(()),
    }
}

/// Opens any KVM, even one in software, which can still run a guest made for it.
pub(crate) fn open() -> Result<Kvm, KvmUnavailable> {
    Kvm::new().map_err(|error| match error.errno() {
        _ if !has_hardware_support() => KvmUnavailable::NoHardwareSupport,
        libc::ENOENT | libc::ENODEV | libc::ENXIO => KvmUnavailable::Missing,
        libc::EACCES | libc::EPERM => KvmUnavailable::PermissionDenied,
        _ => KvmUnavailable::Other(error.into()),
    })
}

fn has_hardware_support() -> bool {
    let vmx = __cpuid(1).ecx & 1 << 5 != 0;
    vmx || __cpuid(0x8000_0001).ecx & 1 << 2 != 0
}
