//! Shares the host's folders with a container.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use caged_launcher::{ID_COUNT, IdMap, Mount};
use rustix::fs::{CWD, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{MountAttrFlags, MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::process::{WaitOptions, waitpid};

use crate::sys::{self, Forked};

/// A copy of a host's folder that is mounted nowhere yet.
pub struct Detached<'a> {
    mount: &'a Mount,
    tree: OwnedFd,
}

impl<'a> Detached<'a> {
    /// It takes the host's root, or a mount namespace of one's own.
    pub fn new(mount: &'a Mount) -> Result<Self> {
        let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_RECURSIVE;
        let mut flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        flags.set(MountAttrFlags::MOUNT_ATTR_RDONLY, mount.read_only);
        let tree = open_tree(CWD, &mount.host, copy | OpenTreeFlags::OPEN_TREE_CLOEXEC)
            .with_context(|| {
                format!("cannot mount {:?}; give a folder that you can enter", mount.host)
            })?;
        sys::set_mount_attributes(tree.as_fd(), flags, None)
            .context("cannot restrict a mount; that needs Linux 5.12 or later")?;
        Ok(Self { mount, tree })
    }

    /// For the host's root: makes the folder's owner the container's root, on this mount alone.
    pub fn mapped(mount: &'a Mount, ids: IdMap) -> Result<Self> {
        let detached = Self::new(mount)?;
        let folder = File::from(detached.tree.try_clone()?).metadata()?;
        let mapped = mapping(folder.uid(), folder.gid(), ids).and_then(|mapping| {
            let flags = MountAttrFlags::MOUNT_ATTR_IDMAP;
            sys::set_mount_attributes(detached.tree.as_fd(), flags, Some(mapping.as_fd()))
        });
        match mapped {
            Err(error) if !mount.read_only => bail!(
                "cannot let a container write in {:?}, because its owner cannot be mapped ({error}); \
                 use a folder on ext4, XFS or Btrfs, or mount it read-only",
                mount.host
            ),
            // Unmapped, it still shows what every user may read.
            _ => Ok(detached),
        }
    }

    /// Mounts it. The host's files must be out of reach by now.
    pub fn attach(self) -> Result<()> {
        let flags =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        make_folder(&self.mount.guest)
            .and_then(|target| Ok(move_mount(&self.tree, "", target, "", flags)?))
            .with_context(|| format!("cannot mount at {:?}; give another place", self.mount.guest))
    }
}

/// A user namespace that stands for a mapping of a mount's ids. The container's other users keep the
/// ids that they have on the host, so `chown` works, and gives a file to nobody who matters there.
fn mapping(uid: u32, gid: u32, ids: IdMap) -> io::Result<File> {
    let (mut gate, opener) = io::pipe()?;
    let Forked::Parent(child) = sys::fork_into_namespaces(false, None)? else {
        drop(opener);
        let _ = gate.read(&mut [0]);
        sys::exit();
    };
    let process = format!("/proc/{}", child.as_raw_pid());
    let map = |kind, owner, root: u32| {
        let (next, others) = (root + 1, ID_COUNT - 1);
        fs::write(
            format!("{process}/{kind}_map"),
            format!("{owner} {root} 1\n{next} {next} {others}"),
        )
    };
    let mapped = map("uid", uid, ids.uid).and_then(|()| map("gid", gid, ids.gid));
    let namespace = mapped.and_then(|()| File::open(format!("{process}/ns/user")));
    drop(opener);
    waitpid(Some(child), WaitOptions::empty())?;
    namespace
}

/// The image, or an earlier workload, may have put links on the way.
fn make_folder(path: &Path) -> Result<OwnedFd> {
    // Those in `/proc` would lead through this process's descriptors to the host's files.
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let open = || rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS);
    let folder = match (open(), path.parent(), path.file_name()) {
        (Err(Errno::NOENT), Some(parent), Some(name)) => {
            rustix::fs::mkdirat(make_folder(parent)?, name, Mode::from(0o755))?;
            open()?
        }
        (folder, ..) => folder?,
    };
    // The recorder believes what it reads there.
    ensure!(rustix::fs::fstatfs(&folder)?.f_type != PROC_SUPER_MAGIC, "a link leads into /proc");
    Ok(folder)
}
