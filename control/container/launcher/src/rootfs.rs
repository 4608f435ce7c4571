//! Builds the container's view of files, and leaves the host's behind.

use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount_bind, mount_change, mount_remount,
    unmount,
};
use rustix::process::{chdir, pivot_root};

use crate::unpack::ROOT;

/// The only devices that the container has. They hold no state.
const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];

/// Files in `/proc` that describe the host, and that an ordinary user may read.
const HIDDEN: [&str; 7] =
    ["cmdline", "diskstats", "kallsyms", "keys", "key-users", "partitions", "swaps"];

/// Lays a writable layer in the current folder over `image`, and makes that the root.
/// Returns read-only views of the image and of that layer, for the agent's snapshots.
pub fn enter(image: &OwnedFd) -> Result<[OwnedFd; 2]> {
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE)
        .context("cannot mount in a user namespace")?;
    // A volatile mount leaves this to refuse the next one. Only a power cut would be a reason to.
    let _ = fs::remove_dir_all("work/work/incompat");
    for folder in ["upper", "work"] {
        fs::create_dir_all(folder).context("cannot create the writable layer")?;
    }
    // No path of the host's appears, to need escaping or to show in the container's mount table.
    // Without `volatile`, unmounting would sync the host's whole file system.
    let lower = format!("/proc/self/fd/{}/{ROOT}", image.as_raw_fd());
    let layers = format!("lowerdir={lower},upperdir=upper,workdir=work,userxattr,volatile");
    mount("overlay", "merged", MountFlags::NODEV, &layers).context(
        "the state folder must be on a local file system, and Linux must be 5.11 or later",
    )?;
    let views = [view(&lower, "image-view")?, view("upper", "upper-view")?];
    chdir("merged")?;

    let special = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    // The kernel allows a new `proc` only while the host's is still in view.
    mount("proc", "proc", special, "")?;
    mount("tmpfs", "dev", MountFlags::NOSUID, "mode=755,size=1m")?;
    mount("tmpfs", "dev/shm", MountFlags::NOSUID | MountFlags::NODEV, "mode=1777")?;
    mount("devpts", "dev/pts", MountFlags::NOSUID, "gid=5,mode=620,ptmxmode=666,max=256")?;
    symlink("pts/ptmx", "dev/ptmx")?;
    for device in DEVICES {
        let target = format!("dev/{device}");
        File::create(&target)?;
        mount_bind(format!("/dev/{device}"), &target)
            .with_context(|| format!("cannot provide /dev/{device}"))?;
    }
    for file in HIDDEN {
        match mount_bind("/dev/null", format!("proc/{file}")) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot hide /proc/{file}")),
        }
    }

    // This leaves the old root mounted on top of the new one.
    pivot_root(".", ".").context("cannot change the root")?;
    unmount(".", UnmountFlags::DETACH).context("cannot detach the host's files")?;
    chdir("/")?;
    Ok(views)
}

/// Opens a read-only mount of `folder`. It goes with the host's files, and then `..` leads nowhere.
fn view(folder: &str, at: &str) -> Result<OwnedFd> {
    let inert = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    fs::create_dir_all(at)?;
    mount_bind(folder, at)
        .and_then(|()| mount_remount(at, MountFlags::BIND | inert, ""))
        // Without `CLOEXEC`, so that the agent inherits it.
        .and_then(|()| rustix::fs::open(at, OFlags::DIRECTORY, Mode::empty()))
        .context("cannot make a read-only view of a layer")
}

fn mount(kind: &str, target: &str, flags: MountFlags, options: &str) -> Result<()> {
    // A link in the image would be followed among the host's files.
    if !fs::symlink_metadata(target).is_ok_and(|metadata| metadata.is_dir()) {
        fs::create_dir(target).with_context(|| format!("cannot create the folder {target}"))?;
    }
    rustix::mount::mount(kind, target, kind, flags, CString::new(options)?.as_c_str())
        .with_context(|| format!("cannot mount {kind}"))
}
