//! Unpacks an image inside the user namespace, where its owners can be kept.
//!
//! The archive is from the cache, so it names each path once. The tar crate's own unpacker would
//! lose binary attributes, fill in holes, and give up on what a user namespace cannot express.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use caged_launcher::ID_COUNT;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;
use tar::{Archive, EntryType, Header};

/// The name of the unpacked tree in its folder.
pub const ROOT: &str = "root";

/// Owns what an id beyond the container's range owns in the image.
const NOBODY: u32 = 65_534;
const CHUNK: usize = 128 << 10;

pub fn unpack(tar: File) -> Result<()> {
    fs::create_dir(ROOT)?;
    // Now no path or link in the archive can lead out.
    rustix::process::chroot(ROOT)?;
    rustix::process::chdir("/")?;

    let mut archive = Archive::new(BufReader::with_capacity(CHUNK, tar));
    let (mut pending, mut folders) = (Records::default(), Vec::new());
    let mut copier = Copier::new();
    for entry in archive.entries()?.raw(true) {
        let mut entry = entry?;
        let header = entry.header().clone();
        if pending.absorb(header.entry_type(), &mut entry)? {
            continue;
        }
        let member = Member::new(header, mem::take(&mut pending));
        member.place(&mut entry, &mut copier).with_context(|| member.name())?;
        if member.header.entry_type().is_dir() {
            folders.push(member);
        }
    }
    // Last, because filling a folder changes its time, and hands on its default ACL.
    folders.iter().try_for_each(|folder| folder.set_attributes().with_context(|| folder.name()))
}

/// What the extension headers before an entry say, by PAX key.
#[derive(Default)]
struct Records(Vec<(Vec<u8>, Vec<u8>)>);

impl Records {
    /// Takes in `data` if `kind` is that of an extension header, and says whether it was.
    fn absorb(&mut self, kind: EntryType, mut data: impl Read) -> Result<bool> {
        let key: Option<&[u8]> = match kind {
            EntryType::GNULongName => Some(b"path"),
            EntryType::GNULongLink => Some(b"linkpath"),
            EntryType::XHeader => None,
            _ => return Ok(false),
        };
        let mut bytes = Vec::new();
        data.read_to_end(&mut bytes)?;
        match key {
            Some(key) => {
                self.0.push((key.into(), bytes.strip_suffix(&[0]).unwrap_or(&bytes).into()))
            }
            None => self.parse(&bytes).context("a PAX header is malformed")?,
        }
        Ok(true)
    }

    /// A record is "LENGTH key=value\n", and the value may hold any byte.
    fn parse(&mut self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            let digits = bytes.split(|&byte| byte == b' ').next()?;
            let (record, rest) =
                bytes.split_at_checked(str::from_utf8(digits).ok()?.parse().ok()?)?;
            let pair = record.get(digits.len() + 1..)?.strip_suffix(b"\n")?;
            let mut pair = pair.splitn(2, |&byte| byte == b'=');
            self.0.push((pair.next()?.into(), pair.next()?.into()));
            bytes = rest;
        }
        Some(())
    }

    fn path(&self, key: &[u8], short: &[u8]) -> PathBuf {
        let long = self.0.iter().find(|record| record.0 == key);
        OsStr::from_bytes(long.map_or(short, |record| &record.1)).into()
    }

    fn xattrs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(b"SCHILY.xattr.")?, &**value)))
    }
}

struct Member {
    header: Header,
    records: Records,
    path: PathBuf,
}

impl Member {
    fn new(header: Header, records: Records) -> Self {
        let path = Path::new("/").join(records.path(b"path", &header.path_bytes()));
        Self { header, records, path }
    }

    fn name(&self) -> String {
        format!("{:?}", self.path)
    }

    fn place(&self, data: impl Read, copier: &mut Copier) -> Result<()> {
        let short_target = self.header.link_name_bytes().unwrap_or_default();
        let (path, target) = (&self.path, self.records.path(b"linkpath", &short_target));
        match self.header.entry_type() {
            EntryType::Directory => return Ok(fs::create_dir_all(path)?),
            // A user namespace can make no devices, and the container gets its own `/dev`.
            EntryType::Char | EntryType::Block => return Ok(()),
            EntryType::Link => {
                return match fs::hard_link(target, path) {
                    // It is another name of a device.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                    linked => Ok(linked?),
                };
            }
            EntryType::Symlink => symlink(target, path)?,
            EntryType::Fifo => rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?,
            EntryType::Regular => {
                copier.copy(data, self.header.size()?, &File::create_new(path)?)?
            }
            other => bail!("its type {other:?} is not supported"),
        }
        self.set_attributes()
    }

    fn set_attributes(&self) -> Result<()> {
        let (header, path) = (&self.header, &self.path);
        let id = |id| u32::try_from(id).ok().filter(|&id| id < ID_COUNT).unwrap_or(NOBODY);
        // The owner comes first, because changing it clears set-uid bits and capabilities.
        lchown(path, Some(id(header.uid()?)), Some(id(header.gid()?)))?;
        if !header.entry_type().is_symlink() {
            rustix::fs::chmod(path, Mode::from(header.mode()?))?;
        }
        for (name, value) in self.records.xattrs() {
            match rustix::fs::lsetxattr(path, name, value, XattrFlags::empty()) {
                // Such as `trusted.*` and SELinux labels, which only the host's root may set.
                Ok(()) | Err(Errno::PERM | Errno::ACCESS | Errno::NOTSUP | Errno::INVAL) => {}
                Err(error) => return Err(error).context("cannot set an extended attribute"),
            }
        }
        let time = Timespec { tv_sec: header.mtime()?.cast_signed(), tv_nsec: 0 };
        let times = Timestamps { last_access: time, last_modification: time };
        Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

/// Writes files, with holes for their zeroes.
struct Copier {
    buffer: Vec<u8>,
    zeroes: Vec<u8>,
}

impl Copier {
    fn new() -> Self {
        Self { buffer: vec![0; CHUNK], zeroes: vec![0; CHUNK] }
    }

    fn copy(&mut self, mut data: impl Read, size: u64, file: &File) -> io::Result<()> {
        for offset in (0..size).step_by(CHUNK) {
            let length = usize::try_from(size - offset).map_or(CHUNK, |rest| rest.min(CHUNK));
            let chunk = &mut self.buffer[..length];
            data.read_exact(chunk)?;
            // Writing the last chunk gives the file its size.
            if *chunk != self.zeroes[..length] || offset + length as u64 == size {
                file.write_all_at(chunk, offset)?;
            }
        }
        Ok(())
    }
}
