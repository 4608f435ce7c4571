//! The head of a snapshot file: its header, the VM's state and the page map. The data follows.

use std::fs::File;
use std::io;
use std::num::NonZeroU128;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::rand::{GetRandomFlags, getrandom};

use super::Refusal;
use crate::error::Context;
use crate::ram::PAGE;
use crate::{Error, layout};

const MAGIC: [u8; 8] = *b"CAGEDMEM";
const VERSION: u32 = 1;
const HEADER_LEN: usize = 60;
/// The checksum covers the head from the end of this field on.
const CHECKSUM: Range<usize> = 12..16;
const RUN_LEN: usize = 12;
/// Far more than eight vCPUs and all devices take.
const MAX_STATE_LEN: usize = 1 << 20;
const PAGES_PER_MIB: usize = (1 << 20) / PAGE;

/// Tells one save from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id(NonZeroU128);

#[derive(Debug)]
pub(super) struct Head {
    pub(super) id: Id,
    /// `None` in a whole snapshot.
    pub(super) parent: Option<Id>,
    pub(super) ram_pages: usize,
    pub(super) state: Vec<u8>,
    /// In order, and without overlap. Other pages are as in the parent, or zero.
    pub(super) runs: Vec<Run>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Run {
    pub(super) pages: Range<usize>,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Stored = 0,
    Zero = 1,
    /// The guest has reported the pages free, so any content will do.
    Free = 2,
}

impl Id {
    pub(super) fn random() -> io::Result<Self> {
        let mut bytes = [0; 16];
        // So few bytes are never cut short.
        getrandom(&mut bytes, GetRandomFlags::empty())?;
        Ok(Self(NonZeroU128::MIN | u128::from_le_bytes(bytes)))
    }
}

impl Head {
    /// Each run, and the page of the file at which its data begins if it has any.
    pub(super) fn placed_runs(&self) -> impl Iterator<Item = (&Run, usize)> {
        self.runs.iter().scan(self.len_in_pages(), |next, run| {
            let place = *next;
            *next += run.stored_pages();
            Some((run, place))
        })
    }

    pub(super) fn write(&self, file: &File) -> io::Result<()> {
        let word =
            |number: usize| u32::try_from(number).map(u32::to_le_bytes).map_err(io::Error::other);
        let mut bytes = [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &[0; 4],
            &self.id.0.get().to_le_bytes(),
            &self.parent.map_or(0, |id| id.0.get()).to_le_bytes(),
            &word(self.ram_pages)?,
            &word(self.state.len())?,
            &word(self.runs.len())?,
            &self.state,
        ]
        .concat();
        for Run { pages, kind } in &self.runs {
            bytes.extend(
                [word(pages.start)?, word(pages.len())?, word(*kind as usize)?].as_flattened(),
            );
        }
        let checksum = crc32fast::hash(&bytes[CHECKSUM.end..]);
        bytes[CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        bytes.resize(self.len_in_pages() * PAGE, 0);
        file.write_all_at(&bytes, 0)
    }

    /// Also checks that the data is all there: a missing page would fault when it is touched.
    pub(super) fn read(file: &File) -> Result<Self, Error> {
        let file_len = file.metadata().to("read a memory snapshot")?.len();
        let read = |len: usize| {
            let mut bytes = vec![0; usize::try_from(file_len).map_or(len, |all| all.min(len))];
            file.read_exact_at(&mut bytes, 0).to("read a memory snapshot").map(|()| bytes)
        };
        let header = Header::parse(&read(HEADER_LEN)?)?;
        let head = header.complete(&read(header.head_len())?)?;
        let pages = head.len_in_pages() + head.runs.iter().map(Run::stored_pages).sum::<usize>();
        if file_len < (pages * PAGE) as u64 {
            return Err(Refusal::CutShort.into());
        }
        Ok(head)
    }

    fn len_in_pages(&self) -> usize {
        (HEADER_LEN + self.state.len() + self.runs.len() * RUN_LEN).div_ceil(PAGE)
    }
}

struct Header {
    checksum: u32,
    id: u128,
    parent: u128,
    ram_pages: usize,
    state_len: usize,
    runs: usize,
}

impl Header {
    /// Bounds the sizes, since they are used before the checksum can be.
    fn parse(mut bytes: &[u8]) -> Result<Self, Refusal> {
        if take(&mut bytes)? != MAGIC {
            return Err(Refusal::NotASnapshot);
        }
        match u32::from_le_bytes(take(&mut bytes)?) {
            VERSION => {}
            other => return Err(Refusal::Version(other)),
        }
        let header = Self {
            checksum: u32::from_le_bytes(take(&mut bytes)?),
            id: u128::from_le_bytes(take(&mut bytes)?),
            parent: u128::from_le_bytes(take(&mut bytes)?),
            ram_pages: take_number(&mut bytes)?,
            state_len: take_number(&mut bytes)?,
            runs: take_number(&mut bytes)?,
        };
        let mib = u32::try_from(header.ram_pages / PAGES_PER_MIB);
        let is_possible = mib.is_ok_and(|mib| layout::MEMORY_MIB.contains(&mib))
            && header.ram_pages.is_multiple_of(PAGES_PER_MIB)
            && header.state_len <= MAX_STATE_LEN
            && header.runs <= header.ram_pages;
        if is_possible { Ok(header) } else { Err(Refusal::Damaged("its sizes are impossible")) }
    }

    fn head_len(&self) -> usize {
        HEADER_LEN + self.state_len + self.runs * RUN_LEN
    }

    /// `bytes` is the whole head.
    fn complete(&self, bytes: &[u8]) -> Result<Head, Refusal> {
        if bytes.len() < self.head_len() {
            return Err(Refusal::CutShort);
        }
        if crc32fast::hash(&bytes[CHECKSUM.end..]) != self.checksum {
            return Err(Refusal::Damaged("its checksum is wrong"));
        }
        let (state, mut map) = bytes[HEADER_LEN..].split_at(self.state_len);
        let mut unmapped = 0..self.ram_pages;
        let runs = (0..self.runs).map(|_| Run::parse(&mut map, &mut unmapped));
        Ok(Head {
            id: NonZeroU128::new(self.id).map(Id).ok_or(Refusal::Damaged("it has no identity"))?,
            parent: NonZeroU128::new(self.parent).map(Id),
            ram_pages: self.ram_pages,
            state: state.to_vec(),
            runs: runs.collect::<Result<_, _>>()?,
        })
    }
}

impl Run {
    fn stored_pages(&self) -> usize {
        if self.kind == Kind::Stored { self.pages.len() } else { 0 }
    }

    /// The run must lie within `unmapped`, which then begins after it.
    fn parse(map: &mut &[u8], unmapped: &mut Range<usize>) -> Result<Self, Refusal> {
        let (start, len, kind) = (take_number(map)?, take_number(map)?, take_number(map)?);
        let fits = start >= unmapped.start && len > 0 && start + len <= unmapped.end;
        unmapped.start = start + len;
        match [Kind::Stored, Kind::Zero, Kind::Free].get(kind) {
            Some(&kind) if fits => Ok(Self { pages: start..start + len, kind }),
            _ => Err(Refusal::Damaged("its page map makes no sense")),
        }
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Refusal> {
    let (field, rest) = bytes.split_first_chunk().ok_or(Refusal::CutShort)?;
    *bytes = rest;
    Ok(*field)
}

fn take_number(bytes: &mut &[u8]) -> Result<usize, Refusal> {
    take(bytes).map(|field| u32::from_le_bytes(field) as usize)
}
