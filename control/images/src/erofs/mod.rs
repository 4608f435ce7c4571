//! Turns a tar archive into an uncompressed EROFS image, in one pass and without privileges.
//!
//! ```text
//! | superblock | file data, in the archive's order | large directories | inode table |
//! ```
//!
//! File data streams straight to the image, so memory grows with the number of files only.

mod format;
mod inodes;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use self::format::{BLOCK, SUPERBLOCK_OFFSET, Superblock, block_at, narrow};
use self::inodes::Inodes;
use crate::rootfs::{Blocks, Budget, Reader, Tree};

/// Part of each template's cache key. Change it when those that are already cached must be redone.
pub(crate) const REVISION: &str = "1";

/// Writes the files of `tar` to the empty file `image`.
///
/// overlayfs tells its layers apart by `uuid`, and makes no file handles for one that is zero.
pub(crate) fn write(tar: impl Read, image: &File, uuid: [u8; 16]) -> io::Result<()> {
    let mut blocks = Blocks::new(image.try_clone()?, BLOCK as u64);
    // The first block is the superblock's.
    blocks.reserve(BLOCK as u64);
    let (mut reader, mut tree, mut budget) = (Reader::new(tar), Tree::new(), Budget::new());
    while let Some(member) = reader.next(&mut blocks, &mut budget)? {
        tree.add(member)?;
    }

    let inodes = Inodes::lay_out(&tree)?;
    let first_inode_block = block_at(inodes.write(&mut blocks)?)?;
    let superblock = Superblock {
        root: narrow(inodes.root(), "the root directory")?,
        inodes: inodes.count(),
        blocks: block_at(blocks.finish()?)?,
        first_inode_block,
        uuid,
    };
    image.write_all_at(&superblock.encode(), SUPERBLOCK_OFFSET)
}
