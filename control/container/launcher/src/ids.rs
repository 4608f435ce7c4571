//! Maps a container's users and groups to a subordinate range of the host's.

use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use caged_launcher::{Action, ID_COUNT, IdMap, Plan};
use rustix::process::{Gid, Pid, Uid, getegid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// Writes the id maps of `child`. An ordinary user needs the set-uid helpers for a range.
pub fn map(child: Pid, plan: &Plan) -> Result<()> {
    let (child, ids) = (child.as_raw_pid(), plan.ids);
    let maps = [("uid", ids.uid, geteuid().as_raw()), ("gid", ids.gid, getegid().as_raw())];
    if geteuid().is_root() {
        return maps.into_iter().try_for_each(|(kind, first, _)| {
            fs::write(format!("/proc/{child}/{kind}_map"), format!("0 {first} {ID_COUNT}"))
                .with_context(|| format!("cannot map the container's {kind}s to {first} and up"))
        });
    }
    if ids == IdMap::USER_ALONE {
        let write = |file: &str, text: &str| fs::write(format!("/proc/{child}/{file}"), text);
        let map = |(kind, _, own)| write(&format!("{kind}_map"), &format!("0 {own} 1"));
        let mapped = write("setgroups", "deny").and_then(|()| maps.into_iter().try_for_each(map));
        return mapped.context("cannot map this user into a user namespace");
    }
    // Both run at once, since each is slow to start.
    let helpers = maps.map(|(kind, first, own)| {
        let ranges = match plan.action {
            // The folder may be from a container of either kind.
            Action::Clear => vec![0, first, ID_COUNT, ID_COUNT, own, 1],
            _ if ids.root_is_user => vec![0, own, 1, 1, first + 1, ID_COUNT - 1],
            _ => vec![0, first, ID_COUNT],
        };
        let (helper, ranges) = (format!("new{kind}map"), ranges.iter().map(u32::to_string));
        (Command::new(&helper).arg(child.to_string()).args(ranges).spawn(), helper)
    });
    for (process, helper) in helpers {
        let mut process =
            process.with_context(|| format!("cannot run {helper} (install the uidmap package)"))?;
        ensure!(process.wait()?.success(), "{helper} refused the id range");
    }
    Ok(())
}

/// Takes the namespace's root as the only user and group of this one-threaded process.
pub fn become_root(ids: IdMap) -> io::Result<()> {
    if ids == IdMap::USER_ALONE {
        // It is that already, and the kernel lets it drop no group.
        return Ok(());
    }
    set_thread_groups(&[])?;
    set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)?;
    Ok(set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT)?)
}
