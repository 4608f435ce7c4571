//! The namespaces and control groups around a microVM's monitor.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use caged_launcher::{Action, IdMap, Plan, packet};

use crate::error::OnPath;
use crate::launcher::{Launcher, Program};
use crate::{Error, Limit, Limits, cgroup, id_map};

/// The embedded monitor program, as PID 1 of namespaces that hold nothing else. Dropping it, or
/// this process's death, kills it.
pub struct Jail {
    launcher: Launcher,
    unenforced: Vec<Limit>,
}

impl Jail {
    /// Also returns the packet socket that the program talks on, which closes if it cannot start.
    ///
    /// `name` and `folder` are as a container's. Pass that to [`remove`](crate::remove) in the end.
    pub fn start(name: &str, limits: Limits, folder: &Path) -> Result<(Self, OwnedFd), Error> {
        // An ordinary user needs no subordinate ids, since a jail owns no files.
        let ids = if rustix::process::geteuid().is_root() { id_map()? } else { IdMap::USER_ALONE };
        fs::create_dir_all(folder).on("create", folder)?;
        cgroup::remove(folder)?;
        let (cgroups, unenforced) = cgroup::create(name, limits, folder)?;
        let (ours, theirs) = packet::pair().map_err(Error::Spawn)?;
        let plan = Plan { ids, folder: folder.to_owned(), action: Action::Jail { cgroups } };
        let launcher = Launcher::start(&plan, Some((Program::Monitor, theirs)))?;
        Ok((Self { launcher, unenforced }, ours))
    }

    /// The limits that this host gives no means to enforce.
    pub fn unenforced(&self) -> &[Limit] {
        &self.unenforced
    }

    /// Kills the program, and returns once it is gone.
    pub fn stop(&self) {
        self.launcher.stop();
    }

    /// What it and the launcher have printed, after waiting up to `patience` for their end.
    pub fn log(&self, patience: Duration) -> String {
        self.launcher.log(patience)
    }
}
