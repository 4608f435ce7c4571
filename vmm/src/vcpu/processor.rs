//! The processor that a guest was booted on, and whether another host can stand in for it.

use kvm_bindings::{KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2 as Entry};
use kvm_ioctls::Kvm;
use serde::{Deserialize, Serialize};

use super::{cpuid, msrs};
use crate::Error;
use crate::error::Context;

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

/// The leaf, subleaf and registers of every word of feature flags. The last is KVM's own.
const FEATURES: [(u32, u32, &[usize]); 8] = [
    (1, 0, &[ECX, EDX]),
    (7, 0, &[EBX, ECX, EDX]),
    (7, 1, &[EAX, EDX]),
    (0xd, 0, &[EAX, EDX]),
    (0xd, 1, &[EAX]),
    (0x8000_0001, 0, &[ECX, EDX]),
    (0x8000_0008, 0, &[EBX]),
    (0x4000_0001, 0, &[EAX]),
];

/// What KVM offers on some host. A VM keeps the one that it booted with through every restore.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Processor {
    pub(super) cpuid: Vec<Entry>,
    pub(super) msrs: Vec<u32>,
}

impl Processor {
    pub(crate) fn of_host(kvm: &Kvm) -> Result<Self, Error> {
        let cpuid = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).to("read KVM's CPUID")?;
        let msrs = msrs::indices(kvm).to("list KVM's MSRs")?;
        Ok(Self { cpuid: cpuid.as_slice().to_vec(), msrs })
    }

    /// Why a guest of this processor cannot go on on `host`, if it cannot.
    pub(crate) fn obstacle_on(&self, host: &Self) -> Option<String> {
        if self.model() != host.model() {
            return Some(format!("it was {}, and this is {}", self.model(), host.model()));
        }
        for (leaf, subleaf, registers) in FEATURES {
            let (needed, offered) = (self.leaf(leaf, subleaf), host.leaf(leaf, subleaf));
            if registers.iter().any(|&register| needed[register] & !offered[register] != 0) {
                return Some(format!("this host's KVM lacks features of CPUID leaf {leaf:#x}"));
            }
        }
        let missing = self.msrs.iter().find(|index| !host.msrs.contains(index))?;
        Some(format!("this host's KVM lacks MSR {missing:#x}"))
    }

    /// The vendor, and the word that holds family, model and stepping.
    fn model(&self) -> String {
        let first = self.leaf(0, 0);
        let vendor = [first[EBX], first[EDX], first[ECX]].map(u32::to_le_bytes);
        format!("{} {:#x}", vendor.as_flattened().escape_ascii(), self.leaf(1, 0)[EAX])
    }

    fn leaf(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let entry =
            self.cpuid.iter().find(|entry| (entry.function, entry.index) == (leaf, subleaf));
        let entry = cpuid::hide_features(entry.copied().unwrap_or_default());
        [entry.eax, entry.ebx, entry.ecx, entry.edx]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AVX2: u32 = 1 << 5;

    fn processor(signature: u32, features: u32, msrs: &[u32]) -> Processor {
        let model = Entry { function: 1, eax: signature, ..Entry::default() };
        let features = Entry { function: 7, ebx: features, ..Entry::default() };
        Processor { cpuid: vec![model, features], msrs: msrs.to_vec() }
    }

    #[test]
    fn a_host_may_offer_more_of_the_same_model_but_not_less() {
        let obstacle = |host| processor(0xa00, AVX2, &[0x10]).obstacle_on(&host);
        assert_eq!(obstacle(processor(0xa00, AVX2 | 1, &[0x10, 0x11])), None);
        assert!(obstacle(processor(0xb00, AVX2, &[0x10])).unwrap().ends_with(" 0xb00"));
        assert!(obstacle(processor(0xa00, 1, &[0x10])).unwrap().ends_with("leaf 0x7"));
        assert!(obstacle(processor(0xa00, AVX2, &[])).unwrap().ends_with("MSR 0x10"));
    }
}
