//! Turns a tar archive into an uncompressed EROFS image, in one pass and without privileges.
//!
//! ```text
//! | superblock | file data, in the archive's order | large directories | inode table |
//! ```
//!
//! File data streams straight to the image, so memory grows with the number of files only.

mod blocks;
mod entry;
mod extensions;
mod format;
mod inodes;
#[cfg(test)]
mod tests;
mod tree;

use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::os::unix::fs::FileExt;

use self::blocks::Blocks;
use self::extensions::Extensions;
use self::format::{SUPERBLOCK_OFFSET, Superblock, narrow};
use self::inodes::Inodes;
use self::tree::Tree;

/// Part of each image's cache key. Change it when images that are already cached must be redone.
pub(crate) const REVISION: &str = "1";

/// Writes the files of `tar` to the empty file `image`.
///
/// overlayfs tells its layers apart by `uuid`, and makes no file handles for one that is zero.
pub(crate) fn write(tar: impl Read, image: &File, uuid: [u8; 16]) -> io::Result<()> {
    let mut blocks = Blocks::new(image);
    let mut tree = Tree::new();
    let mut pending = Extensions::default();
    for entry in tar::Archive::new(tar).entries()?.raw(true) {
        let mut entry = entry?;
        if pending.absorb(&mut entry)? {
            continue;
        }
        let extensions = mem::take(&mut pending);
        entry::add(&mut entry, &extensions, &mut tree, &mut blocks).map_err(|error| {
            let path = entry::path(entry.header(), &extensions);
            io::Error::new(error.kind(), format!("at \"{}\", {error}", path.escape_ascii()))
        })?;
    }

    let inodes = Inodes::lay_out(&tree)?;
    let first_inode_block = inodes.write(&mut blocks)?;
    let superblock = Superblock {
        root: narrow(inodes.root(), "the root directory")?,
        inodes: inodes.count(),
        blocks: blocks.finish()?,
        first_inode_block,
        uuid,
    };
    image.write_all_at(&superblock.encode(), SUPERBLOCK_OFFSET)
}

fn invalid(reason: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.into())
}
