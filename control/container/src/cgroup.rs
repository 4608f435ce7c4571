//! Limits a container or a jail through control groups, where this user may make them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, fs, io, thread};

use caged_launcher::Cgroups;
use rustix::fs::Access;

use crate::Error;
use crate::error::OnPath;

const MOUNT: &str = "/sys/fs/cgroup";

/// A file in the container's folder that lists its groups, so that they are found after a crash.
const LIST: &str = "cgroups";

/// After a crash, what ran in a group may still be on its way out.
const DYING_PATIENCE: Duration = Duration::from_secs(5);

const CPU_PERIOD_MICROS: u64 = 100_000;

/// What a container may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Processors' worth of time.
    pub cpus: u8,
    /// Memory, in MiB.
    pub memory_mib: u32,
    /// Processes and threads.
    pub tasks: u32,
}

/// One of the [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// [`Limits::cpus`].
    Cpu,
    /// [`Limits::memory_mib`].
    Memory,
    /// [`Limits::tasks`].
    Tasks,
}

impl Limit {
    /// Every limit.
    pub const ALL: [Self; 3] = [Self::Cpu, Self::Memory, Self::Tasks];

    fn controller(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Tasks => "pids",
        }
    }

    fn apply(self, group: &Path, unified: bool, limits: Limits) -> io::Result<()> {
        let set = |file, value: &dyn fmt::Display| fs::write(group.join(file), value.to_string());
        // A kernel that does not count swap has no file for it.
        let set_swap =
            |file, value| if group.join(file).exists() { set(file, value) } else { Ok(()) };
        let quota = u64::from(limits.cpus) * CPU_PERIOD_MICROS;
        let bytes = u64::from(limits.memory_mib) << 20;
        match (self, unified) {
            (Self::Cpu, true) => set("cpu.max", &format!("{quota} {CPU_PERIOD_MICROS}")),
            (Self::Cpu, false) => set("cpu.cfs_quota_us", &quota),
            (Self::Memory, true) => set("memory.max", &bytes).and(set_swap("memory.swap.max", &0)),
            (Self::Memory, false) => set("memory.limit_in_bytes", &bytes)
                .and(set_swap("memory.memsw.limit_in_bytes", &bytes)),
            (Self::Tasks, _) => set("pids.max", &limits.tasks),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "CPU",
            Self::Memory => "memory",
            Self::Tasks => "process",
        })
    }
}

/// A group in which this user may make a child that enforces `limit`.
struct Parent {
    limit: Limit,
    path: PathBuf,
    unified: bool,
}

/// The limits for which this user has a control group.
pub fn enforceable_limits() -> Vec<Limit> {
    parents().into_iter().map(|parent| parent.limit).collect()
}

fn parents() -> Vec<Parent> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own_group = |controller: &str| {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            let listed = controllers.split(',').any(|name| name == controller);
            listed.then(|| Path::new(MOUNT).join(controller).join(path))
        })
    };
    let writable = |path: &Path| rustix::fs::access(path, Access::WRITE_OK).is_ok();
    let controllers = |group: &Path| {
        let enabled = fs::read_to_string(group.join("cgroup.subtree_control")).unwrap_or_default();
        Limit::ALL.map(|limit| enabled.split_whitespace().any(|name| name == limit.controller()))
    };

    // In version 2 a group with processes can have no limited children, so look further up.
    let own_unified = own_group("").unwrap_or_default();
    let unified = own_unified
        .ancestors()
        .find(|group| writable(&group.join("cgroup.procs")) && controllers(group).contains(&true));
    let delegated = unified.map(controllers).unwrap_or_default();
    let parent =
        |(limit, delegated): (Limit, bool)| match unified.filter(|_| delegated) {
            Some(path) => Some(Parent { limit, path: path.to_owned(), unified: true }),
            None => own_group(limit.controller())
                .filter(|path| writable(path))
                .map(|path| Parent { limit, path, unified: false }),
        };
    Limit::ALL.into_iter().zip(delegated).filter_map(parent).collect()
}

/// Makes a container's groups. Also returns the limits that none of them enforces.
pub fn create(name: &str, limits: Limits, folder: &Path) -> Result<(Cgroups, Vec<Limit>), Error> {
    let groups: Vec<_> =
        parents().into_iter().map(|parent| (parent.path.join(name), parent)).collect();
    let paths: Vec<_> = groups.iter().map(|(group, _)| group.as_os_str().as_bytes()).collect();
    let list = folder.join(LIST);
    fs::write(&list, paths.join(&0)).on("write", &list)?;

    let mut cgroups = Cgroups::default();
    let mut unenforced = Limit::ALL.to_vec();
    for (group, Parent { limit, unified, .. }) in groups {
        if fs::create_dir_all(&group).and_then(|()| limit.apply(&group, unified, limits)).is_err() {
            continue;
        }
        unenforced.retain(|other| *other != limit);
        if unified {
            cgroups.unified = Some(group);
        } else {
            cgroups.legacy.push(group);
        }
    }
    Ok((cgroups, unenforced))
}

/// Removes the groups that [`create`] listed in `folder`. They must be empty.
pub fn remove(folder: &Path) -> Result<(), Error> {
    let list = fs::read(folder.join(LIST)).unwrap_or_default();
    let groups = list.split(|&byte| byte == 0).map(|path| Path::new(OsStr::from_bytes(path)));
    groups
        .filter(|group| group.exists())
        .try_for_each(|group| remove_once_empty(group).on("remove", group))
}

fn remove_once_empty(group: &Path) -> io::Result<()> {
    let deadline = Instant::now() + DYING_PATIENCE;
    loop {
        match fs::remove_dir(group) {
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy && Instant::now() < deadline =>
            {
                thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
}

/// `None` for a group that does not count memory.
pub fn oom_kills(group: &Path) -> Option<u64> {
    let read = |file| fs::read_to_string(group.join(file));
    let counts = read("memory.events").or_else(|_| read("memory.oom_control")).ok()?;
    counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
