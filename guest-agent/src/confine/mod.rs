//! What the workload's root may not do.

pub mod syscalls;

use std::{fs, io};

use anyhow::{Context, Result};
use rustix::thread::{
    CapabilitySet as Caps, CapabilitySets, capabilities, remove_capability_from_bounding_set,
    set_capabilities,
};

use crate::sys;

/// In a microVM, root lacks only what would let it reach into the agent or the kernel.
const VM_WITHHELD: Caps =
    Caps::SYS_PTRACE.union(Caps::SYS_MODULE).union(Caps::SYS_RAWIO).union(Caps::BPF);

/// In a container, root has what a package manager and a server need.
const CONTAINER_KEPT: Caps = Caps::AUDIT_WRITE
    .union(Caps::CHOWN)
    .union(Caps::DAC_OVERRIDE)
    .union(Caps::FOWNER)
    .union(Caps::FSETID)
    .union(Caps::KILL)
    .union(Caps::NET_BIND_SERVICE)
    .union(Caps::NET_RAW)
    .union(Caps::SETFCAP)
    .union(Caps::SETGID)
    .union(Caps::SETPCAP)
    .union(Caps::SETUID)
    .union(Caps::SYS_CHROOT);

/// The limits that every job starts under.
pub struct Confinement {
    kept: Caps,
    filter: Option<seccompiler::BpfProgram>,
}

impl Confinement {
    pub fn for_vm() -> Result<Self> {
        let kept = capabilities(None)?.permitted.difference(VM_WITHHELD);
        // Programs that the kernel starts, as for a piped core dump, would have everything.
        let words = format!("{} {}", kept.bits() & 0xffff_ffff, kept.bits() >> 32);
        for set in ["bset", "inheritable"] {
            fs::write(format!("/proc/sys/kernel/usermodehelper/{set}"), &words)
                .context("cannot limit the kernel's helper programs")?;
        }
        Ok(Self { kept, filter: None })
    }

    /// Also filters the agent's own system calls, and so those of every job.
    pub fn for_container() -> Result<Self> {
        for filter in syscalls::container_filters()? {
            sys::process::install_filter(&filter).context("cannot install a seccomp filter")?;
        }
        Ok(Self { kept: CONTAINER_KEPT, filter: Some(syscalls::job_filter()?) })
    }

    /// Confines the calling process for good.
    pub fn enter(&self) -> io::Result<()> {
        // The agent's working folder is its own procfs, and must stay its own.
        std::env::set_current_dir("/")?;
        self.filter.as_deref().map_or(Ok(()), sys::process::install_filter)?;
        let held = capabilities(None)?.permitted;
        for bit in (0..u64::BITS).map(|bit| Caps::from_bits_retain(1 << bit)) {
            if held.contains(bit) && !self.kept.contains(bit) {
                remove_capability_from_bounding_set(bit)?;
            }
        }
        let kept = held.intersection(self.kept);
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: Caps::empty() };
        Ok(set_capabilities(None, sets)?)
    }
}
