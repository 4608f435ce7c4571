//! Writes a tar archive.

use std::io::{self, BufWriter, Write};

use tar::{EntryType, Header};

use crate::entry::{
    self, Attributes, BLOCK, Kind, LABEL, Layout, NANOS_PER_SECOND, OPAQUE, WHITEOUT,
};
use crate::error::Error;
use crate::pax::{self, Records};
use crate::read::BUFFER;

/// The length of a header's own fields for a path and a link.
const SHORT: usize = 100;

/// What readers that know no sparse files call one, so that nobody takes it for the file itself.
const SPARSE_STAND_IN: &[u8] = b"GNUSparseFile.0/file";

pub struct Writer<W: Write> {
    out: BufWriter<W>,
    buffer: Vec<u8>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self { out: BufWriter::with_capacity(BUFFER, out), buffer: vec![0; BUFFER] }
    }

    /// Adds an entry that has no contents.
    pub fn add(&mut self, path: &[u8], kind: &Kind, attributes: &Attributes) -> Result<(), Error> {
        self.add_with(path, kind, attributes, |_, _| Err(Error::Truncated))
    }

    /// Adds a [`Kind::Whiteout`], [`Kind::Opaque`] or [`Kind::Label`].
    pub fn mark(&mut self, path: &[u8], kind: &Kind) -> Result<(), Error> {
        self.add(path, kind, &Attributes::plain(0o644))
    }

    /// Adds any entry. For a file, `fill` gets each piece of its extents in turn, with its offset.
    pub fn add_with(
        &mut self,
        path: &[u8],
        kind: &Kind,
        attributes: &Attributes,
        mut fill: impl FnMut(u64, &mut [u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let len = self.start(path, kind, attributes).map_err(Error::Write)?;
        if let Kind::File(layout) = kind {
            for (offset, len) in pieces(layout) {
                fill(offset, &mut self.buffer[..len])?;
                self.out.write_all(&self.buffer[..len]).map_err(Error::Write)?;
            }
        }
        self.pad(len).map_err(Error::Write)
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.out.write_all(&[0; 2 * BLOCK]).and_then(|()| self.out.flush()).map_err(Error::Write)
    }

    /// Writes all but a file's bytes and the padding. Returns the length of the entry's data.
    fn start(&mut self, path: &[u8], kind: &Kind, attributes: &Attributes) -> io::Result<u64> {
        let (mut header, mut records) = describe(attributes);
        let mut name = stored_name(path, kind, &mut records);
        let (mut preamble, mut file_len) = (Vec::new(), 0);
        match kind {
            Kind::File(layout) => {
                file_len = layout.stored_len();
                if file_len < layout.size {
                    records.set(pax::SPARSE_MAJOR, "1");
                    records.set(pax::SPARSE_MINOR, "0");
                    records.set(pax::SPARSE_SIZE, layout.size.to_string());
                    records.set(pax::SPARSE_NAME, name);
                    (name, preamble) = (SPARSE_STAND_IN.to_vec(), sparse_map(layout));
                }
            }
            Kind::Label(label) => preamble.clone_from(label),
            &Kind::Device { major, minor, .. } => {
                // Linux's numbers have at most 20 bits, and the fields hold 21.
                header.set_device_major(major & 0o7777777)?;
                header.set_device_minor(minor & 0o7777777)?;
            }
            Kind::Symlink(target) | Kind::Link(target) => {
                set_text(&mut header.as_old_mut().linkname, target, pax::LINK_PATH, &mut records);
            }
            Kind::Folder | Kind::Fifo | Kind::Whiteout | Kind::Opaque => {}
        }
        set_text(&mut header.as_old_mut().name, &name, pax::PATH, &mut records);

        let records = records.encode();
        if !records.is_empty() {
            let (mut extension, _) = describe(&Attributes::plain(0o644));
            extension.set_path("PaxHeader")?;
            self.header(extension, EntryType::XHeader, records.len() as u64)?;
            self.out.write_all(&records)?;
            self.pad(records.len() as u64)?;
        }
        let len = preamble.len() as u64 + file_len;
        self.header(header, entry_type(kind), len)?;
        self.out.write_all(&preamble).map(|()| len)
    }

    fn header(&mut self, mut header: Header, kind: EntryType, len: u64) -> io::Result<()> {
        header.set_entry_type(kind);
        header.set_size(len);
        header.set_cksum();
        self.out.write_all(header.as_bytes())
    }

    fn pad(&mut self, len: u64) -> io::Result<()> {
        let padding =
            usize::try_from(len.wrapping_neg() % BLOCK as u64).map_err(io::Error::other)?;
        self.out.write_all(&[0; BLOCK][..padding])
    }
}

/// The offset and the length of each buffer's worth of a file's data.
pub fn pieces(layout: &Layout) -> impl Iterator<Item = (u64, usize)> {
    layout.extents.iter().flat_map(|extent| {
        let len =
            |offset| usize::try_from(extent.end - offset).map_or(BUFFER, |len| len.min(BUFFER));
        extent.clone().step_by(BUFFER).map(move |offset| (offset, len(offset)))
    })
}

fn describe(attributes: &Attributes) -> (Header, Records) {
    let (mut header, mut records) = (Header::new_ustar(), Records::default());
    header.set_mode(attributes.mode);
    header.set_uid(attributes.uid.into());
    header.set_gid(attributes.gid.into());
    let seconds = u32::try_from(attributes.modified / NANOS_PER_SECOND).unwrap_or(0);
    header.set_mtime(seconds.into());
    if i128::from(seconds) * NANOS_PER_SECOND != attributes.modified {
        records.set_modified(attributes.modified);
    }
    records.set_xattrs(&attributes.xattrs);
    (header, records)
}

fn stored_name(path: &[u8], kind: &Kind, records: &mut Records) -> Vec<u8> {
    let (folder, name) = entry::split(path);
    match kind {
        Kind::Folder => [path, b"/"].concat(),
        Kind::Opaque => entry::join(path, OPAQUE),
        Kind::Label(_) => LABEL.to_vec(),
        Kind::Whiteout => {
            let name = [WHITEOUT, name].concat();
            if name == OPAQUE {
                records.set(pax::COMMENT, pax::IS_WHITEOUT);
            }
            entry::join(folder, &name)
        }
        _ => {
            if name.starts_with(WHITEOUT) || path == LABEL {
                records.set(pax::COMMENT, pax::IS_LITERAL);
            }
            path.to_vec()
        }
    }
}

fn entry_type(kind: &Kind) -> EntryType {
    match kind {
        Kind::File(_) | Kind::Whiteout | Kind::Opaque | Kind::Label(_) => EntryType::Regular,
        Kind::Folder => EntryType::Directory,
        Kind::Symlink(_) => EntryType::Symlink,
        Kind::Link(_) => EntryType::Link,
        Kind::Fifo => EntryType::Fifo,
        Kind::Device { is_block: true, .. } => EntryType::Block,
        Kind::Device { is_block: false, .. } => EntryType::Char,
    }
}

fn set_text(field: &mut [u8; SHORT], text: &[u8], key: &[u8], records: &mut Records) {
    field.iter_mut().zip(text).for_each(|(slot, &byte)| *slot = byte);
    if text.len() > SHORT {
        records.set(key, text);
    }
}

fn sparse_map(layout: &Layout) -> Vec<u8> {
    let mut map = format!("{}\n", layout.extents.len() + 1);
    // An empty extent at the end gives the file its size.
    for extent in layout.extents.iter().chain([&(layout.size..layout.size)]) {
        map += &format!("{}\n{}\n", extent.start, extent.end - extent.start);
    }
    let mut map = map.into_bytes();
    map.resize(map.len().next_multiple_of(BLOCK), 0);
    map
}
