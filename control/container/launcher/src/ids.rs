//! Maps a container's users and groups to a subordinate range of the host's.

use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use caged_launcher::{ID_COUNT, IdMap};
use rustix::process::{Gid, Pid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// Writes the id maps of `child`. An ordinary user needs the set-uid helpers for that.
pub fn map(child: Pid, ids: IdMap) -> Result<()> {
    let child = child.as_raw_pid();
    let maps = [("uid", ids.uid), ("gid", ids.gid)];
    if geteuid().is_root() {
        return maps.into_iter().try_for_each(|(kind, first)| {
            fs::write(format!("/proc/{child}/{kind}_map"), format!("0 {first} {ID_COUNT}"))
                .with_context(|| format!("cannot map the container's {kind}s to {first} and up"))
        });
    }
    // Both run at once, since each is slow to start.
    let helpers = maps.map(|(kind, first)| {
        let helper = format!("new{kind}map");
        let range = [0, first, ID_COUNT].map(|number| number.to_string());
        (Command::new(&helper).arg(child.to_string()).args(range).spawn(), helper)
    });
    for (process, helper) in helpers {
        let mut process =
            process.with_context(|| format!("cannot run {helper} (install the uidmap package)"))?;
        ensure!(process.wait()?.success(), "{helper} refused the id range");
    }
    Ok(())
}

/// Takes the namespace's root as the only user and group of this one-threaded process.
pub fn become_root() -> io::Result<()> {
    set_thread_groups(&[])?;
    set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
    Ok(set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?)
}
