//! Which model-specific registers a vCPU has, and moving them in and out of KVM.

use std::io;
use std::ops::Range;

use kvm_bindings::{KVM_MAX_MSR_ENTRIES, Msrs, kvm_msr_entry};
use kvm_ioctls::{Kvm, VcpuFd};

pub(super) const TSC: u32 = 0x10;
pub(super) const DEBUG_CONTROL: u32 = 0x1d9;
pub(super) const TSC_DEADLINE: u32 = 0x6e0;
pub(super) const ASYNC_PAGE_FAULT_VECTOR: u32 = 0x4b56_4d06;

/// What KVM keeps but does not list: the variable, fixed and default MTRRs, and 32 machine-check
/// banks.
const UNLISTED: [Range<u32>; 6] =
    [0x200..0x210, 0x250..0x251, 0x258..0x25a, 0x268..0x270, 0x2ff..0x300, 0x400..0x480];
/// The guest is not offered these, and writing some would turn the emulation on.
const HYPER_V: Range<u32> = 0x4000_0000..0x4000_0200;
/// KVM wants fewer than its maximum.
const PER_CALL: usize = KVM_MAX_MSR_ENTRIES - 1;

/// An index and a value.
pub(super) type Msr = (u32, u64);

/// All that can hold a guest's state, among them those of kvmclock and async page faults.
pub(super) fn indices(kvm: &Kvm) -> io::Result<Vec<u32>> {
    let listed = kvm.get_msr_index_list()?;
    let is_unlisted = |index: &u32| UNLISTED.iter().any(|range| range.contains(index));
    let listed = listed.as_slice().iter().copied();
    let listed = listed.filter(|index| !HYPER_V.contains(index) && !is_unlisted(index));
    Ok(listed.chain(UNLISTED.into_iter().flatten()).collect())
}

/// Leaves out those that this vCPU does not have.
pub(super) fn read(vcpu: &VcpuFd, mut indices: &[u32]) -> io::Result<Vec<Msr>> {
    let mut values = Vec::new();
    while !indices.is_empty() {
        let mut batch = batch(indices.iter().map(|&index| (index, 0)))?;
        // KVM stops at the first that it refuses, and returns a count instead of an error.
        let count = vcpu.get_msrs(&mut batch)?;
        values.extend(batch.as_slice()[..count].iter().map(|entry| (entry.index, entry.data)));
        indices = &indices[batch.as_slice().len().min(count + 1)..];
    }
    Ok(values)
}

/// Writes in the order given. A refusal is harmless only if the register has that value already.
pub(super) fn write(vcpu: &VcpuFd, mut values: &[Msr]) -> io::Result<()> {
    while !values.is_empty() {
        let batch = batch(values.iter().copied())?;
        let count = vcpu.set_msrs(&batch)?;
        if let Some(refused) = batch.as_slice().get(count)
            && read(vcpu, &[refused.index])? != [(refused.index, refused.data)]
        {
            return Err(io::Error::other(format!("KVM refused MSR {:#x}", refused.index)));
        }
        values = &values[batch.as_slice().len().min(count + 1)..];
    }
    Ok(())
}

pub(super) fn find(values: &[Msr], wanted: u32) -> Option<u64> {
    values.iter().find_map(|&(index, value)| (index == wanted).then_some(value))
}

/// As many of `values` as one call takes.
fn batch(values: impl Iterator<Item = Msr>) -> io::Result<Msrs> {
    let entry = |(index, data)| kvm_msr_entry { index, data, ..Default::default() };
    let entries: Vec<_> = values.take(PER_CALL).map(entry).collect();
    Msrs::from_entries(&entries).map_err(io::Error::other)
}
