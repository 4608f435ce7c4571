//! What an archive says about one path.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::error::{Error, shown};

pub const BLOCK: usize = 512;
pub const NANOS_PER_SECOND: i128 = 1_000_000_000;

pub const WHITEOUT: &[u8] = b".wh.";
pub const OPAQUE: &[u8] = b".wh..wh..opq";
pub const LABEL: &[u8] = b".caged-snapshot.json";

pub const MAX_DEPTH: usize = 1024;
pub const MAX_PATH: usize = 16 << 10;
pub const MAX_EXTENTS: usize = 1 << 18;
const MAX_NAME: usize = 255;
const MAX_XATTR_BYTES: usize = 256 << 10;

const CAPABILITY: &[u8] = b"security.capability";

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Relative, with no empty, `.` or `..` part. The root's is empty.
    pub path: Vec<u8>,
    pub kind: Kind,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    File(Layout),
    Folder,
    Symlink(Vec<u8>),
    /// Another name for what is at this path.
    Link(Vec<u8>),
    Fifo,
    Device {
        is_block: bool,
        major: u32,
        minor: u32,
    },
    /// What is at the path is deleted.
    Whiteout,
    /// The folder at the path is emptied.
    Opaque,
    Label(Vec<u8>),
}

/// Where a file has data. The archive holds only those bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub size: u64,
    /// In order, and none is empty.
    pub extents: Vec<Range<u64>>,
}

impl Layout {
    pub fn dense(size: u64) -> Self {
        Self { size, extents: (size > 0).then_some(0..size).into_iter().collect() }
    }

    pub fn stored_len(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end - extent.start).sum()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Nanoseconds since 1970.
    pub modified: i128,
    pub xattrs: Xattrs,
}

impl Attributes {
    /// Root's, from 1970.
    pub fn plain(mode: u32) -> Self {
        Self { mode, uid: 0, gid: 0, modified: 0, xattrs: Xattrs::default() }
    }
}

/// The extended attributes that mean the same in every sandbox.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Xattrs {
    values: BTreeMap<Vec<u8>, Vec<u8>>,
    weight: usize,
}

impl Xattrs {
    pub fn is_portable(name: &[u8]) -> bool {
        let is_users = name.starts_with(b"user.") && !name.starts_with(b"user.overlay.");
        let is_acl = matches!(name, b"system.posix_acl_access" | b"system.posix_acl_default");
        (is_users || is_acl || name == CAPABILITY) && name.len() <= MAX_NAME && !name.contains(&0)
    }

    /// Drops one that is not portable.
    pub fn insert(&mut self, name: Vec<u8>, mut value: Vec<u8>) -> Result<(), Error> {
        const OVERHEAD: usize = 64;
        if !Self::is_portable(&name) {
            return Ok(());
        }
        // Version 3 is version 2, followed by the id of its namespace's root on one host.
        if let (CAPABILITY, 24, Some(version @ 3)) = (&*name, value.len(), value.get_mut(3)) {
            *version = 2;
            value.truncate(20);
        }
        self.weight += OVERHEAD + name.len() + value.len();
        if self.weight > MAX_XATTR_BYTES {
            return Err(Error::TooLarge("a file with over 256 KiB of extended attributes"));
        }
        self.values.insert(name, value);
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.values.iter().map(|(name, value)| (&**name, &**value))
    }

    /// About how much memory they take.
    pub fn weight(&self) -> usize {
        self.weight
    }
}

pub fn parts(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b"."))
}

/// A path's folder, and its last part.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = path.rsplitn(2, |&byte| byte == b'/');
    let name = halves.next().unwrap_or_default();
    (halves.next().unwrap_or_default(), name)
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() { name.to_vec() } else { [folder, b"/", name].concat() }
}

/// Gives a path the form of [`Entry::path`], if it is within the limits.
pub fn normalise(raw: &[u8]) -> Result<Vec<u8>, Error> {
    if raw.len() > MAX_PATH || parts(raw).count() > MAX_DEPTH {
        return Err(Error::TooLarge("a path over 16 KiB long, or over 1,024 folders deep"));
    }
    for part in parts(raw) {
        if part == b".." {
            return Err(Error::Outside(shown(raw)));
        } else if part.len() > MAX_NAME {
            return Err(Error::TooLarge("a name of over 255 bytes"));
        } else if part.contains(&0) {
            return Err(Error::Damaged("a name has a zero byte in it"));
        }
    }
    Ok(parts(raw).collect::<Vec<_>>().join(&b'/'))
}
