//! A vCPU's time stamp counter, set by its offset from the host's.
//!
//! Writing the counters one after another would leave them apart by the time that takes. And before
//! Linux 6.7, KVM ignores a write of less than a second's worth, which is what a young guest has.

#![expect(unsafe_code, reason = "kvm-ioctls has vCPU attributes for Arm only")]

use std::ffi::c_ulong;
use std::io;

use kvm_bindings::{KVM_VCPU_TSC_CTRL, KVM_VCPU_TSC_OFFSET, KVMIO, kvm_device_attr};
use kvm_ioctls::VcpuFd;
use vmm_sys_util::ioctl::ioctl_with_ref;
use vmm_sys_util::ioctl_iow_nr;

use super::msrs;

ioctl_iow_nr!(KVM_SET_DEVICE_ATTR, KVMIO, 0xe1, kvm_device_attr);
ioctl_iow_nr!(KVM_GET_DEVICE_ATTR, KVMIO, 0xe2, kvm_device_attr);

/// Hosts measure the same frequency a little differently, and guests put up with this much.
const TOLERANCE_PPM: u64 = 250;

/// Scales the counter if this host's runs at another speed.
pub(super) fn match_frequency(vcpu: &VcpuFd, khz: u32) -> io::Result<()> {
    let difference = u64::from(vcpu.get_tsc_khz()?.abs_diff(khz));
    if difference * 1_000_000 > u64::from(khz) * TOLERANCE_PPM {
        vcpu.set_tsc_khz(khz)?;
    }
    Ok(())
}

/// Returns `None` before Linux 5.16.
pub(super) fn offset(vcpu: &VcpuFd) -> Option<u64> {
    transfer_offset(vcpu, KVM_GET_DEVICE_ATTR(), 0).ok()
}

pub(super) fn set_offset(vcpu: &VcpuFd, offset: u64) -> io::Result<()> {
    transfer_offset(vcpu, KVM_SET_DEVICE_ATTR(), offset).map(drop)
}

/// The offset with which the counter would read `value` now.
pub(super) fn offset_for(vcpu: &VcpuFd, value: u64) -> Option<u64> {
    let now = msrs::find(&msrs::read(vcpu, &[msrs::TSC]).ok()?, msrs::TSC)?;
    Some(offset(vcpu)?.wrapping_add(value.wrapping_sub(now)))
}

fn transfer_offset(vcpu: &VcpuFd, request: c_ulong, mut offset: u64) -> io::Result<u64> {
    let attribute = kvm_device_attr {
        group: KVM_VCPU_TSC_CTRL,
        attr: KVM_VCPU_TSC_OFFSET.into(),
        addr: (&raw mut offset).expose_provenance() as u64,
        flags: 0,
    };
    // SAFETY: Both requests read the attribute, and touch only the `u64` that it points to.
    match unsafe { ioctl_with_ref(vcpu, request, &attribute) } {
        0 => Ok(offset),
        _ => Err(io::Error::last_os_error()),
    }
}
