//! What a vCPU says about itself.
//!
//! KVM's list has the features that it supports, but the host's topology. Every guest gets one
//! socket of single-threaded cores, whose APIC IDs are their indices, as in the MP table.

use std::io;

use kvm_bindings::{CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2 as Entry};

const TOPOLOGY_LEAVES: [u32; 2] = [0xb, 0x1f];
/// The first word of "AuthenticAMD" and of "HygonGenuine".
const AMD_VENDORS: [u32; 2] = [u32::from_le_bytes(*b"Auth"), u32::from_le_bytes(*b"Hygo")];

// Leaf 1.
const MONITOR: u32 = 1 << 3;
const VMX: u32 = 1 << 5;
const PERFORMANCE_CAPABILITIES: u32 = 1 << 15;
const TSC_DEADLINE: u32 = 1 << 24;
const HYPERVISOR: u32 = 1 << 31;
const MANY_PROCESSORS: u32 = 1 << 28;
// Leaves 7 and 0xd. AMX and CET have state that lies outside the usual save area.
const WAITPKG: u32 = 1 << 5;
const CET_SHADOW_STACK: u32 = 1 << 7;
const CET_BRANCH_TRACKING: u32 = 1 << 20;
const CET_STATE: u32 = 0b11 << 11;
const AMX: u32 = 1 << 22 | 1 << 24 | 1 << 25;
const AMX_FP16: u32 = 1 << 21;
const AMX_STATE: u32 = 0b11 << 17;
// Leaf 0x8000_0001.
const SVM: u32 = 1 << 2;
const CORE_COUNTERS: u32 = 1 << 23;

#[derive(Clone, Copy)]
struct Core {
    id: u32,
    count: u32,
    is_amd: bool,
}

pub(super) fn for_vcpu(supported: &[Entry], index: u8, count: u8) -> io::Result<CpuId> {
    let is_amd = supported.iter().any(|e| e.function == 0 && AMD_VENDORS.contains(&e.ebx));
    let core = Core { id: index.into(), count: count.into(), is_amd };
    let mut entries = Vec::new();
    for &entry in supported {
        if !TOPOLOGY_LEAVES.contains(&entry.function) {
            entries.push(core.place(hide_features(entry)));
        } else if entry.index == 0 {
            entries.extend(core.topology(entry.function));
        }
    }
    CpuId::from_entries(&entries).map_err(io::Error::other)
}

/// Hides nested virtualization, performance counters and ways to idle without leaving the guest.
pub(super) fn hide_features(mut entry: Entry) -> Entry {
    match (entry.function, entry.index) {
        (1, _) => entry.ecx &= !(MONITOR | VMX | PERFORMANCE_CAPABILITIES),
        (7, 0) => {
            entry.ecx &= !(WAITPKG | CET_SHADOW_STACK);
            entry.edx &= !(AMX | CET_BRANCH_TRACKING);
        }
        (7, 1) => entry.eax &= !AMX_FP16,
        (0xd, 0) => entry.eax &= !AMX_STATE,
        (0xd, 1) => entry.ecx &= !CET_STATE,
        (0x8000_0001, _) => entry.ecx &= !(SVM | CORE_COUNTERS),
        (0xa | 0x8000_000a | 0x8000_0022, _) => {
            (entry.eax, entry.ebx, entry.ecx, entry.edx) = (0, 0, 0, 0);
        }
        _ => {}
    }
    entry
}

impl Core {
    /// How many bits of an APIC ID number the cores.
    fn id_bits(self) -> u32 {
        self.count.next_power_of_two().ilog2()
    }

    fn place(self, mut entry: Entry) -> Entry {
        let last_id = (1 << self.id_bits()) - 1;
        match entry.function {
            1 => {
                entry.ebx = self.id << 24 | (last_id + 1) << 16 | entry.ebx & 0xffff;
                // Without the deadline timer, a guest spends 100 ms calibrating another.
                entry.ecx |= HYPERVISOR | TSC_DEADLINE;
                entry.edx &= !MANY_PROCESSORS;
                entry.edx |= if self.count > 1 { MANY_PROCESSORS } else { 0 };
            }
            4 if entry.eax != 0 => entry.eax = last_id << 26 | share_cache(entry.eax, last_id),
            0x8000_0008 if self.is_amd => entry.ecx = self.id_bits() << 12 | (self.count - 1),
            0x8000_001d if entry.eax != 0 => entry.eax = share_cache(entry.eax, self.count - 1),
            0x8000_001e => (entry.eax, entry.ebx, entry.ecx) = (self.id, self.id, 0),
            _ => {}
        }
        entry
    }

    /// The thread level, the core level and the end of the list.
    fn topology(self, function: u32) -> impl Iterator<Item = Entry> {
        let levels = [(0, 1, 1), (self.id_bits(), self.count, 2), (0, 0, 0)];
        (0..).zip(levels).map(move |(index, (shift, processors, kind))| Entry {
            function,
            index,
            flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
            eax: shift,
            ebx: processors,
            ecx: kind << 8 | index,
            edx: self.id,
            ..Entry::default()
        })
    }
}

/// Each core has its own first two levels, and shares the third with the `others`.
fn share_cache(eax: u32, others: u32) -> u32 {
    let level = eax >> 5 & 0b111;
    eax & 0x3fff | if level >= 3 { others << 14 } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaf(vendor: &[u8; 4], function: u32, index: u32, host: u32) -> Entry {
        let entry =
            Entry { function, eax: host, ebx: host, ecx: host, edx: host, ..Entry::default() };
        let vendor = Entry { ebx: u32::from_le_bytes(*vendor), ..Entry::default() };
        let cpuid = for_vcpu(&[vendor, entry], 4, 6).unwrap();
        *cpuid.as_slice().iter().find(|e| (e.function, e.index) == (function, index)).unwrap()
    }

    #[test]
    fn every_leaf_gives_the_same_id_and_count() {
        assert_eq!(leaf(b"Genu", 1, 0, u32::MAX).ebx >> 16, 4 << 8 | 8);
        let cores = leaf(b"Genu", 0x1f, 1, u32::MAX);
        assert_eq!((cores.eax, cores.ebx, cores.ecx, cores.edx), (3, 6, 0x201, 4));
        assert_eq!(leaf(b"Auth", 0x8000_0008, 0, u32::MAX).ecx, 0x3005);
        assert_eq!(leaf(b"Auth", 0x8000_001e, 0, u32::MAX).eax, 4);
    }

    #[test]
    fn intel_cores_share_only_the_third_cache() {
        let sharers = |level: u32| leaf(b"Genu", 4, 0, 0xffff_c003 | level << 5).eax >> 14 & 0xfff;
        assert_eq!([sharers(1), sharers(2), sharers(3)], [0, 0, 7]);
    }

    #[test]
    fn nesting_and_counters_are_hidden() {
        assert_eq!(leaf(b"Genu", 1, 0, u32::MAX).ecx & VMX, 0);
        assert_eq!(leaf(b"Auth", 0x8000_0001, 0, u32::MAX).ecx & SVM, 0);
        assert_eq!(leaf(b"Genu", 0xa, 0, u32::MAX).eax, 0);
    }
}
