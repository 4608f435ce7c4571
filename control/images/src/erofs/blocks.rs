//! Appending to an image, block by block.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::format::{BLOCK, narrow};

const CHUNK: usize = 32 * BLOCK;
static ZEROES: [u8; CHUNK] = [0; CHUNK];

pub(super) struct Blocks<'a> {
    file: &'a File,
    /// The offset of the first free block.
    end: u64,
    buffer: Vec<u8>,
}

impl<'a> Blocks<'a> {
    /// `file` must be empty. Its first block is kept for the superblock.
    pub(super) fn new(file: &'a File) -> Self {
        Self { file, end: BLOCK as u64, buffer: vec![0; CHUNK] }
    }

    /// Copies `size` bytes of `data` to new blocks, and returns the number of the first.
    pub(super) fn append(&mut self, mut data: impl Read, size: u64) -> io::Result<u32> {
        let first = self.count()?;
        for offset in (0..size).step_by(CHUNK) {
            let length = usize::try_from(size - offset).map_or(CHUNK, |rest| rest.min(CHUNK));
            let chunk = &mut self.buffer[..length];
            data.read_exact(chunk)?;
            // Zeroes are left as holes.
            if *chunk != ZEROES[..length] {
                self.file.write_all_at(chunk, self.end + offset)?;
            }
        }
        self.end += size.next_multiple_of(BLOCK as u64);
        Ok(first)
    }

    /// Extends the file to a whole number of blocks, and returns that number.
    pub(super) fn finish(self) -> io::Result<u32> {
        self.file.set_len(self.end)?;
        self.count()
    }

    fn count(&self) -> io::Result<u32> {
        narrow(self.end / BLOCK as u64, "the image")
    }
}
