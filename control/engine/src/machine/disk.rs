//! A microVM's writable disk: one live layer over frozen ones.
//!
//! A sandbox's folder holds a hard link to each frozen file that it uses. So the file system counts
//! the references, across processes and crashes, and frees a file with the last one.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use caged_vmm::Disk;

use crate::error::{Error, OnPath, Result};
use crate::home::create_private;

const LIVE: &str = "live.layer";

/// The empty file system that every disk of this size starts from. It is made once.
pub fn blank(home: &Path, gib: u32) -> Result<PathBuf> {
    let folder = home.join("disks");
    let path = folder.join(format!("blank-{gib}g.ext4"));
    if path.exists() {
        return Ok(path);
    }
    create_private(&folder).on("create", &folder)?;
    let lock = File::open(&folder).on("open", &folder)?;
    lock.lock().on("lock", &folder)?;
    if !path.exists() {
        let aside = folder.join("formatting");
        // Only an interrupted run leaves one.
        let _ = fs::remove_file(&aside);
        caged_images::format_blank_disk(&aside, u64::from(gib) << 30).map_err(Error::image)?;
        fs::set_permissions(&aside, Permissions::from_mode(0o400))
            .and_then(|()| fs::rename(&aside, &path))
            .on("create", &path)?;
    }
    Ok(path)
}

/// Opens the disk in `folder`, or makes one there that reads as `blank` until it is written.
pub fn open(blank: &Path, folder: &Path) -> Result<Disk> {
    let (base, live) = (folder.join("base"), folder.join(LIVE));
    if !folder.exists() {
        fs::create_dir(folder).on("create", folder)?;
        fs::hard_link(blank, &base).on("link", &base)?;
        File::create_new(&live).on("create", &live)?;
    }
    let base = File::open(&base).on("open", &base)?;
    let live = File::options().read(true).write(true).open(&live).on("open", &live)?;
    Disk::layered(base, Vec::new(), live).map_err(Error::isolation)
}

/// Unlinks the live layer, which tells the monitor not to sync it when the VM stops.
pub fn discard(folder: &Path) {
    // The whole folder is removed next, and that reports any failure.
    let _ = fs::remove_file(folder.join(LIVE));
}
