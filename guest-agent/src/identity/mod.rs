//! Sets a restored guest apart from its other copies, before its processes run again.

mod connections;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use caged_protocol::Identity;
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use rustix::time::{ClockId, clock_settime};

use crate::boot;
use crate::sys::random;

/// The address that the guest's own name has in `/etc/hosts`.
const OWN_ADDRESS: &str = "127.0.1.1";
const MAX_HOSTS_BYTES: u64 = 4 << 20;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const BOOT_ID_COVER: &str = "/dev/.boot_id";

/// Opened before the workload could replace it.
static RANDOM: OnceLock<File> = OnceLock::new();

/// Readies a microVM that has just booted. Its kernel starts behind if the host was busy.
pub fn prepare(time: Duration) -> Result<()> {
    let device = File::open("/dev/urandom").context("cannot open /dev/urandom")?;
    RANDOM.get_or_init(|| device);
    set_clock(time)
}

/// A guest that `is_unused` has run nothing, so it has neither connections nor ids to lose.
pub fn assume(identity: &Identity, old_name: &str, is_unused: bool) -> Result<()> {
    let device = RANDOM.get().context("a container cannot be restored")?;
    random::reseed(device, identity.seed).context("cannot reseed the random numbers")?;
    set_clock(identity.time)?;
    let name = &identity.hostname;
    if name != old_name {
        rustix::system::sethostname(name.as_bytes()).context("cannot set the host name")?;
        // The rest is in files that the workload may have rearranged, or on a disk that is full.
        let _ = write_name(name);
        if !is_unused {
            let _ = renew_ids();
        }
    }
    if !is_unused {
        // Without this, a connection is reset only when it next sends.
        let _ = connections::reset_remote();
    }
    Ok(())
}

fn set_clock(time: Duration) -> Result<()> {
    clock_settime(ClockId::Realtime, time.try_into()?).context("cannot set the clock")
}

/// Puts the guest's name back in `/etc/hosts`, which may now be another sandbox's, or the image's.
pub fn keep_name(name: &str) -> io::Result<()> {
    let hosts = read_hosts().unwrap_or_default();
    let own: Vec<_> = hosts.lines().filter(|line| line.starts_with(OWN_ADDRESS)).collect();
    if !hosts.contains("localhost") {
        boot::replace("/etc/hosts", &format!("{}{hosts}", boot::hosts(name)))?;
    } else if own == [format!("{OWN_ADDRESS}\t{name}")] {
        return Ok(());
    }
    write_name(name)
}

fn read_hosts() -> io::Result<String> {
    io::read_to_string(open("/etc/hosts", false)?.take(MAX_HOSTS_BYTES))
}

/// Puts the guest's name in its files, and keeps what the workload added to them.
fn write_name(name: &str) -> io::Result<()> {
    let hosts = read_hosts()?;
    let others = hosts.lines().filter(|line| line.split_whitespace().next() != Some(OWN_ADDRESS));
    let hosts: String = others.flat_map(|line| [line, "\n"]).collect();
    overwrite("/etc/hosts", &format!("{hosts}{OWN_ADDRESS}\t{name}\n"))?;
    overwrite("/etc/hostname", &format!("{name}\n"))
}

/// The kernel's boot id cannot change, so it is covered.
fn renew_ids() -> io::Result<()> {
    let fresh = || fs::read_to_string("sys/kernel/random/uuid");
    let _ = unmount(BOOT_ID, UnmountFlags::DETACH);
    let _ = fs::remove_file(BOOT_ID_COVER);
    let mut cover = File::create_new(BOOT_ID_COVER)?;
    cover.write_all(fresh()?.as_bytes())?;
    mount_bind(format!("self/fd/{}", cover.as_raw_fd()), BOOT_ID)?;
    if fs::metadata("/etc/machine-id")?.len() > 0 {
        overwrite("/etc/machine-id", &fresh()?.replace('-', ""))?;
    }
    Ok(())
}

/// Cutting it to nothing first would have ext4 write it out at once.
fn overwrite(path: &str, text: &str) -> io::Result<()> {
    let mut file = open(path, true)?;
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)
}

/// The agent must not wait, whatever the workload has put there.
fn open(path: &str, write: bool) -> io::Result<File> {
    let file = File::options().read(true).write(write).custom_flags(libc::O_NONBLOCK).open(path)?;
    file.metadata()?.is_file().then_some(file).ok_or(io::ErrorKind::InvalidInput.into())
}
