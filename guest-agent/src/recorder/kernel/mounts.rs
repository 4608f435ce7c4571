//! Notices file systems that the workload mounts. Their files are not watched, and that is a loss.
//!
//! Docker mounts a dozen for each container, so all of those are one loss. Its containers' programs
//! are watched like any others.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::docker::Stores;
use crate::recorder::{Journal, procfs};
use crate::sys::fanotify;
use crate::sys::process::Pid;

/// File systems that hold nobody's files.
const VIRTUAL: [&str; 7] = ["proc", "sysfs", "devpts", "cgroup", "cgroup2", "mqueue", "nsfs"];

/// The most mounts remembered as reported. Past it, they are reported again.
const MAX_REPORTED: usize = 4096;

pub struct Mounts {
    /// The agent's mount table, opened twice. Each polls as ready once for a change: the first
    /// wakes the event loop, and the second tells us why.
    tables: [File; 2],
    namespace: Option<String>,
    watched_devices: HashSet<String>,
    reported: HashSet<Mount>,
    /// The devices of the roots of Docker's containers.
    container_roots: HashSet<String>,
    has_reported_docker: bool,
}

#[derive(PartialEq, Eq, Hash)]
struct Mount {
    device: String,
    path: String,
    kind: String,
}

impl Mounts {
    pub fn open() -> io::Result<Self> {
        Ok(Self {
            tables: [File::open("1/mountinfo")?, File::open("1/mountinfo")?],
            namespace: procfs::link(1, "ns/mnt"),
            watched_devices: mounts_of(1).into_iter().map(|mount| mount.device).collect(),
            reported: HashSet::new(),
            container_roots: HashSet::new(),
            has_reported_docker: false,
        })
    }

    pub fn interest(&self) -> PollFd<'_> {
        PollFd::new(&self.tables[0], PollFlags::PRI)
    }

    /// Looks at the agent's own mounts, if they have changed. `holds` is the group for `execve`.
    pub fn check(&mut self, holds: BorrowedFd<'_>, journal: &mut Journal) {
        let mut table = [PollFd::new(&self.tables[1], PollFlags::PRI)];
        if poll(&mut table, Some(&Timespec::default())) == Ok(0) {
            return;
        }
        let mounts = mounts_of(1);
        let roots = mounts.iter().filter(|it| it.kind == "overlay" && Stores::contain(&it.path));
        self.container_roots.clear();
        for root in roots {
            // Docker unmounts some at once. A program that is not held is still reported.
            let _ = fanotify::watch(holds, &root.path, libc::FAN_OPEN_EXEC_PERM);
            self.container_roots.insert(root.device.clone());
        }
        self.report(mounts, journal);
    }

    /// Looks at the mounts of a thread that has left the agent's namespace.
    pub fn check_namespace_of(&mut self, tid: Pid, journal: &mut Journal) {
        if procfs::link(tid, "ns/mnt") != self.namespace {
            self.report(mounts_of(tid), journal);
        }
    }

    fn report(&mut self, mounts: Vec<Mount>, journal: &mut Journal) {
        if self.reported.len() > MAX_REPORTED {
            self.reported.clear();
        }
        let is_container_root =
            |it: &Mount| it.path == "/" && self.container_roots.contains(&it.device);
        let in_container = mounts.iter().any(is_container_root);
        for mount in mounts.into_iter().filter(|it| !self.watched_devices.contains(&it.device)) {
            let Mount { path, kind, .. } = &mount;
            if in_container || Stores::contain(path) {
                if !std::mem::replace(&mut self.has_reported_docker, true) {
                    journal
                        .lost("files in Docker's images, containers and volumes are not recorded");
                }
            } else if !self.reported.contains(&mount) {
                journal.lost(&format!("files on the {kind} mounted at {path} are not recorded"));
                self.reported.insert(mount);
            }
        }
    }
}

fn mounts_of(tid: Pid) -> Vec<Mount> {
    let table = fs::read(format!("{tid}/mountinfo")).unwrap_or_default();
    let parse = |line: &str| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut fields = mount.split(' ').map(str::to_owned);
        let kind = filesystem.split(' ').next().filter(|kind| !VIRTUAL.contains(kind))?.to_owned();
        Some(Mount { device: fields.nth(2)?, path: fields.nth(1)?, kind })
    };
    String::from_utf8_lossy(&table).lines().filter_map(parse).collect()
}
