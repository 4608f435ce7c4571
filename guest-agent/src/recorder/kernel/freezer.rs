//! Holds a microVM's processes with the control groups' freezer, which they cannot notice as they
//! would `SIGSTOP`.
//!
//! They are moved into a group only for that long, so a start costs nothing. Root can defeat this,
//! but only to its own harm: the monitor pauses the whole guest, with or without it.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use crate::recorder::procfs;
use crate::sys::process::Pid;

const HELD: &str = "caged-held";

/// A process that forks as it is moved leaves a child behind, for the next round.
const ROUNDS: usize = 8;

pub struct Freezer {
    root: File,
    /// The groups that this froze, and not the workload.
    frozen: Vec<PathBuf>,
}

impl Freezer {
    pub fn open() -> io::Result<Self> {
        Ok(Self { root: File::open("/sys/fs/cgroup")?, frozen: Vec::new() })
    }

    pub fn freeze(&mut self) {
        let root = self.root();
        let held = root.join(HELD);
        if !programs_in(&root).is_empty() {
            let _ = fs::create_dir(&held);
        }
        for group in fs::read_dir(&root).into_iter().flatten().flatten() {
            let switch = group.path().join("cgroup.freeze");
            if fs::read(&switch).is_ok_and(|state| state == b"0\n")
                && fs::write(switch, "1").is_ok()
            {
                self.frozen.push(group.path());
            }
        }
        move_programs(&root, &held);
    }

    pub fn thaw(&mut self) {
        for group in std::mem::take(&mut self.frozen) {
            if group.ends_with(HELD) {
                move_programs(&group, &self.root());
            }
            let _ = fs::write(group.join("cgroup.freeze"), "0");
            if group.ends_with(HELD) {
                let _ = fs::remove_dir(group);
            }
        }
    }

    /// By way of the agent's own procfs, which nothing can be mounted over.
    fn root(&self) -> PathBuf {
        format!("self/fd/{}", self.root.as_raw_fd()).into()
    }
}

fn move_programs(from: &Path, to: &Path) {
    for _ in 0..ROUNDS {
        let moved = |pid: &Pid| fs::write(to.join("cgroup.procs"), pid.to_string()).is_ok();
        if programs_in(from).into_iter().filter(moved).count() == 0 {
            return;
        }
    }
}

/// Leaves out the agent, and the kernel's threads, which run no file.
fn programs_in(group: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(group.join("cgroup.procs")).unwrap_or_default();
    let pids = listed.lines().filter_map(|line| line.parse().ok());
    pids.filter(|&pid| pid > 1 && procfs::link(pid, "exe").is_some()).collect()
}
