//! A file that grows by whole blocks, and has holes for its zeroes.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::cut_short;

const CHUNK: usize = 128 << 10;
static ZEROES: [u8; CHUNK] = [0; CHUNK];

pub(crate) struct Blocks {
    file: File,
    block: u64,
    /// The offset of the first free block.
    end: u64,
    buffer: Vec<u8>,
}

impl Blocks {
    /// `file` must be empty.
    pub(crate) fn new(file: File, block: u64) -> Self {
        Self { file, block, end: 0, buffer: vec![0; CHUNK] }
    }

    /// Copies `size` bytes of `data` to new blocks, and returns their offset.
    pub(crate) fn append(&mut self, data: impl Read, size: u64) -> io::Result<u64> {
        let offset = self.reserve(size);
        self.fill(offset, data, size).map(|()| offset)
    }

    /// Adds blocks for `size` bytes of zeroes, and returns their offset.
    pub(crate) fn reserve(&mut self, size: u64) -> u64 {
        let offset = self.end;
        self.end += size.next_multiple_of(self.block);
        offset
    }

    /// Copies `size` bytes of `data` to reserved blocks.
    pub(super) fn fill(&mut self, offset: u64, mut data: impl Read, size: u64) -> io::Result<()> {
        for done in (0..size).step_by(CHUNK) {
            let length = usize::try_from(size - done).map_or(CHUNK, |rest| rest.min(CHUNK));
            let chunk = &mut self.buffer[..length];
            data.read_exact(chunk).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => cut_short(),
                _ => error,
            })?;
            if *chunk != ZEROES[..length] {
                self.file.write_all_at(chunk, offset + done)?;
            }
        }
        Ok(())
    }

    /// Extends the file over a hole at its end, and returns its size.
    pub(crate) fn finish(&self) -> io::Result<u64> {
        self.file.set_len(self.end).map(|()| self.end)
    }

    /// Reads back what was added before the last [`Self::finish`].
    pub(super) fn read(&self, offset: u64, size: u64) -> impl Read + use<'_> {
        Cursor { file: &self.file, offset }.take(size)
    }
}

/// A position of one reader's own.
struct Cursor<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}
