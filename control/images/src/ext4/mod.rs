//! The writable disk that a microVM starts with: an empty ext4, made without `mke2fs`.
//!
//! All that is in use lies together at the start, which `flex_bg` allows. There are no checksums
//! and no spare superblocks, so the holes of a sparse file are sound bitmaps and inode tables.

mod records;

use std::fs::{self, File};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use self::records::{Group, Inode};
use crate::Error;
use crate::error::Context;

const SIZES: RangeInclusive<u64> = 1 << 30..=50 << 30;

const BLOCK: u32 = 4096;
const BLOCKS_PER_GROUP: u32 = 8 * BLOCK;
/// Twice the usual number: dependency folders are mostly small files.
const INODES_PER_GROUP: u32 = BLOCKS_PER_GROUP / 2;
const INODE_LEN: u32 = 256;
const TABLE_BLOCKS: u32 = INODES_PER_GROUP * INODE_LEN / BLOCK;
const GROUP_LEN: u32 = 32;
const JOURNAL_BLOCKS: u32 = 8192;

const ROOT: u32 = 2;
const JOURNAL: u32 = 8;
/// The first inode that is not reserved, and the last in use.
const LOST_AND_FOUND: u32 = 11;

/// Creates `path` as a sparse raw disk of `bytes` (1 to 50 GiB) that holds an empty ext4.
///
/// A file that is already there is refused and left alone.
pub fn format_blank_disk(path: &Path, bytes: u64) -> Result<(), Error> {
    let groups = u32::try_from(bytes / u64::from(BLOCKS_PER_GROUP * BLOCK)).ok();
    let groups = groups.filter(|_| SIZES.contains(&bytes)).ok_or(Error::DiskSize { bytes })?;
    let disk = File::options().write(true).create_new(true).mode(0o600).open(path);
    let disk = disk.context("create", path)?;
    let formatted = disk.set_len(bytes).and_then(|()| Layout::new(groups).write(&disk));
    let result = formatted.and_then(|()| disk.sync_data()).context("format", path);
    if result.is_err() {
        let _ = fs::remove_file(path);
    }
    result
}

/// The first block of each part. The superblock and the groups' records come before them.
struct Layout {
    groups: u32,
    block_bitmaps: u32,
    inode_bitmaps: u32,
    inode_tables: u32,
    root: u32,
    lost_and_found: u32,
    journal: u32,
    free: u32,
}

impl Layout {
    fn new(groups: u32) -> Self {
        let mut next = 1 + (groups * GROUP_LEN).div_ceil(BLOCK);
        let mut take = |blocks| {
            next += blocks;
            next - blocks
        };
        Self {
            groups,
            block_bitmaps: take(groups),
            inode_bitmaps: take(groups),
            inode_tables: take(groups * TABLE_BLOCKS),
            root: take(1),
            lost_and_found: take(1),
            journal: take(JOURNAL_BLOCKS),
            free: take(0),
        }
    }

    fn write(&self, disk: &File) -> io::Result<()> {
        let put = |block: u32, offset: u32, bytes: &[u8]| {
            disk.write_all_at(bytes, u64::from(block) * u64::from(BLOCK) + u64::from(offset))
        };
        put(0, 1024, &records::superblock(self.groups, self.free))?;
        for index in 0..self.groups {
            let before = index * BLOCKS_PER_GROUP;
            let group = Group {
                block_bitmap: self.block_bitmaps + index,
                inode_bitmap: self.inode_bitmaps + index,
                inode_table: self.inode_tables + index * TABLE_BLOCKS,
                used_blocks: self.free.saturating_sub(before).min(BLOCKS_PER_GROUP),
                used_inodes: if index == 0 { LOST_AND_FOUND } else { 0 },
                folders: if index == 0 { 2 } else { 0 },
            };
            put(1, index * GROUP_LEN, &group.encode())?;
            put(group.block_bitmap, 0, &ones(group.used_blocks))?;
            put(group.inode_bitmap, 0, &ones(group.used_inodes))?;
            // The bits past a group's last inode must be set.
            let padding = ones(8 * BLOCK - INODES_PER_GROUP);
            put(group.inode_bitmap, INODES_PER_GROUP / 8, &padding)?;
        }

        let lost = Inode { mode: 0o40700, links: 2, start: self.lost_and_found, blocks: 1 };
        for (number, inode) in [
            (ROOT, Inode { mode: 0o40755, links: 3, start: self.root, blocks: 1 }),
            (
                JOURNAL,
                Inode { mode: 0o100600, links: 1, start: self.journal, blocks: JOURNAL_BLOCKS },
            ),
            (LOST_AND_FOUND, lost),
        ] {
            put(self.inode_tables, (number - 1) * INODE_LEN, &inode.encode())?;
        }
        let in_root = [(".", ROOT), ("..", ROOT), ("lost+found", LOST_AND_FOUND)];
        put(self.root, 0, &records::folder(&in_root))?;
        put(self.lost_and_found, 0, &records::folder(&[(".", LOST_AND_FOUND), ("..", ROOT)]))?;
        put(self.journal, 0, &records::empty_journal())
    }
}

/// A bitmap whose first `count` bits are set, without the zeroes after them.
fn ones(count: u32) -> Vec<u8> {
    (0..count).step_by(8).map(|first| u8::MAX >> 8u32.saturating_sub(count - first)).collect()
}
