//! The on-disk records of ext4. Fields have the kernel's names, and those left out are zero.

use super::{
    BLOCK, BLOCKS_PER_GROUP, GROUP_LEN, INODE_LEN, INODES_PER_GROUP, JOURNAL, JOURNAL_BLOCKS,
    LOST_AND_FOUND,
};

/// Every disk of a size is a copy of one blank, so there would be no point in a random one.
const UUID: &[u8; 16] = b"caged blank disk";

/// `has_journal`, `ext_attr`, `dir_index` and `sparse_super2`.
const COMPATIBLE: u32 = 0x4 | 0x8 | 0x20 | 0x200;
/// `filetype`, `extent` and `flex_bg`.
const INCOMPATIBLE: u32 = 0x2 | 0x40 | 0x200;
/// `sparse_super`, `large_file`, `huge_file`, `dir_nlink` and `extra_isize`.
const READ_ONLY_COMPATIBLE: u32 = 0x1 | 0x2 | 0x8 | 0x20 | 0x40;

/// What an inode has past the first 128 bytes. The rest holds its extended attributes.
const EXTRA_INODE_LEN: u32 = 32;

/// Takes each field's offset, its width in bytes and its value.
fn record(len: u32, fields: &[(usize, usize, u32)]) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    for &(offset, width, value) in fields {
        bytes[offset..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    bytes
}

pub(super) fn superblock(groups: u32, used_blocks: u32) -> Vec<u8> {
    let (blocks, inodes) = (groups * BLOCKS_PER_GROUP, groups * INODES_PER_GROUP);
    let log_kib = (BLOCK >> 10).ilog2();
    let fields = [
        (0x00, 4, inodes),                  // inodes_count
        (0x04, 4, blocks),                  // blocks_count
        (0x0c, 4, blocks - used_blocks),    // free_blocks_count
        (0x10, 4, inodes - LOST_AND_FOUND), // free_inodes_count
        (0x18, 4, log_kib),                 // log_block_size
        (0x1c, 4, log_kib),                 // log_cluster_size
        (0x20, 4, BLOCKS_PER_GROUP),        // blocks_per_group
        (0x24, 4, BLOCKS_PER_GROUP),        // clusters_per_group
        (0x28, 4, INODES_PER_GROUP),        // inodes_per_group
        (0x36, 2, 0xffff),                  // max_mnt_count: none
        (0x38, 2, 0xef53),                  // magic
        (0x3a, 2, 1),                       // state: clean
        (0x3c, 2, 1),                       // errors: continue
        (0x4c, 4, 1),                       // rev_level
        (0x54, 4, LOST_AND_FOUND),          // first_ino
        (0x58, 2, INODE_LEN),               // inode_size
        (0x5c, 4, COMPATIBLE),              // feature_compat
        (0x60, 4, INCOMPATIBLE),            // feature_incompat
        (0x64, 4, READ_ONLY_COMPATIBLE),    // feature_ro_compat
        (0xe0, 4, JOURNAL),                 // journal_inum
        (0xfc, 1, 1),                       // def_hash_version: half MD4
        (0x100, 4, 0x4 | 0x8),              // default_mount_opts: user_xattr, acl
        (0x15c, 2, EXTRA_INODE_LEN),        // min_extra_isize
        (0x15e, 2, EXTRA_INODE_LEN),        // want_extra_isize
        (0x160, 4, 1),                      // flags: signed hashes
        (0x174, 1, 4),                      // log_groups_per_flex
    ];
    let mut bytes = record(1024, &fields);
    bytes[0x68..0x78].copy_from_slice(UUID);
    bytes
}

pub(super) struct Group {
    pub block_bitmap: u32,
    pub inode_bitmap: u32,
    pub inode_table: u32,
    pub used_blocks: u32,
    pub used_inodes: u32,
    pub folders: u32,
}

impl Group {
    pub(super) fn encode(&self) -> Vec<u8> {
        let fields = [
            (0x00, 4, self.block_bitmap),
            (0x04, 4, self.inode_bitmap),
            (0x08, 4, self.inode_table),
            (0x0c, 2, BLOCKS_PER_GROUP - self.used_blocks),
            (0x0e, 2, INODES_PER_GROUP - self.used_inodes),
            (0x10, 2, self.folders),
        ];
        record(GROUP_LEN, &fields)
    }
}

/// One of root's, with a single extent.
pub(super) struct Inode {
    pub mode: u32,
    pub links: u32,
    pub start: u32,
    pub blocks: u32,
}

impl Inode {
    pub(super) fn encode(&self) -> Vec<u8> {
        let size = self.blocks * BLOCK;
        let fields = [
            (0x00, 2, self.mode),       // mode
            (0x04, 4, size),            // size_lo
            (0x1a, 2, self.links),      // links_count
            (0x1c, 4, size / 512),      // blocks_lo
            (0x20, 4, 0x8_0000),        // flags: has extents
            (0x28, 2, 0xf30a),          // eh_magic
            (0x2a, 2, 1),               // eh_entries
            (0x2c, 2, 4),               // eh_max
            (0x38, 2, self.blocks),     // ee_len
            (0x3c, 4, self.start),      // ee_start_lo
            (0x80, 2, EXTRA_INODE_LEN), // extra_isize
        ];
        record(INODE_LEN, &fields)
    }
}

/// The block of a folder that holds only folders.
pub(super) fn folder(entries: &[(&str, u32)]) -> Vec<u8> {
    const HEADER_LEN: u32 = 8;
    const IS_FOLDER: u32 = 2;
    let (mut block, mut left) = (Vec::new(), BLOCK);
    for (index, &(name, inode)) in entries.iter().enumerate() {
        let name_len = u32::try_from(name.len()).unwrap_or_default();
        let is_last = index + 1 == entries.len();
        let len = if is_last { left } else { (HEADER_LEN + name_len).next_multiple_of(4) };
        let mut entry =
            record(len, &[(0, 4, inode), (4, 2, len), (6, 1, name_len), (7, 1, IS_FOLDER)]);
        entry[HEADER_LEN as usize..][..name.len()].copy_from_slice(name.as_bytes());
        block.extend(entry);
        left -= len;
    }
    block
}

/// The journal's own superblock, which alone is big-endian.
pub(super) fn empty_journal() -> Vec<u8> {
    let fields = [
        (0x00, 0xc03b_3998),    // magic
        (0x04, 4),              // blocktype: superblock, version 2
        (0x0c, BLOCK),          // blocksize
        (0x10, JOURNAL_BLOCKS), // maxlen
        (0x14, 1),              // first
        (0x18, 1),              // sequence
        (0x40, 1),              // nr_users
    ];
    let mut bytes = record(1024, &fields.map(|(at, value)| (at, 4, value.swap_bytes())));
    bytes[0x30..0x40].copy_from_slice(UUID);
    bytes
}
