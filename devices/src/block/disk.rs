//! A disk: a raw base, any number of frozen layers, and at most one live layer on top.

use std::fs::File;
use std::io;
use std::mem;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, fcntl_getfl};
use vm_memory::VolatileSlice;
use vm_memory::bitmap::BitmapSlice;

use super::SECTOR;
use super::layer::{Content, Layer};
use super::table::BLOCK;
use crate::Buffers;

/// Keeps a layer's page numbers within 32 bits, and its tables within 512 MiB of memory.
const MAX_LAYERED_SIZE: u64 = 4 << 40;
/// Before each page that it copies, Linux 6.12 may check all that is left of a write.
const MAX_HOST_WRITE: u64 = 128 << 10;

/// Why some files do not make a disk.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum DiskError {
    #[error("a disk's file cannot be used: {0}")]
    Io(#[from] io::Error),
    #[error("a disk image must be a regular file that is open for reading")]
    NotAnImage,
    #[error("a disk image of {size} bytes cannot be used: pad it to a multiple of {unit} bytes")]
    Size { size: u64, unit: u64 },
    #[error("a layered disk holds at most 4 TiB: use a smaller base image")]
    TooLarge,
    #[error("the live layer must be open for reading and writing, and not for appending")]
    NotWritable,
    #[error("the file for a new disk layer is not empty: give a new file")]
    NotEmpty,
    #[error("a read-only disk has no layers: name a layered one")]
    NotLayered,
    #[error("a disk layer is in use by another VM: stop that VM, or give this one its own layer")]
    InUse,
    #[error("a file given as a disk layer is not one: a new live layer must be an empty file")]
    NotALayer,
    #[error("a disk layer has format version {0}, which this release cannot read: upgrade it")]
    Version(u32),
    #[error(
        "a layer of a {layer}-byte disk lies on a {base}-byte base: use the base it was made on"
    )]
    OtherBase { layer: u64, base: u64 },
    #[error("a disk layer is damaged ({0}): restore it from a copy")]
    Damaged(&'static str),
}

/// The bytes behind a block device. Every range given to it lies within its size.
#[derive(Debug)]
pub struct Disk {
    size: u64,
    base: File,
    /// Oldest first.
    frozen: Vec<Layer>,
    live: Option<Layer>,
}

/// A stretch of the disk whose bytes lie together.
struct Run<'a> {
    /// The file and the offset in it, or `None` for zeroes.
    source: Option<(&'a File, u64)>,
    len: u64,
}

impl Disk {
    /// A raw image that the guest can only read.
    pub fn read_only(image: File) -> Result<Self, DiskError> {
        Ok(Self { size: image_size(&image, SECTOR)?, base: image, frozen: Vec::new(), live: None })
    }

    /// A writable disk. Only `live` is ever written; if it is empty, it becomes a new layer.
    pub fn layered(base: File, frozen: Vec<File>, live: File) -> Result<Self, DiskError> {
        let size = image_size(&base, BLOCK)?;
        if size > MAX_LAYERED_SIZE {
            return Err(DiskError::TooLarge);
        }
        check_writable(&live)?;
        let frozen = open_frozen(frozen, size)?;
        Ok(Self { size, base, frozen, live: Some(Layer::live(live, size)?) })
    }

    /// Makes the live layer the newest frozen one, without a sync, and the empty `next` live.
    pub fn freeze(&mut self, next: File) -> Result<(), DiskError> {
        let live = self.live.as_mut().ok_or(DiskError::NotLayered)?;
        check_writable(&next)?;
        check_empty(&next)?;
        let next = Layer::live(next, self.size)?;
        live.freeze()?;
        self.frozen.push(mem::replace(live, next));
        Ok(())
    }

    /// Swaps all frozen layers for others that read the same.
    pub fn replace_frozen(&mut self, frozen: Vec<File>) -> Result<(), DiskError> {
        if !self.is_writable() {
            return Err(DiskError::NotLayered);
        }
        self.frozen = open_frozen(frozen, self.size)?;
        Ok(())
    }

    /// Oldest first.
    pub(super) fn frozen(&self) -> &[Layer] {
        &self.frozen
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn is_writable(&self) -> bool {
        self.live.is_some()
    }

    pub(super) fn read(
        &self,
        mut offset: u64,
        mut into: Buffers<impl BitmapSlice>,
    ) -> io::Result<()> {
        while !into.is_empty() {
            let run = self.run_at(offset, into.len());
            let part = into.take(run.len);
            match run.source {
                Some((file, at)) => part.read_from_file(file, at)?,
                None => part.fill_with_zeroes(),
            }
            offset = offset.saturating_add(run.len);
        }
        Ok(())
    }

    pub(super) fn write(
        &mut self,
        mut offset: u64,
        mut from: Buffers<impl BitmapSlice>,
    ) -> io::Result<()> {
        let end = offset.saturating_add(from.len());
        for edge in [offset, end] {
            if !edge.is_multiple_of(BLOCK) && !from.is_empty() {
                self.copy_up(edge / BLOCK)?;
            }
        }
        let live = self.live()?;
        let place = |live: &mut Layer, offset: u64| {
            live.place(offset / BLOCK).map(|at| at.saturating_add(offset % BLOCK))
        };
        while offset < end {
            let at = place(live, offset)?;
            let mut next = block_end(offset).min(end);
            let limit = end.min(offset.saturating_add(MAX_HOST_WRITE));
            while next < limit && place(live, next)?.checked_sub(at) == next.checked_sub(offset) {
                next = block_end(next).min(end);
            }
            from.take(next.saturating_sub(offset)).write_to_file(live.file(), at)?;
            live.mark_stored(offset / BLOCK..next.div_ceil(BLOCK))?;
            offset = next;
        }
        Ok(())
    }

    /// Makes `range` read as zeroes. With `release`, the host gets the space back if it can.
    pub(super) fn zero(&mut self, range: Range<u64>, release: bool) -> io::Result<()> {
        let head_end = range.start.next_multiple_of(BLOCK).min(range.end);
        let tail_start = block_start(range.end).max(head_end);
        for edge in [range.start..head_end, tail_start..range.end] {
            let mut zeroes = [0; 4096];
            let len = edge.end.saturating_sub(edge.start);
            self.write(edge.start, Buffers::from(VolatileSlice::from(&mut zeroes[..])).take(len))?;
        }
        let live = self.live()?;
        let mut unwanted: Vec<Range<u64>> = Vec::new();
        for block in head_end / BLOCK..tail_start / BLOCK {
            if release && let Some(Content::Stored(at)) = live.content(block) {
                match unwanted.last_mut() {
                    Some(last) if last.end == at => last.end = block_end(at),
                    _ => unwanted.push(at..block_end(at)),
                }
            }
            live.mark_zeroed(block)?;
        }
        for space in unwanted {
            live.release(space.start, space.end.saturating_sub(space.start));
        }
        Ok(())
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.frozen.iter_mut().try_for_each(Layer::settle)?;
        self.live.as_mut().map_or(Ok(()), Layer::flush)
    }

    pub(super) fn close(&mut self) -> io::Result<()> {
        let Some(mut live) = self.live.take() else { return Ok(()) };
        let settled = match live.has_name() {
            Ok(false) => Ok(()),
            _ => self.frozen.iter_mut().try_for_each(Layer::settle),
        };
        live.close().and(settled)
    }

    pub(super) fn live(&mut self) -> io::Result<&mut Layer> {
        Ok(self.live.as_mut().ok_or(io::ErrorKind::ReadOnlyFilesystem)?)
    }

    /// Brings a block into the live layer, so that a part of it can be overwritten.
    fn copy_up(&mut self, block: u64) -> io::Result<()> {
        if matches!(self.live()?.content(block), Some(Content::Stored(_))) {
            return Ok(());
        }
        let mut data = [0; 4096];
        self.read(block.saturating_mul(BLOCK), VolatileSlice::from(&mut data[..]).into())?;
        let live = self.live()?;
        let at = live.place(block)?;
        live.file().write_all_at(&data, at)?;
        live.mark_stored(block..block.saturating_add(1))
    }

    /// The longest run of at most `limit` bytes that begins at `offset`.
    fn run_at(&self, offset: u64, limit: u64) -> Run<'_> {
        let source = self.source(offset);
        let mut len = block_end(offset).saturating_sub(offset);
        while len < limit {
            let continues = match (source, self.source(offset.saturating_add(len))) {
                (Some((file, at)), Some((next_file, next_at))) => {
                    std::ptr::eq(file, next_file) && at.checked_add(len) == Some(next_at)
                }
                (first, next) => first.is_none() && next.is_none(),
            };
            if !continues {
                break;
            }
            len = len.saturating_add(BLOCK);
        }
        Run { source, len: len.min(limit) }
    }

    /// The newest layer with an opinion on the byte at `offset` decides where it is.
    fn source(&self, offset: u64) -> Option<(&File, u64)> {
        let mut newest_first = self.live.iter().chain(self.frozen.iter().rev());
        match newest_first.find_map(|layer| Some((layer, layer.content(offset / BLOCK)?))) {
            Some((layer, Content::Stored(at))) => {
                Some((layer.file(), at.saturating_add(offset % BLOCK)))
            }
            Some((_, Content::Zeroes)) => None,
            None => Some((&self.base, offset)),
        }
    }
}

fn block_start(offset: u64) -> u64 {
    offset.saturating_sub(offset % BLOCK)
}

fn block_end(offset: u64) -> u64 {
    block_start(offset).saturating_add(BLOCK)
}

fn open_flags(file: &File) -> io::Result<OFlags> {
    Ok(fcntl_getfl(file)?)
}

fn open_frozen(files: Vec<File>, disk_size: u64) -> Result<Vec<Layer>, DiskError> {
    files.into_iter().map(|file| Layer::frozen(file, disk_size)).collect()
}

fn check_writable(live: &File) -> Result<(), DiskError> {
    let is_writable = open_flags(live)? & (OFlags::RWMODE | OFlags::APPEND) == OFlags::RDWR;
    if is_writable { Ok(()) } else { Err(DiskError::NotWritable) }
}

pub(super) fn check_empty(file: &File) -> Result<(), DiskError> {
    if file.metadata()?.len() == 0 { Ok(()) } else { Err(DiskError::NotEmpty) }
}

fn image_size(image: &File, unit: u64) -> Result<u64, DiskError> {
    let metadata = image.metadata()?;
    if !metadata.is_file() || open_flags(image)? & OFlags::RWMODE == OFlags::WRONLY {
        return Err(DiskError::NotAnImage);
    }
    match metadata.len() {
        size if size > 0 && size.is_multiple_of(unit) => Ok(size),
        size => Err(DiskError::Size { size, unit }),
    }
}
