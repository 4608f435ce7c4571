//! Shared-kernel isolation, for machines without usable KVM.
//!
//! A container is the guest agent as PID 1 of new user, mount, PID, network, IPC, UTS and cgroup
//! namespaces, on an overlay. Its users are a subordinate range of the host's, so only a process
//! in such a namespace can unpack or delete its files. A launcher program does all of that.
//!
//! A [`Jail`] puts the same namespaces and limits around a microVM's monitor.

mod cgroup;
mod error;
mod files;
mod ids;
mod jail;
mod launcher;

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use caged_launcher::{Action, Plan};
pub use caged_launcher::{IdMap, Mount};

pub use crate::cgroup::{Limit, Limits, enforceable_limits};
pub use crate::error::Error;
pub use crate::files::{remove, remove_unpacked, unpack};
pub use crate::ids::id_map;
pub use crate::jail::Jail;
use crate::launcher::{Launcher, Program};

/// What a container is made of.
pub struct Spec<'a> {
    /// A name that no other container has, for its control groups.
    pub name: &'a str,
    /// The ids that `image` was unpacked with.
    pub ids: IdMap,
    /// What [`unpack`] returned.
    pub image: &'a Path,
    /// A folder for its state, in one that other users cannot enter. If an earlier container left
    /// it, this one has that one's files. Pass it to [`remove`] in the end, also after a failure.
    pub folder: &'a Path,
    /// What it may use.
    pub limits: Limits,
    /// Whether it has an Ethernet interface. See [`check_tap`].
    pub tap: bool,
    /// The host's folders that it sees, each after those that it lies in. A `folder` that is used
    /// again must have some again, or none again.
    pub mounts: &'a [Mount],
}

/// A running container. Dropping it, or this process's death, kills everything inside.
pub struct Container {
    launcher: Launcher,
    unenforced: Vec<Limit>,
    groups: Vec<PathBuf>,
}

impl Container {
    /// Starts the guest agent, which talks over `socket`. If the container cannot be built, the
    /// socket closes and [`Self::log`] says why.
    pub fn start(spec: &Spec<'_>, socket: UnixStream) -> Result<Self, Error> {
        // An ordinary user cannot map a mount's ids, so has no other way to own what is made there.
        let root_is_user = !spec.mounts.is_empty() && !rustix::process::geteuid().is_root();
        let ids = IdMap { root_is_user, ..spec.ids };
        let image = if ids == spec.ids {
            spec.image.to_owned()
        } else {
            files::unpack_again(spec.image, ids)?
        };
        let folder = files::create_layer(spec.folder)?;
        release(spec.folder)?;
        let (cgroups, unenforced) = cgroup::create(spec.name, spec.limits, spec.folder)?;
        let groups = cgroups.unified.iter().chain(&cgroups.legacy).cloned().collect();
        let action = Action::Run { image, cgroups, tap: spec.tap, mounts: spec.mounts.to_vec() };
        let launcher =
            Launcher::start(&Plan { ids, folder, action }, Some((Program::Agent, socket.into())))?;
        Ok(Self { launcher, unenforced, groups })
    }

    /// Takes the host's end of its interface. It is there once the agent has spoken.
    pub fn take_tap(&self) -> Option<OwnedFd> {
        self.launcher.take_descriptor()
    }

    /// The limits that this host gives no means to enforce.
    pub fn unenforced(&self) -> &[Limit] {
        &self.unenforced
    }

    /// Counts the processes that were killed for passing its memory limit.
    pub fn oom_counter(&self) -> impl Fn() -> u64 + Send + Sync + use<> {
        let groups = self.groups.clone();
        move || groups.iter().filter_map(|group| cgroup::oom_kills(group)).sum()
    }

    /// Kills everything inside, and returns once it is gone.
    pub fn stop(&self) {
        self.launcher.stop();
    }

    /// What the launcher and the agent have printed, after waiting up to `patience` for their end.
    pub fn log(&self, patience: Duration) -> String {
        self.launcher.log(patience)
    }
}

/// Removes the control groups of a container or a jail that has stopped, and keeps its files.
pub fn release(folder: &Path) -> Result<(), Error> {
    cgroup::remove(folder)
}

/// Whether this user can give a container a network interface.
pub fn check_tap() -> Result<(), Error> {
    fs::File::options()
        .read(true)
        .write(true)
        .open(caged_launcher::TUN)
        .map(drop)
        .map_err(Error::NoTap)
}

/// Builds and removes an empty container in the new folder `scratch`, to see whether this host can.
pub fn probe(scratch: &Path) -> Result<(), Error> {
    let ids = id_map()?;
    let folder = files::create_layer(scratch)?;
    let probed = Launcher::run(&Plan { ids, folder, action: Action::Probe });
    probed.and(remove(scratch))
}
