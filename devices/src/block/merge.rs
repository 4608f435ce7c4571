//! Folding many frozen layers into one.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;

use vm_memory::VolatileSlice;

use super::disk::check_empty;
use super::layer::Content;
use super::table::{BLOCK, BLOCKS_PER_TABLE};
use super::{Disk, DiskError};
use crate::Buffers;

const COPY_BUFFER_LEN: usize = 1 << 20;
const BLOCKS_PER_COPY: usize = COPY_BUFFER_LEN / 4096;

impl Disk {
    /// Writes one layer that reads like `frozen`, oldest first, into the empty file `into`.
    pub fn merge(base: &File, frozen: &[File], into: &File) -> Result<(), DiskError> {
        check_empty(into)?;
        let frozen = frozen.iter().map(File::try_clone).collect::<io::Result<_>>()?;
        let mut disk = Self::layered(base.try_clone()?, frozen, into.try_clone()?)?;
        let tables: BTreeSet<_> = disk.frozen().iter().flat_map(|l| l.table_indices()).collect();
        let mut buffer = vec![0; COPY_BUFFER_LEN];
        for table in tables {
            disk.lift_table(table, &mut buffer)?;
        }
        Ok(disk.close()?)
    }

    /// Repeats in the live layer all that the frozen ones say of one table's blocks.
    fn lift_table(&mut self, table: u64, buffer: &mut [u8]) -> io::Result<()> {
        let first = table.saturating_mul(BLOCKS_PER_TABLE);
        let end = first.saturating_add(BLOCKS_PER_TABLE).min(self.size() / BLOCK);
        let mut stored = Vec::new();
        for block in first..end {
            match self.frozen().iter().rev().find_map(|layer| layer.content(block)) {
                Some(Content::Stored(_)) => stored.push(block),
                Some(Content::Zeroes) => self.live()?.mark_zeroed(block)?,
                None => {}
            }
        }
        let runs = stored.chunk_by(|block, next| block.saturating_add(1) == *next);
        for blocks in runs.flat_map(|run| run.chunks(BLOCKS_PER_COPY)) {
            let Some(offset) = blocks.first().map(|block| block.saturating_mul(BLOCK)) else {
                break;
            };
            let len = BLOCK.saturating_mul(blocks.len() as u64);
            let data = Buffers::from(VolatileSlice::from(&mut *buffer)).take(len);
            self.read(offset, data.clone())?;
            self.write(offset, data)?;
        }
        Ok(())
    }
}
