//! Gives Docker folders on a microVM's own disk, because overlayfs cannot write to an overlay.
//!
//! They are mounted as its daemon starts, so other sandboxes pay nothing, and have no folder that
//! snapshots and the recorder leave out.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::{CWD, Mode, mkdirat};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::boot::is_mount;

/// Each daemon, and where it keeps its images and containers.
const STORES: [(&str, &str); 2] =
    [("dockerd", "/var/lib/docker"), ("containerd", "/var/lib/containerd")];

pub struct Stores {
    /// The root of the disk that holds the overlay's upper folder.
    disk: File,
}

impl Stores {
    pub fn new(disk: File) -> Self {
        Self { disk }
    }

    /// Whether a path is in one of them.
    pub fn contain(path: &str) -> bool {
        STORES.iter().any(|(_, store)| Path::new(path).starts_with(store))
    }

    /// Call it before `program` runs.
    pub fn prepare_for(&self, program: &str) {
        let name = program.rsplit('/').next();
        if let Some((daemon, store)) = STORES.into_iter().find(|&(daemon, _)| name == Some(daemon))
        {
            // Without it, Docker falls back to copying each layer.
            let _ = self.mount(daemon, store);
        }
    }

    fn mount(&self, name: &str, store: &str) -> io::Result<()> {
        fs::create_dir_all(store)?;
        // What the image or the workload has put there must stay in view.
        if is_mount(store) || fs::read_dir(store)?.next().is_some() {
            return Ok(());
        }
        match mkdirat(&self.disk, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let tree = open_tree(&self.disk, name, flags | OpenTreeFlags::AT_SYMLINK_NOFOLLOW)?;
        Ok(move_mount(tree, "", CWD, store, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }
}
