//! Reads a hostile tar archive. The tar crate decodes the headers' fields, but its own reader holds
//! a header of any size in memory, and takes the end of its input for the end of the archive.

use std::io::{self, BufRead, BufReader, Read};

use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use crate::entry::{
    self, Attributes, BLOCK, Entry, Kind, LABEL, Layout, MAX_EXTENTS, NANOS_PER_SECOND, OPAQUE,
    WHITEOUT, normalise,
};
use crate::error::{Error, shown};
use crate::pax::{self, Records};

pub const BUFFER: usize = 128 << 10;
pub const MAX_LABEL: usize = 64 << 10;
pub const LONG_LABEL: Error = Error::TooLarge("a label of over 64 KiB");

const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_SYMLINK: usize = 4095;
/// More than the largest disk holds.
const MAX_DATA: u64 = 64 << 30;
const CHECKSUM: std::ops::Range<usize> = 148..156;

const BAD_NUMBER: Error = Error::Damaged("a header has a bad number");
const BAD_HOLES: Error = Error::Damaged("a sparse file has a bad map");

pub struct Reader<R> {
    input: BufReader<R>,
    /// What is left of the current entry's data, and the padding after it.
    unread: u64,
    padding: u64,
    /// What all entries so far have said that they hold.
    announced: u64,
    has_header: bool,
    has_entry: bool,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        let input = BufReader::with_capacity(BUFFER, input);
        Self { input, unread: 0, padding: 0, announced: 0, has_header: false, has_entry: false }
    }

    /// Returns `None` only after the archive's end marker, and the end of the input.
    pub fn next(&mut self) -> Result<Option<Entry>, Error> {
        let (mut records, mut header_bytes) = (Records::default(), 0);
        while let Some(header) = self.header()? {
            let kind = header.entry_type();
            let long_key = match kind {
                EntryType::GNULongName => Some(pax::PATH),
                EntryType::GNULongLink => Some(pax::LINK_PATH),
                EntryType::XHeader | EntryType::XGlobalHeader => None,
                _ => return self.entry(&header, &records).map(Some),
            };
            self.start_data(number(header.entry_size())?);
            header_bytes += BLOCK as u64 + self.unread;
            if header_bytes > MAX_HEADER_BYTES {
                return Err(Error::TooLarge("an entry with over 1 MiB of headers"));
            }
            let bytes = self.rest_of_data()?;
            match long_key {
                Some(key) => records.set(key, bytes.strip_suffix(&[0]).unwrap_or(&bytes)),
                None if kind == EntryType::XHeader => records.parse(&bytes)?,
                None => {}
            }
        }
        Ok(None)
    }

    /// Fills `buffer` with the next of a file's stored bytes.
    pub fn data(&mut self, buffer: &mut [u8]) -> Result<(), Error> {
        let unread = self.unread.checked_sub(buffer.len() as u64);
        self.unread = unread.ok_or(Error::Damaged("an entry is shorter than its header says"))?;
        self.input.read_exact(buffer).map_err(Error::reading)
    }

    fn start_data(&mut self, len: u64) {
        (self.unread, self.padding) = (len, len.wrapping_neg() % BLOCK as u64);
    }

    /// The caller has checked that it is short.
    fn rest_of_data(&mut self) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; self.unread.try_into().map_err(|_| BAD_NUMBER)?];
        self.data(&mut bytes).map(|()| bytes)
    }

    fn header(&mut self) -> Result<Option<Header>, Error> {
        let mut skipped = self.input.by_ref().take(self.unread + self.padding);
        io::copy(&mut skipped, &mut io::sink()).map_err(Error::reading)?;
        self.start_data(0);

        let mut block = Vec::with_capacity(BLOCK);
        self.input.by_ref().take(BLOCK as u64).read_to_end(&mut block).map_err(Error::reading)?;
        let is_first = !std::mem::replace(&mut self.has_header, true);
        let is_blank = block.iter().all(|&byte| byte == 0);
        if block.len() < BLOCK {
            return Err(if is_first && !is_blank { Error::NotTar } else { Error::Truncated });
        } else if is_blank {
            return self.finish().map(|()| None);
        }
        let header = Header::from_byte_slice(&block);
        let counted = |(index, &byte)| if CHECKSUM.contains(&index) { b' ' } else { byte };
        let sum: u32 = block.iter().enumerate().map(counted).map(u32::from).sum();
        match header.cksum() {
            Ok(stated) if stated == sum => Ok(Some(header.clone())),
            _ if is_first => Err(Error::NotTar),
            _ => Err(Error::Damaged("a header's checksum is wrong")),
        }
    }

    /// Reads what follows the first block of zeroes: another, and any padding.
    fn finish(&mut self) -> Result<(), Error> {
        let mut zeroes = 0usize;
        loop {
            let bytes = match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                bytes => bytes.map_err(Error::reading)?,
            };
            let len = bytes.len();
            if len == 0 {
                return if zeroes < BLOCK { Err(Error::Truncated) } else { Ok(()) };
            } else if bytes.iter().any(|&byte| byte != 0) {
                return Err(Error::Damaged("something follows its end"));
            }
            self.input.consume(len);
            zeroes = zeroes.saturating_add(len);
        }
    }

    fn entry(&mut self, header: &Header, records: &Records) -> Result<Entry, Error> {
        let short_path = header.path_bytes();
        let raw = records.get(pax::SPARSE_NAME).or(records.get(pax::PATH)).unwrap_or(&short_path);
        let (mut path, mut kind) = (raw, self.kind(header, records, raw)?);

        let (comment, (folder, name)) = (records.get(pax::COMMENT), entry::split(raw));
        let is_reserved = comment != Some(pax::IS_LITERAL) && kind != Kind::Folder;
        let deleted = name.strip_prefix(WHITEOUT).filter(|_| is_reserved);
        let deleted_path = deleted.map(|name| entry::join(folder, name));
        if is_reserved && name == OPAQUE && comment != Some(pax::IS_WHITEOUT) {
            (path, kind) = (folder, Kind::Opaque);
        } else if matches!(deleted, Some(b"" | b".")) {
            return Err(Error::Damaged("a deletion names nothing"));
        } else if let Some(deleted_path) = &deleted_path {
            (path, kind) = (deleted_path, Kind::Whiteout);
        }
        let path = normalise(path)?;
        if path.is_empty() && !matches!(kind, Kind::Folder | Kind::Opaque) {
            return Err(Error::Damaged("an entry has no name"));
        }

        let is_first = !std::mem::replace(&mut self.has_entry, true);
        if is_first && is_reserved && path == LABEL && matches!(kind, Kind::File(_)) {
            if self.unread > MAX_LABEL as u64 {
                return Err(LONG_LABEL);
            }
            kind = Kind::Label(self.rest_of_data()?);
        }
        Ok(Entry { path, kind, attributes: attributes(header, records)? })
    }

    fn kind(&mut self, header: &Header, records: &Records, path: &[u8]) -> Result<Kind, Error> {
        let short_target = header.link_name_bytes().unwrap_or_default();
        let target = records.get(pax::LINK_PATH).unwrap_or(&short_target);
        let device = |number: io::Result<Option<u32>>| number.ok().flatten().ok_or(BAD_NUMBER);
        Ok(match header.entry_type() {
            EntryType::Directory => Kind::Folder,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                let layout = self.layout(header, records, path)?;
                // The oldest format has no other way to say it.
                if path.ends_with(b"/") { Kind::Folder } else { Kind::File(layout) }
            }
            EntryType::Symlink if !(1..=MAX_SYMLINK).contains(&target.len()) => {
                return Err(Error::Damaged("a symbolic link is empty or too long"));
            }
            EntryType::Symlink if target.contains(&0) => {
                return Err(Error::Damaged("a symbolic link has a zero byte in it"));
            }
            EntryType::Symlink => Kind::Symlink(target.to_vec()),
            EntryType::Link => Kind::Link(normalise(target)?),
            EntryType::Fifo => Kind::Fifo,
            kind @ (EntryType::Char | EntryType::Block) => Kind::Device {
                is_block: kind == EntryType::Block,
                major: device(header.device_major())?,
                minor: device(header.device_minor())?,
            },
            _ => return Err(Error::Unsupported(shown(path))),
        })
    }

    fn layout(&mut self, header: &Header, records: &Records, path: &[u8]) -> Result<Layout, Error> {
        self.start_data(records.number(b"size")?.map_or_else(|| number(header.entry_size()), Ok)?);
        // Before the data is read, which for one that compresses well would take minutes.
        self.announced = self.announced.saturating_add(self.unread);
        if self.announced > MAX_DATA {
            return Err(Error::TooLarge("over 64 GiB of data"));
        }
        let layout = if header.entry_type() == EntryType::GNUSparse {
            self.old_sparse_layout(header)?
        } else if !records.is_sparse() {
            Layout::dense(self.unread)
        } else if records.get(pax::SPARSE_MAJOR) == Some(b"1") {
            self.sparse_layout(records.number(pax::SPARSE_SIZE)?.ok_or(BAD_HOLES)?)?
        } else {
            return Err(Error::Unsupported(shown(path)));
        };
        if layout.stored_len() == self.unread { Ok(layout) } else { Err(BAD_HOLES) }
    }

    /// The data starts with lines of numbers: a count, then that many offsets and lengths.
    fn sparse_layout(&mut self, size: u64) -> Result<Layout, Error> {
        let mut used = 0;
        let mut line = || {
            let (mut digits, mut byte) = (Vec::new(), [0]);
            while digits.len() <= 20 {
                self.data(&mut byte)?;
                used += 1;
                match byte {
                    [b'\n'] => return pax::decimal(&digits).ok_or(BAD_HOLES),
                    [digit] => digits.push(digit),
                }
            }
            Err(BAD_HOLES)
        };
        let mut layout = Layout { size, extents: Vec::new() };
        for _ in 0..line()? {
            add_extent(&mut layout, line()?, line()?)?;
        }
        self.data(&mut vec![0; (BLOCK - used % BLOCK) % BLOCK]).map(|()| layout)
    }

    /// The map starts in the header, and goes on in blocks that the entry's size leaves out.
    fn old_sparse_layout(&mut self, header: &Header) -> Result<Layout, Error> {
        let header = header.as_gnu().ok_or(BAD_HOLES)?;
        let mut layout = Layout { size: number(header.real_size())?, extents: Vec::new() };
        let mut add = |extents: &[GnuSparseHeader]| {
            extents.iter().filter(|extent| !extent.is_empty()).try_for_each(|extent| {
                add_extent(&mut layout, number(extent.offset())?, number(extent.length())?)
            })
        };
        add(&header.sparse)?;
        let mut goes_on = header.is_extended();
        while goes_on {
            let mut block = GnuExtSparseHeader::new();
            self.input.read_exact(block.as_mut_bytes()).map_err(Error::reading)?;
            add(block.sparse())?;
            goes_on = block.is_extended();
        }
        Ok(layout)
    }
}

fn add_extent(layout: &mut Layout, start: u64, len: u64) -> Result<(), Error> {
    let earliest = layout.extents.last().map_or(0, |last| last.end);
    if start < earliest || start + len > layout.size {
        return Err(BAD_HOLES);
    }
    layout.extents.extend((len > 0).then_some(start..start + len));
    if layout.extents.len() > MAX_EXTENTS {
        return Err(Error::TooLarge("a file with too many holes"));
    }
    Ok(())
}

fn attributes(header: &Header, records: &Records) -> Result<Attributes, Error> {
    let id = |key, short| {
        let id = records.number(key)?.map_or_else(|| number(short), Ok)?;
        u32::try_from(id).ok().filter(|&id| id != u32::MAX).ok_or(BAD_NUMBER)
    };
    // GNU tar writes a time before 1970 in two's complement.
    let seconds = header.mtime().map_err(|_| BAD_NUMBER)?.cast_signed().max(-i64::MAX);
    Ok(Attributes {
        mode: header.mode().map_err(|_| BAD_NUMBER)? & 0o7777,
        uid: id(b"uid", header.uid())?,
        gid: id(b"gid", header.gid())?,
        modified: records.modified()?.unwrap_or(i128::from(seconds) * NANOS_PER_SECOND),
        xattrs: records.xattrs()?,
    })
}

/// A header's field, if it fits a file offset.
fn number(field: io::Result<u64>) -> Result<u64, Error> {
    field.ok().filter(|&number| i64::try_from(number).is_ok()).ok_or(BAD_NUMBER)
}
