//! Which pages of anonymous memory have ever been touched, by the host's page tables.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::{PAGE, PageSet};

const ENTRY_LEN: usize = size_of::<u64>();
const ENTRIES_PER_READ: usize = 8192;
/// `mincore` would take a page in swap for an untouched one.
const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;

pub(super) fn find(pagemap: Option<&File>, address: usize, pages: usize) -> io::Result<PageSet> {
    let pagemap = pagemap.map_or_else(|| File::open("/proc/self/pagemap"), File::try_clone)?;
    let mut touched = PageSet::empty(pages);
    let mut buffer = vec![[0; ENTRY_LEN]; ENTRIES_PER_READ];
    for first in (0..pages).step_by(ENTRIES_PER_READ) {
        let entries = &mut buffer[..ENTRIES_PER_READ.min(pages - first)];
        let offset = (address / PAGE + first) * ENTRY_LEN;
        pagemap.read_exact_at(entries.as_flattened_mut(), offset as u64)?;
        let bitmap: Vec<_> = entries.as_chunks().0.iter().map(to_word).collect();
        touched.insert_bitmap(first, &bitmap);
    }
    Ok(touched)
}

fn to_word(entries: &[[u8; ENTRY_LEN]; 64]) -> u64 {
    let is_touched = |entry: &[u8; ENTRY_LEN]| u64::from_ne_bytes(*entry) & PRESENT_OR_SWAPPED != 0;
    entries.iter().rfold(0, |word, entry| word << 1 | u64::from(is_touched(entry)))
}
