//! Reading a tar stream, member by member.
//!
//! The tar crate decodes each header. Its own loop over them would keep extension headers of any
//! size in memory, and knows no PAX sparse files.

use std::io::{self, Read, Take};

use tar::{EntryType, Header};

use super::budget::MAX_DATA;
use super::extensions::Extensions;
use super::member::{self, Member};
use super::sparse::Map;
use super::{Blocks, Budget, Content, at, cut_short, invalid};

pub(super) const RECORD: u64 = 512;

pub(crate) struct Reader<R> {
    input: Take<R>,
    has_end_marker: bool,
}

impl<R: Read> Reader<R> {
    const LIMIT: u64 = 2 * MAX_DATA;

    pub(crate) fn new(input: R) -> Self {
        Self { input: input.take(Self::LIMIT), has_end_marker: false }
    }

    /// Reads the next member, and appends its data to `blocks`.
    pub(crate) fn next(
        &mut self,
        blocks: &mut Blocks,
        budget: &mut Budget,
    ) -> io::Result<Option<Member>> {
        let mut extensions = Extensions::default();
        while let Some(header) = self.header()? {
            if extensions.absorb(&header, &mut self.input)? {
                continue;
            }
            let path = member::path(&header, &extensions);
            let member = Member::parse(&header, &extensions, budget, |budget| {
                self.file(&header, &extensions, blocks, budget)
            });
            return member.map(Some).map_err(|error| at(&path, &error));
        }
        Ok(None)
    }

    /// Reads on to the end, where checksums are. Returns whether the archive marked its own end.
    pub(super) fn finish(mut self) -> io::Result<bool> {
        io::copy(&mut self.input, &mut io::sink())?;
        if self.input.limit() == 0 {
            return Err(invalid("the archive is too large"));
        }
        Ok(self.has_end_marker)
    }

    fn position(&self) -> u64 {
        Self::LIMIT - self.input.limit()
    }

    fn header(&mut self) -> io::Result<Option<Header>> {
        let position = self.position();
        let padding = position.next_multiple_of(RECORD) - position;
        io::copy(&mut self.input.by_ref().take(padding), &mut io::sink())?;

        let mut bytes = Vec::with_capacity(size_of::<Header>());
        self.input.by_ref().take(RECORD).read_to_end(&mut bytes)?;
        if bytes.iter().all(|&byte| byte == 0) {
            self.has_end_marker = !bytes.is_empty();
            return Ok(None);
        }
        let header = (bytes.len() as u64 == RECORD).then(|| Header::from_byte_slice(&bytes));
        match header {
            Some(header) if has_right_checksum(header) => Ok(Some(header.clone())),
            _ if position == 0 => Err(invalid("it is not a tar archive")),
            Some(_) => Err(invalid("a tar header is damaged")),
            None => Err(cut_short()),
        }
    }

    fn file(
        &mut self,
        header: &Header,
        extensions: &Extensions,
        blocks: &mut Blocks,
        budget: &mut Budget,
    ) -> io::Result<Content> {
        let stored = extensions.number("size", header.entry_size())?;
        let map = match header.entry_type() {
            EntryType::GNUSparse => Map::of_gnu(header, &mut self.input, stored)?,
            _ => Map::of_pax(extensions, &mut self.input, stored)?,
        };
        budget.store(map.size)?;
        let offset = blocks.reserve(map.size);
        for (start, length) in map.extents {
            blocks.fill(offset + start, &mut self.input, length)?;
        }
        Ok(Content::File { offset, size: map.size })
    }
}

fn has_right_checksum(header: &Header) -> bool {
    let mut expected = header.clone();
    expected.set_cksum();
    header.cksum().is_ok_and(|sum| expected.cksum().is_ok_and(|expected| expected == sum))
}
