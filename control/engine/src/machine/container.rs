//! A sandbox as a container.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use caged_container::{Container, IdMap, Limit, Limits, Spec};
use caged_images::Image;

use super::{Machine, OomCounter, PostMortem, last_lines};
use crate::engine::State;
use crate::error::{Error, Result};
use crate::guest::Link;
use crate::home::SandboxFolder;
use crate::{Mount, SandboxInfo};

/// The most processes and threads in a container.
const MAX_TASKS: u32 = 4096;

/// What a container needs that outlasts it.
pub struct ContainerPlan {
    ids: IdMap,
    tree: PathBuf,
    tap: bool,
}

impl ContainerPlan {
    pub fn prepare(state: &State, tap: bool, image: &Image) -> Result<Self> {
        let ids = caged_container::id_map().map_err(Error::isolation)?;
        let tree = caged_container::unpack(image.tar(), image.id(), ids, &state.trees());
        Ok(Self { ids, tree: tree.map_err(Error::isolation)?, tap })
    }
}

pub struct ContainerMachine {
    container: Container,
    link: Arc<Link>,
}

impl ContainerMachine {
    pub fn start(
        plan: &ContainerPlan,
        info: &SandboxInfo,
        folder: &SandboxFolder,
        socket: UnixStream,
        link: Arc<Link>,
    ) -> Result<Self> {
        let mount =
            |Mount { host, guest, read_only }| caged_container::Mount { host, guest, read_only };
        let mounts: Vec<_> = info.mounts.iter().cloned().map(mount).collect();
        let spec = Spec {
            name: &info.id,
            mounts: &mounts,
            ids: plan.ids,
            tap: plan.tap,
            image: &plan.tree,
            folder: &folder.container(),
            limits: Limits { cpus: info.cpus, memory_mib: info.memory_mib, tasks: MAX_TASKS },
        };
        Ok(Self { container: Container::start(&spec, socket).map_err(Error::isolation)?, link })
    }

    /// Says which limits do not hold.
    pub fn notices(&self) -> impl Iterator<Item = String> {
        let disk = "a container's disk size is not limited".to_owned();
        unenforced_notice("a container", self.container.unenforced()).into_iter().chain([disk])
    }
}

pub fn unenforced_notice(whose: &str, limits: &[Limit]) -> Option<String> {
    let names: Vec<_> = limits.iter().map(Limit::to_string).collect();
    let names = Some(names.join(", ")).filter(|names| !names.is_empty())?;
    Some(format!(
        "these limits do not hold for {whose}, as this user has no cgroup for them: {names}; \
         run under `systemd-run --user --scope -p Delegate=yes` to get one"
    ))
}

// Not every user has a cgroup freezer, but the agent traces every process anyway.
impl Machine for ContainerMachine {
    fn take_frames(&mut self) -> Option<OwnedFd> {
        self.container.take_tap()
    }

    fn pause(&self) -> Result<()> {
        self.link.freeze()
    }

    fn resume(&self) -> Result<()> {
        self.link.thaw()
    }

    fn post_mortem(&self, patience: Duration) -> PostMortem {
        let log = self.container.log(patience);
        let cause = (!log.is_empty()).then(|| caged_container::Error::from_log(&log).to_string());
        PostMortem { cause, console: last_lines(&log) }
    }

    fn oom_counter(&self) -> OomCounter {
        Box::new(self.container.oom_counter())
    }

    fn stop(&self, _keep_disk: bool) {
        self.container.stop();
    }
}
