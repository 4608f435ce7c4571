//! Makes room for sandboxes' control groups below one that systemd has delegated.

use std::path::Path;
use std::{fs, io};

const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

/// A group that has processes can have no limited children, so the server moves down a level.
pub fn take_if_delegated() -> io::Result<()> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let Some(own) = memberships.lines().find_map(|line| line.strip_prefix("0::/")) else {
        return Ok(());
    };
    let group = Path::new("/sys/fs/cgroup").join(own);
    let read = |file| fs::read_to_string(group.join(file));
    let is_delegated = rustix::fs::getxattr(&group, "user.delegate", &mut [0u8; 8]).is_ok();
    if !is_delegated || read("cgroup.procs")?.lines().count() != 1 {
        return Ok(());
    }
    let leaf = group.join("server");
    fs::create_dir_all(&leaf)?;
    fs::write(leaf.join("cgroup.procs"), "0")?;
    let offered = read("cgroup.controllers")?;
    let mut wanted = offered.split_whitespace().filter(|name| CONTROLLERS.contains(name));
    wanted.try_for_each(|name| fs::write(group.join("cgroup.subtree_control"), format!("+{name}")))
}
