//! The on-disk structures, as Linux defines them in `fs/erofs/erofs_fs.h`. All are little-endian.

use std::io;

use crate::rootfs::{Attributes, Content, Special, invalid};

pub(super) const BLOCK: usize = 4096;
pub(super) const SUPERBLOCK_OFFSET: u64 = 1024;
/// Inodes are aligned to slots, and an inode's number is that of its first slot.
pub(super) const SLOT: usize = 32;
/// The size of an extended inode. The compact kind has no time, and only 16 bits for an owner.
pub(super) const INODE: usize = 64;

const MAGIC: u32 = 0xE0F5_E1E2;
const BLOCK_BITS: u8 = 12;
const EXTENDED: u16 = 1;
const LAYOUT_INLINE: u16 = 2 << 1;
const DIRENT: usize = 12;
const XATTR_HEADER: usize = 12;
const XATTR_PREFIXES: [(u8, &[u8]); 5] = [
    (1, b"user."),
    (2, b"system.posix_acl_access"),
    (3, b"system.posix_acl_default"),
    (4, b"trusted."),
    (6, b"security."),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileType {
    Regular = 1,
    Directory = 2,
    CharacterDevice = 3,
    BlockDevice = 4,
    Fifo = 5,
    Symlink = 7,
}

impl FileType {
    pub(super) fn of(content: &Content) -> Self {
        match content {
            Content::File { .. } => Self::Regular,
            Content::Directory(_) => Self::Directory,
            Content::Symlink(_) => Self::Symlink,
            Content::Special { kind: Special::CharacterDevice, .. } => Self::CharacterDevice,
            Content::Special { kind: Special::BlockDevice, .. } => Self::BlockDevice,
            Content::Special { kind: Special::Fifo, .. } => Self::Fifo,
        }
    }

    fn mode(self) -> u16 {
        match self {
            Self::Fifo => 0o010_000,
            Self::CharacterDevice => 0o020_000,
            Self::Directory => 0o040_000,
            Self::BlockDevice => 0o060_000,
            Self::Regular => 0o100_000,
            Self::Symlink => 0o120_000,
        }
    }
}

/// Extended attributes, encoded as they follow an inode.
pub(super) struct Xattrs(Vec<u8>);

impl Xattrs {
    pub(super) fn of(attributes: &Attributes) -> io::Result<Self> {
        let mut xattrs = Self(Vec::new());
        attributes.xattrs.iter().try_for_each(|xattr| xattrs.push(&xattr.name, &xattr.value))?;
        Ok(xattrs)
    }

    /// Linux has no attributes outside its own namespaces, so others (macOS's) are dropped.
    fn push(&mut self, name: &[u8], value: &[u8]) -> io::Result<()> {
        let split = |(index, prefix): (u8, &[u8])| Some((index, name.strip_prefix(prefix)?));
        let Some((index, suffix)) = XATTR_PREFIXES.into_iter().find_map(split) else {
            return Ok(());
        };
        if self.0.is_empty() {
            self.0.resize(XATTR_HEADER, 0);
        }
        self.0.extend([narrow(suffix.len(), "an attribute's name")?, index]);
        self.0.extend(narrow::<u16>(value.len(), "an attribute")?.to_le_bytes());
        self.0.extend(suffix.iter().chain(value));
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self.count().map(drop)
    }

    pub(super) fn size(&self) -> usize {
        self.0.len()
    }

    /// The header counts as one, and so does each word after it.
    fn count(&self) -> io::Result<u16> {
        let count = self.0.len().checked_sub(XATTR_HEADER).map_or(0, |bytes| bytes / 4 + 1);
        narrow(count, "the list of attributes")
    }
}

/// Where an inode's content is.
pub(super) enum Data<'a> {
    Blocks {
        offset: u64,
        size: u64,
    },
    /// Right after the inode and its attributes, within the same block.
    Inline(&'a [u8]),
    Device {
        major: u32,
        minor: u32,
    },
}

pub(super) fn inode(
    file_type: FileType,
    attributes: &Attributes,
    number: u32,
    links: u32,
    data: &Data<'_>,
) -> io::Result<Vec<u8>> {
    let (layout, size, address, inline) = match *data {
        Data::Blocks { offset, size } => (0, size, block_at(offset)?, &[][..]),
        Data::Inline(bytes) => (LAYOUT_INLINE, bytes.len() as u64, 0, bytes),
        // The kernel's `new_encode_dev`.
        Data::Device { major, minor } => {
            (0, 0, (minor & 0xff) | (major << 8) | ((minor & !0xff) << 12), &[][..])
        }
    };
    let xattrs = Xattrs::of(attributes)?;
    let mut bytes = Vec::with_capacity(INODE);
    bytes.extend((EXTENDED | layout).to_le_bytes());
    bytes.extend(xattrs.count()?.to_le_bytes());
    bytes.extend((file_type.mode() | attributes.permissions).to_le_bytes());
    bytes.extend([0; 2]);
    bytes.extend(size.to_le_bytes());
    bytes.extend([address, number, attributes.uid, attributes.gid].map(u32::to_le_bytes).concat());
    bytes.extend(attributes.mtime.0.to_le_bytes());
    bytes.extend([attributes.mtime.1, links].map(u32::to_le_bytes).concat());
    bytes.resize(INODE, 0);
    bytes.extend(xattrs.0.iter().chain(inline));
    Ok(bytes)
}

pub(super) struct DirectoryEntry<'a> {
    pub(super) name: &'a [u8],
    pub(super) inode: u32,
    pub(super) file_type: FileType,
}

/// Encodes a directory. Each block holds fixed-size entries and then their names.
pub(super) fn directory(mut entries: Vec<DirectoryEntry<'_>>) -> io::Result<Vec<u8>> {
    // Lookups bisect, so even "." and ".." must be in byte order.
    entries.sort_unstable_by_key(|entry| entry.name);
    let mut bytes = Vec::new();
    let mut rest = entries.as_slice();
    while !rest.is_empty() {
        let mut used = 0;
        let fits = |entry: &&DirectoryEntry<'_>| {
            used += DIRENT + entry.name.len();
            used <= BLOCK
        };
        let block;
        (block, rest) = rest.split_at(rest.iter().take_while(fits).count());

        bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
        let mut name_offset = block.len() * DIRENT;
        for entry in block {
            bytes.extend(u64::from(entry.inode).to_le_bytes());
            bytes.extend(narrow::<u16>(name_offset, "a directory block")?.to_le_bytes());
            bytes.extend([entry.file_type as u8, 0]);
            name_offset += entry.name.len();
        }
        bytes.extend(block.iter().flat_map(|entry| entry.name));
    }
    Ok(bytes)
}

pub(super) struct Superblock {
    pub(super) root: u16,
    pub(super) inodes: u64,
    pub(super) blocks: u32,
    pub(super) first_inode_block: u32,
    pub(super) uuid: [u8; 16],
}

impl Superblock {
    /// Encodes the fields up to the UUID. Those after it are zero without optional features.
    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.extend(MAGIC.to_le_bytes());
        bytes.extend([0; 8]); // No checksum and no compatible features.
        bytes.extend([BLOCK_BITS, 0]);
        bytes.extend(self.root.to_le_bytes());
        bytes.extend(self.inodes.to_le_bytes());
        bytes.extend([0; 12]); // The build time, which only compact inodes use.
        bytes.extend(self.blocks.to_le_bytes());
        bytes.extend(self.first_inode_block.to_le_bytes());
        bytes.extend([0; 4]); // No shared attributes.
        bytes.extend(self.uuid);
        bytes
    }
}

/// The number of the block at `offset`.
pub(super) fn block_at(offset: u64) -> io::Result<u32> {
    narrow(offset / BLOCK as u64, "the image")
}

/// Fits a number to its field on disk.
pub(super) fn narrow<T: TryFrom<u64>>(value: impl TryInto<u64>, what: &str) -> io::Result<T> {
    let narrowed = value.try_into().ok().and_then(|value| T::try_from(value).ok());
    narrowed.ok_or_else(|| invalid(format!("{what} is too large for EROFS")))
}
