//! Which parts of a file an archive holds (GNU tar's manual, "Storing Sparse Files").

use std::io::{self, Read};

use tar::{GnuExtSparseHeader, GnuSparseHeader, Header};

use super::extensions::{Extensions, decimal};
use super::invalid;
use super::reader::RECORD;

const MAX_EXTENTS: usize = 1 << 20;
/// Enough for any 64-bit number.
const MAX_DIGITS: usize = 20;

pub(super) struct Map {
    /// The file's size, holes included.
    pub(super) size: u64,
    /// The offset and the length of each part, in the order in which they follow.
    pub(super) extents: Vec<(u64, u64)>,
}

impl Map {
    /// The GNU format has the map in the header, and in more records after it.
    pub(super) fn of_gnu(header: &Header, input: &mut impl Read, stored: u64) -> io::Result<Self> {
        let header = header.as_gnu().ok_or_else(malformed)?;
        let decode = |slots: &[GnuSparseHeader]| -> io::Result<Vec<_>> {
            let used = slots.iter().filter(|slot| !slot.is_empty());
            used.map(|slot| Ok((slot.offset()?, slot.length()?))).collect()
        };
        let (mut extents, mut goes_on) = (decode(&header.sparse)?, header.is_extended());
        while goes_on && extents.len() <= MAX_EXTENTS {
            let mut record = GnuExtSparseHeader::new();
            input.read_exact(record.as_mut_bytes())?;
            extents.extend(decode(record.sparse())?);
            goes_on = record.is_extended();
        }
        Self { size: header.real_size()?, extents }.checked(stored)
    }

    /// PAX format 1.0 has it in front of the data, as lines of numbers. A file without PAX
    /// records about holes is one extent.
    pub(super) fn of_pax(
        extensions: &Extensions,
        input: &mut impl Read,
        stored: u64,
    ) -> io::Result<Self> {
        if extensions.under("GNU.sparse.").next().is_none() {
            return Ok(Self { size: stored, extents: vec![(0, stored)] });
        }
        if extensions.get("GNU.sparse.major") != Some(b"1") {
            return Err(invalid("sparse entries older than PAX format 1.0 are not supported"));
        }
        let size = extensions.number("GNU.sparse.realsize", Err(malformed()))?;
        let mut data = input.take(stored);
        let count = line(&mut data)?;
        let extents = (0..count).take(MAX_EXTENTS + 1);
        let extents = extents.map(|_| Ok((line(&mut data)?, line(&mut data)?)));
        let extents = extents.collect::<io::Result<_>>()?;
        let used = stored - data.limit();
        io::copy(&mut data.by_ref().take(used.next_multiple_of(RECORD) - used), &mut io::sink())?;
        Self { size, extents }.checked(data.limit())
    }

    /// Extents must be in order, lie within the file, and add up to the `stored` bytes.
    fn checked(self, stored: u64) -> io::Result<Self> {
        let end = self.extents.iter().try_fold(0, |end, &(offset, length)| {
            offset.checked_add(length).filter(|_| offset >= end)
        });
        let is_sound = self.extents.len() <= MAX_EXTENTS
            && end.is_some_and(|end| end <= self.size)
            && self.extents.iter().map(|(_, length)| length).sum::<u64>() == stored;
        if is_sound { Ok(self) } else { Err(malformed()) }
    }
}

fn line(data: &mut impl Read) -> io::Result<u64> {
    let mut digits = Vec::new();
    while digits.len() <= MAX_DIGITS {
        let mut byte = [0];
        data.read_exact(&mut byte)?;
        if byte == *b"\n" {
            return decimal(&digits).ok_or_else(malformed);
        }
        digits.extend(byte);
    }
    Err(malformed())
}

fn malformed() -> io::Error {
    invalid("its map of holes is malformed")
}
