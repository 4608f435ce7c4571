//! Reads and makes one file, of any kind.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustix::fs::{
    self, AtFlags, Dir, FileType, Gid, Mode, OFlags, ResolveFlags, SeekFrom, Statx,
    StatxAttributes, StatxFlags, StatxTimestamp, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::io::Errno;

use crate::entry::{Attributes, BLOCK, Kind, Layout, MAX_EXTENTS, NANOS_PER_SECOND, Xattrs};
use crate::write::pieces;

const PATH_MAX: usize = 4096;

/// No file system has a hole in a file this short.
const PAGE: u64 = 4096;

/// Owns what an id beyond a container's range owned.
const NOBODY: u32 = 65_534;

#[derive(Clone, Copy)]
pub struct Status(Statx);

impl Status {
    pub fn of(folder: &File, name: &[u8]) -> rustix::io::Result<Self> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH;
        fs::statx(folder, name, flags | AtFlags::STATX_DONT_SYNC, StatxFlags::BASIC_STATS).map(Self)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.0.stx_mode.into())
    }

    pub fn is_mount(&self) -> bool {
        self.0.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
    }

    pub fn names(&self) -> usize {
        self.0.stx_nlink as usize
    }

    /// The same for each name of a file, until it changes.
    pub fn identity(&self) -> (u32, u32, u64, i128) {
        (self.0.stx_dev_major, self.0.stx_dev_minor, self.0.stx_ino, self.changed())
    }

    /// What differs after any change, and outlasts a new mount.
    pub fn version(&self) -> (u64, u64, i128, i128) {
        (self.0.stx_ino, self.0.stx_size, nanoseconds(self.0.stx_mtime), self.changed())
    }

    pub fn changed(&self) -> i128 {
        nanoseconds(self.0.stx_ctime)
    }
}

fn nanoseconds(time: StatxTimestamp) -> i128 {
    i128::from(time.tv_sec) * NANOS_PER_SECOND + i128::from(time.tv_nsec)
}

/// An open file, and what an archive would say of it.
pub struct Node {
    pub file: File,
    pub status: Status,
    pub kind: Kind,
    pub attributes: Attributes,
}

impl Node {
    /// There is none if it has gone, is a socket, or lies beyond a link or a mount.
    pub fn open(folder: &File, path: &[u8]) -> io::Result<Option<Self>> {
        // Opening a device or a FIFO for reading would have effects.
        let Some(mut file) = open(folder, path, OFlags::PATH)? else { return Ok(None) };
        let has_contents = |status: Status| status.kind().is_file() || status.kind().is_dir();
        let mut status = Status::of(&file, b"")?;
        if has_contents(status) {
            let Some(readable) = open(folder, path, OFlags::NONBLOCK)? else { return Ok(None) };
            (status, file) = (Status::of(&readable, b"")?, readable);
        }
        let Status(raw) = status;
        let kind = match status.kind() {
            FileType::RegularFile => Kind::File(layout(&file, raw.stx_size)?),
            FileType::Directory => Kind::Folder,
            FileType::Symlink => Kind::Symlink(fs::readlinkat(&file, "", [])?.into_bytes()),
            FileType::Fifo => Kind::Fifo,
            kind @ (FileType::CharacterDevice | FileType::BlockDevice) => Kind::Device {
                is_block: kind == FileType::BlockDevice,
                major: raw.stx_rdev_major,
                minor: raw.stx_rdev_minor,
            },
            FileType::Socket | FileType::Unknown => return Ok(None),
        };
        let attributes = Attributes {
            mode: u32::from(raw.stx_mode) & 0o7777,
            uid: raw.stx_uid,
            gid: raw.stx_gid,
            modified: nanoseconds(raw.stx_mtime),
            xattrs: if has_contents(status) { xattrs(&file)? } else { Xattrs::default() },
        };
        Ok(Some(Self { file, status, kind, attributes }))
    }

    /// Fills `buffer`, with zeroes where the file has shrunk.
    pub fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let len = self.file.read_at(buffer, offset)?;
            if len == 0 {
                buffer.fill(0);
                break;
            }
            (offset, buffer) = (offset + len as u64, &mut buffer[len..]);
        }
        Ok(())
    }

    /// Whether the two differ in nothing that an archive keeps, but for their holes.
    pub fn equals(&self, other: &Self) -> io::Result<bool> {
        let (Kind::File(ours), Kind::File(theirs)) = (&self.kind, &other.kind) else {
            return Ok(self.kind == other.kind && self.attributes == other.attributes);
        };
        if ours.size != theirs.size || self.attributes != other.attributes {
            return Ok(false);
        }
        for (offset, len) in pieces(ours).chain(pieces(theirs).filter(|_| ours != theirs)) {
            let (mut left, mut right) = (vec![0; len], vec![0; len]);
            self.read(offset, &mut left)?;
            other.read(offset, &mut right)?;
            if left != right {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Opens a path of any length, unless it has gone or lies beyond a link or a mount.
pub fn open(folder: &File, path: &[u8], flags: OFlags) -> io::Result<Option<File>> {
    let last_slash =
        path.get(..PATH_MAX).and_then(|start| start.iter().rposition(|&it| it == b'/'));
    if let Some(slash) = last_slash {
        let nearer = open(folder, &path[..slash], OFlags::PATH | OFlags::DIRECTORY)?;
        return nearer.map_or(Ok(None), |nearer| open(&nearer, &path[slash + 1..], flags));
    }
    let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match fs::openat2(folder, path, flags, Mode::empty(), within) {
        Ok(file) => Ok(Some(file.into())),
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV | Errno::NXIO) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub fn open_folder(folder: &File, path: &[u8]) -> io::Result<Option<File>> {
    open(folder, path, OFlags::DIRECTORY)
}

/// The names in a folder. One that has gone has none.
pub fn list(folder: &File) -> io::Result<BTreeSet<Vec<u8>>> {
    let names = Dir::read_from(folder).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_bytes().to_vec())).collect()
    });
    let mut names: BTreeSet<Vec<u8>> = match names {
        Err(Errno::NOENT) => BTreeSet::new(),
        names => names?,
    };
    names.retain(|name| !matches!(&**name, b"." | b".."));
    Ok(names)
}

fn layout(file: &File, size: u64) -> io::Result<Layout> {
    if size <= PAGE {
        return Ok(Layout::dense(size));
    }
    let (mut extents, mut end, mut smallest_hole) = (Vec::new(), 0, PAGE);
    while end < size {
        let data = fs::seek(file, SeekFrom::Data(end))
            .and_then(|start| Ok(start..fs::seek(file, SeekFrom::Hole(start))?));
        let data = match data {
            Err(Errno::NXIO) => break,
            Ok(data) if data.start >= size => break,
            data => data?,
        };
        // GNU tar reads each extent in whole blocks.
        let start = data.start - data.start % BLOCK as u64;
        end = data.end.max(start + 1).next_multiple_of(BLOCK as u64).min(size);
        extents.push(start..end);
        while extents.len() > MAX_EXTENTS {
            extents.dedup_by(|next, last| {
                let is_near = next.start - last.end <= smallest_hole;
                last.end = if is_near { next.end } else { last.end };
                is_near
            });
            smallest_hole *= 2;
        }
    }
    Ok(Layout { size, extents })
}

/// Calls `get` with a buffer that is large enough for any extended attribute, or list of them.
fn fetch(
    get: impl FnOnce(&mut Vec<u8>) -> rustix::io::Result<usize>,
) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(64 << 10);
    match get(&mut bytes) {
        Ok(_) => Ok(Some(bytes.as_slice().to_vec())),
        // The last is for a capability that belongs to another namespace.
        Err(Errno::NODATA | Errno::NOTSUP | Errno::OVERFLOW) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub fn xattr_names(file: &File) -> io::Result<Vec<Vec<u8>>> {
    // Most files have none, and the kernel clears as much memory as it is offered.
    if fs::flistxattr(file, &mut [0]) == Ok(0) {
        return Ok(Vec::new());
    }
    let names = fetch(|bytes| fs::flistxattr(file, rustix::buffer::spare_capacity(bytes)))?;
    let names = names.iter().flat_map(|names| names.split(|&byte| byte == 0));
    Ok(names.filter(|name| !name.is_empty()).map(<[u8]>::to_vec).collect())
}

fn xattrs(file: &File) -> io::Result<Xattrs> {
    let mut xattrs = Xattrs::default();
    for name in xattr_names(file)?.into_iter().filter(|name| Xattrs::is_portable(name)) {
        let value = fetch(|it| fs::fgetxattr(file, &*name, rustix::buffer::spare_capacity(it)))?;
        value.map_or(Ok(()), |value| xattrs.insert(name, value))?;
    }
    Ok(xattrs)
}

/// Makes anything but a folder. For a file, `fill` writes the contents. Returns false for a device
/// that this sandbox may not make.
pub fn create(
    folder: &File,
    name: &str,
    kind: &Kind,
    attributes: &Attributes,
    fill: impl FnOnce(&File, &Layout) -> io::Result<()>,
) -> io::Result<bool> {
    let special = |kind, device| {
        // No call sets the mode of one of these without following a link in its place.
        let umask = rustix::process::umask(Mode::empty());
        let made = fs::mknodat(folder, name, kind, Mode::from(attributes.mode), device);
        rustix::process::umask(umask);
        made
    };
    match kind {
        Kind::File(layout) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = File::from(fs::openat(folder, name, flags, Mode::from(0o600))?);
            fill(&file, layout)?;
            if layout.stored_len() < layout.size {
                file.set_len(layout.size)?;
            }
            return set_attributes(&file, attributes).map(|()| true);
        }
        Kind::Symlink(target) => fs::symlinkat(&**target, folder, name)?,
        Kind::Fifo => special(FileType::Fifo, 0)?,
        &Kind::Device { is_block, major, minor } => {
            let kind = if is_block { FileType::BlockDevice } else { FileType::CharacterDevice };
            match special(kind, fs::makedev(major, minor)) {
                Err(Errno::PERM) => return Ok(false),
                made => made?,
            }
        }
        _ => return Err(Errno::INVAL.into()),
    }
    set_owner(folder, name, attributes)?;
    fs::utimensat(folder, name, &times(attributes), AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(true)
}

pub fn set_attributes(file: &File, attributes: &Attributes) -> io::Result<()> {
    // The owner comes first, because changing it clears set-uid bits and capabilities.
    set_owner(file, "", attributes)?;
    for name in xattr_names(file)?.iter().filter(|name| Xattrs::is_portable(name)) {
        fs::fremovexattr(file, &**name)?;
    }
    fs::fchmod(file, Mode::from(attributes.mode))?;
    for (name, value) in attributes.xattrs.iter() {
        match fs::fsetxattr(file, name, value, XattrFlags::empty()) {
            // The file system has none, or an ACL names an id beyond a container's range.
            Ok(()) | Err(Errno::NOTSUP | Errno::INVAL) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(fs::futimens(file, &times(attributes))?)
}

fn set_owner(folder: &File, name: &str, attributes: &Attributes) -> io::Result<()> {
    let chown = |uid, gid| {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        fs::chownat(folder, name, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), flags)
    };
    let Attributes { uid, gid, .. } = *attributes;
    match chown(uid, gid) {
        Err(Errno::INVAL) => Ok(chown(uid.min(NOBODY), gid.min(NOBODY))?),
        changed => Ok(changed?),
    }
}

fn times(attributes: &Attributes) -> Timestamps {
    let time = Timespec {
        tv_sec: attributes.modified.div_euclid(NANOS_PER_SECOND).try_into().unwrap_or(0),
        tv_nsec: attributes.modified.rem_euclid(NANOS_PER_SECOND).try_into().unwrap_or(0),
    };
    Timestamps { last_access: time, last_modification: time }
}
