//! Notices when the guest runs out of memory or disk.

use std::fs::{self, File};
use std::io;

use caged_protocol::Resource;

use crate::recorder::Journal;

/// With less than this free, the disk counts as full. The file system keeps some for itself.
const FULL: u64 = 4 << 20;

/// With more than this free, it can fill up anew.
const RECOVERED: u64 = 64 << 20;

pub struct Vitals {
    root: File,
    /// `None` in a container, where the kernel's count is the host's.
    oom_kills: Option<u64>,
    full: bool,
}

impl Vitals {
    pub fn new(own_kernel: bool) -> io::Result<Self> {
        Ok(Self { root: File::open("/")?, oom_kills: own_kernel.then_some(0), full: false })
    }

    pub fn check(&mut self, journal: &mut Journal) {
        self.check_disk(journal);
        if let Some(known) = &mut self.oom_kills
            && let Some(count) = oom_kills().filter(|count| count > known)
        {
            *known = count;
            journal.exhausted(Resource::Memory);
        }
    }

    /// Call it as files change: a program that meets a full disk often cleans up at once.
    pub fn check_disk(&mut self, journal: &mut Journal) {
        let Ok(disk) = rustix::fs::fstatvfs(&self.root) else { return };
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let no_inodes = disk.f_files > 0 && disk.f_ffree == 0;
        let was_full = self.full;
        self.full = no_inodes || free < if was_full { RECOVERED } else { FULL };
        if self.full && !was_full {
            journal.exhausted(Resource::Disk);
        }
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(&self.root)?)
    }
}

/// The agent's working folder is procfs.
fn oom_kills() -> Option<u64> {
    let counts = fs::read_to_string("vmstat").ok()?;
    counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}
