//! Unpacks an image inside the user namespace, where its owners can be kept.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use tar::{Archive, Entry, EntryType};

/// The name of the unpacked tree in its folder.
pub const ROOT: &str = "root";

pub fn unpack(tar: File) -> Result<()> {
    fs::create_dir(ROOT)?;
    // Now no path or link in the archive can lead out.
    rustix::process::chroot(ROOT)?;
    rustix::process::chdir("/")?;

    let mut archive = Archive::new(BufReader::with_capacity(256 << 10, tar));
    archive.set_preserve_ownerships(true);
    archive.set_preserve_permissions(true);
    archive.set_unpack_xattrs(true);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = Path::new("/").join(entry.path()?);
        place(&mut entry, &path).with_context(|| path.display().to_string())?;
    }
    Ok(())
}

fn place(entry: &mut Entry<'_, BufReader<File>>, path: &Path) -> Result<()> {
    let header = entry.header();
    match header.entry_type() {
        // A user namespace can make no devices, and the container gets its own `/dev`.
        EntryType::Char | EntryType::Block => {}
        EntryType::Fifo => {
            mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?;
            let (uid, gid) = (header.uid()?.try_into()?, header.gid()?.try_into()?);
            std::os::unix::fs::chown(path, Some(uid), Some(gid))?;
            rustix::fs::chmod(path, Mode::from(header.mode()?))?;
        }
        _ => drop(entry.unpack_in("/")?),
    }
    Ok(())
}
