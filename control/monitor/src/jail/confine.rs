//! Shuts the jail. Each wall would by itself keep the host's files out of reach.

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetError, RulesetStatus, Scope,
};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use rustix::process::{chdir, pivot_root};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::syscalls;

/// The newest rights that are given up, where the kernel knows them.
const LANDLOCK: ABI = ABI::V6;

/// The process must have one thread. Returns whether the kernel has Landlock.
pub fn for_good() -> Result<bool> {
    enter_empty_root().context("cannot mount in a user namespace")?;
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .context("cannot give up the capabilities")?;
    let has_landlock = deny_every_path_and_port().context("cannot use Landlock")?;
    syscalls::install().context("cannot install a seccomp filter")?;
    Ok(has_landlock)
}

fn enter_empty_root() -> rustix::io::Result<()> {
    // Any folder would do, and this program was started by way of that one.
    const PLACE: &str = "/proc";
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)?;
    let inert = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("jail", PLACE, "tmpfs", inert, None)?;
    chdir(PLACE)?;
    pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    chdir("/")
}

/// A rule set with no rules. Files that are open already keep their rights.
fn deny_every_path_and_port() -> Result<bool, RulesetError> {
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(LANDLOCK))?
        .handle_access(AccessNet::from_all(LANDLOCK))?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?
        .restrict_self()?;
    Ok(status.ruleset != RulesetStatus::NotEnforced)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::thread;

    use super::*;

    #[test]
    fn landlock_alone_denies_a_path_or_is_reported_missing() {
        let confined = || (deny_every_path_and_port().unwrap(), File::open("/dev/null").is_err());
        let (has_landlock, is_denied) = thread::spawn(confined).join().unwrap();
        assert_eq!(is_denied, has_landlock);
    }
}
