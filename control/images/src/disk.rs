//! The writable disk that a microVM starts with.

use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use crate::error::Context;
use crate::{Error, tools};

const SIZES: RangeInclusive<u64> = 1 << 30..=50 << 30;

/// Creates `path` as a sparse raw disk of `bytes` (1 to 50 GiB) that holds an empty ext4.
///
/// A file that is already there is refused and left alone.
pub fn format_blank_disk(path: &Path, bytes: u64) -> Result<(), Error> {
    if !SIZES.contains(&bytes) {
        return Err(Error::DiskSize { bytes });
    }
    let mke2fs = tools::find("mke2fs").ok_or_else(|| Error::MissingTools {
        purpose: "format a disk",
        packages: tools::missing_disk_tools(),
    })?;
    let disk = File::options().write(true).create_new(true).mode(0o600).open(path);
    let disk = disk.context("create", path)?;
    let result = disk.set_len(bytes).context("resize", path).and_then(|()| format(&mke2fs, path));
    if result.is_err() {
        let _ = fs::remove_file(path);
    }
    result
}

fn format(mke2fs: &Path, path: &Path) -> Result<(), Error> {
    let output = Command::new(mke2fs)
        .args(["-q", "-t", "ext4", "-b", "4096", "-m", "0", "-I", "256", "-J", "size=32"])
        // Twice the usual number of inodes: dependency folders are mostly small files.
        .args(["-i", "8192"])
        // With no backup superblocks and no room to grow, there is little to write.
        .args(["-O", "has_journal,sparse_super2,^resize_inode"])
        // Holes read as zeroes. `discard` tells mke2fs so, and it then marks the inode tables as
        // clean; otherwise the guest would write all of them out after mounting.
        .args(["-E", "discard,lazy_journal_init=1,num_backup_sb=0,root_owner=0:0", "--"])
        .arg(path)
        .output()
        .context("run", mke2fs)?;
    if output.status.success() {
        return Ok(());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let reason = tools::failure_reason(&stderr).map_or(output.status.to_string(), str::to_owned);
    Err(Error::Format { path: path.to_owned(), reason })
}
