//! How much the archives of one image may make the host store.

use std::io;

use super::invalid;

/// More than a sandbox's largest disk, so that any root that a guest can make fits.
pub(super) const MAX_DATA: u64 = 64 << 30;
const MAX_MEMORY: usize = 1 << 30;
/// What it takes to keep any item in a collection, roughly.
const OVERHEAD: usize = 128;

/// What is left to spend.
pub(crate) struct Budget {
    data: u64,
    memory: usize,
}

impl Budget {
    pub(crate) fn new() -> Self {
        Self { data: MAX_DATA, memory: MAX_MEMORY }
    }

    /// Spends the size of a file, holes included.
    pub(super) fn store(&mut self, bytes: u64) -> io::Result<()> {
        let rest = self.data.checked_sub(bytes);
        self.data = rest.ok_or_else(|| invalid("the files add up to more than 64 GiB"))?;
        Ok(())
    }

    /// Spends the length of a name, a link or an attribute.
    pub(super) fn remember(&mut self, bytes: usize) -> io::Result<()> {
        let rest = self.memory.checked_sub(bytes + OVERHEAD);
        self.memory = rest.ok_or_else(|| invalid("names and attributes take more than 1 GiB"))?;
        Ok(())
    }
}
