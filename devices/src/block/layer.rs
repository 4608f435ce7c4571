//! One copy-on-write layer: a header, a directory of tables, then tables and data as they come.
//!
//! The file only grows at its end, so it needs neither holes nor reflinks from the host. Data is
//! written at once. The tables change in memory, and reach the file only after the data that they
//! point to is durable. `docs/monitor.md` gives the format.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate, fstat};

use super::DiskError;
use super::table::{
    BLOCK, BLOCKS_PER_CLUSTER, BLOCKS_PER_TABLE, Cluster, Index, Table, page_offset,
};
use crate::fields::Fields;

const MAGIC: [u8; 8] = *b"CAGEDLYR";
const VERSION: u32 = 1;
const HEADER_LEN: usize = 24;
const DIRECTORY_OFFSET: u64 = BLOCK;
const DIRECTORY_ENTRY_LEN: usize = size_of::<u32>();

/// What a layer says of a block that it has an opinion on.
pub(super) enum Content {
    /// The data is at this offset of the layer's file.
    Stored(u64),
    Zeroes,
}

#[derive(Debug)]
pub(super) struct Layer {
    file: File,
    directory: Vec<Option<Table>>,
    /// The first page that nothing points to.
    free_page: u32,
    /// Tables that differ from the file.
    changed: BTreeSet<usize>,
    /// Those of them that the file's directory does not list yet.
    unlisted: BTreeSet<usize>,
    /// After a failed sync the host may have dropped the data, and a retry would not say so.
    sync_failed: bool,
    /// The layer is frozen, and known to be durable.
    settled: bool,
}

impl Layer {
    /// Opens a layer that nobody will write to.
    pub(super) fn frozen(file: File, disk_size: u64) -> Result<Self, DiskError> {
        refuse_if_held(&file.try_lock_shared())?;
        Self::load(file, disk_size)
    }

    /// Opens a layer for writing. An empty file becomes a new layer.
    pub(super) fn live(file: File, disk_size: u64) -> Result<Self, DiskError> {
        refuse_if_held(&file.try_lock())?;
        if file.metadata()?.len() == 0 {
            let mut start = [&MAGIC[..], &VERSION.to_le_bytes(), &[0; 4]].concat();
            start.extend(disk_size.to_le_bytes());
            let len = page_offset(first_free_page(disk_size));
            start.resize(usize::try_from(len).map_err(io::Error::other)?, 0);
            file.write_all_at(&start, 0)?;
        }
        Self::load(file, disk_size)
    }

    fn load(file: File, disk_size: u64) -> Result<Self, DiskError> {
        check_header(&file, disk_size)?;
        let read = |len: usize, offset: u64| {
            let mut bytes = vec![0; len];
            match file.read_exact_at(&mut bytes, offset) {
                Ok(()) => Ok(bytes),
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(TRUNCATED),
                Err(error) => Err(DiskError::Io(error)),
            }
        };
        let listing = read(directory_len(disk_size), DIRECTORY_OFFSET)?;
        let directory = (listing.as_chunks().0.iter())
            .map(|entry| match u32::from_le_bytes(*entry) {
                0 => Ok(None),
                page => Ok(Some(Table::decode(page, &read(4096, page_offset(page))?))),
            })
            .collect::<Result<Vec<_>, DiskError>>()?;
        let free_page =
            check_pages(&directory, first_free_page(disk_size), file.metadata()?.len())?;
        let (changed, unlisted) = Default::default();
        Ok(Self {
            file,
            directory,
            free_page,
            changed,
            unlisted,
            sync_failed: false,
            settled: false,
        })
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Returns `None` if the layers below decide.
    pub(super) fn content(&self, block: u64) -> Option<Content> {
        let index = Index::of(block);
        let table = self.directory.get(index.table)?.as_ref()?;
        let cluster = table.clusters.get(index.cluster)?;
        if cluster.stored & index.bit() != 0 {
            Some(Content::Stored(cluster.offset(index.block)))
        } else {
            (cluster.zeroed & index.bit() != 0).then_some(Content::Zeroes)
        }
    }

    /// Returns where in the file `block` is to be written. It counts once it is marked as stored.
    pub(super) fn place(&mut self, block: u64) -> io::Result<u64> {
        if let Some(Content::Stored(offset)) = self.content(block) {
            return Ok(offset);
        }
        let index = Index::of(block);
        if self.change(&index)?.page == 0 {
            self.change(&index)?.page = allocate(&mut self.free_page, BLOCKS_PER_CLUSTER)?;
        }
        Ok(self.change(&index)?.offset(index.block))
    }

    pub(super) fn mark_stored(&mut self, blocks: Range<u64>) -> io::Result<()> {
        for block in blocks {
            // An overwrite changes no table, which halves the cost of the next flush.
            if !matches!(self.content(block), Some(Content::Stored(_))) {
                let index = Index::of(block);
                let cluster = self.change(&index)?;
                cluster.stored |= index.bit();
                cluster.zeroed &= !index.bit();
            }
        }
        Ok(())
    }

    pub(super) fn mark_zeroed(&mut self, block: u64) -> io::Result<()> {
        let index = Index::of(block);
        let cluster = self.change(&index)?;
        cluster.stored &= !index.bit();
        cluster.zeroed |= index.bit();
        Ok(())
    }

    /// Gives the space of data that is no longer wanted back to the host.
    pub(super) fn release(&self, offset: u64, len: u64) {
        // A file system that cannot do this just keeps the space: the tables say what is zero.
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&self.file, flags, offset, len);
    }

    /// Makes every write so far survive a crash of the host.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.save(Self::sync)
    }

    /// Ends the writing, so that others can open the file as frozen. Nothing is synced.
    pub(super) fn freeze(&mut self) -> io::Result<()> {
        self.save(|_| Ok(()))?;
        // This turns our exclusive lock into a shared one. Without locks there is none to turn.
        let _ = self.file.try_lock_shared();
        Ok(())
    }

    /// Makes a frozen layer durable, once. Whichever VM froze it may not have done so yet.
    pub(super) fn settle(&mut self) -> io::Result<()> {
        if self.settled {
            return Ok(());
        }
        match self.sync() {
            // A file system that is never written may not know what a sync is.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::EROFS)) => {}
            result => result?,
        }
        self.settled = true;
        Ok(())
    }

    /// No crash can be seen in a file that has no name, so its owner need not wait for a sync.
    pub(super) fn has_name(&self) -> io::Result<bool> {
        Ok(fstat(&self.file)?.st_nlink > 0)
    }

    /// The indices of the tables that the layer has.
    pub(super) fn table_indices(&self) -> impl Iterator<Item = u64> {
        (0..).zip(&self.directory).filter_map(|(index, table)| table.as_ref().map(|_| index))
    }

    /// Leaves a file that can be opened again, live or frozen.
    pub(super) fn close(&mut self) -> io::Result<()> {
        let saved = match self.has_name()? {
            _ if self.changed.is_empty() => Ok(()),
            false => self.save(|_| Ok(())),
            true => self.flush(),
        };
        // Closing is not enough if the owner kept a duplicate. Without locks there is none to lift.
        let _ = self.file.unlock();
        saved
    }

    /// Writes the changed tables. What is pointed to always comes a `barrier` before the pointer.
    pub(super) fn save(
        &mut self,
        mut barrier: impl FnMut(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        for (_, table) in self.tables(self.unlisted.iter()) {
            self.file.write_all_at(&table.encode(), page_offset(table.page))?;
        }
        barrier(self)?;
        if self.changed.is_empty() {
            return Ok(());
        }
        for (_, table) in self.tables(self.changed.difference(&self.unlisted)) {
            self.file.write_all_at(&table.encode(), page_offset(table.page))?;
        }
        for (index, table) in self.tables(self.unlisted.iter()) {
            let entry = index.saturating_mul(DIRECTORY_ENTRY_LEN) as u64;
            let offset = DIRECTORY_OFFSET.saturating_add(entry);
            self.file.write_all_at(&table.page.to_le_bytes(), offset)?;
        }
        // From here the directory lists them, even if the barrier fails.
        self.unlisted.clear();
        barrier(self)?;
        self.changed.clear();
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        if self.sync_failed {
            return Err(io::Error::other("an earlier sync failed, so writes may have been lost"));
        }
        self.file.sync_data().inspect_err(|_| self.sync_failed = true)
    }

    fn tables<'a>(
        &'a self,
        indices: impl Iterator<Item = &'a usize>,
    ) -> impl Iterator<Item = (usize, &'a Table)> {
        indices.filter_map(|&index| Some((index, self.directory.get(index)?.as_ref()?)))
    }

    /// Returns a cluster to be changed, making its table if need be.
    fn change(&mut self, index: &Index) -> io::Result<&mut Cluster> {
        let table = match self.directory.get_mut(index.table).ok_or(io::ErrorKind::InvalidInput)? {
            Some(table) => table,
            vacant => {
                let page = allocate(&mut self.free_page, 1)?;
                self.unlisted.insert(index.table);
                vacant.insert(Table::empty(page))
            }
        };
        self.changed.insert(index.table);
        Ok(table.clusters.get_mut(index.cluster).ok_or(io::ErrorKind::InvalidInput)?)
    }
}

const TRUNCATED: DiskError = DiskError::Damaged("it has been cut short");

fn allocate(free_page: &mut u32, pages: u32) -> io::Result<u32> {
    let next = free_page.checked_add(pages).ok_or(io::ErrorKind::FileTooLarge)?;
    Ok(std::mem::replace(free_page, next))
}

fn directory_len(disk_size: u64) -> usize {
    let tables = (disk_size / BLOCK).div_ceil(BLOCKS_PER_TABLE);
    usize::try_from(tables).unwrap_or(usize::MAX).saturating_mul(DIRECTORY_ENTRY_LEN)
}

/// The first page after the header and the directory.
fn first_free_page(disk_size: u64) -> u32 {
    let end = DIRECTORY_OFFSET.saturating_add(directory_len(disk_size) as u64);
    u32::try_from(end.div_ceil(BLOCK)).unwrap_or(u32::MAX)
}

/// A file system without locks is no reason to refuse a disk, but a lock that is held is.
fn refuse_if_held(attempt: &Result<(), TryLockError>) -> Result<(), DiskError> {
    match attempt {
        Err(TryLockError::WouldBlock) => Err(DiskError::InUse),
        Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
    }
}

fn check_header(file: &File, disk_size: u64) -> Result<(), DiskError> {
    let mut header = [0; HEADER_LEN];
    match file.read_exact_at(&mut header, 0) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(DiskError::NotALayer)?,
        result => result?,
    }
    let mut fields = Fields(&header);
    match (fields.bytes(), fields.u32(), fields.u32(), fields.u64()) {
        (Some(MAGIC), Some(VERSION), _, Some(size)) if size == disk_size => Ok(()),
        (Some(MAGIC), Some(VERSION), _, Some(layer)) => {
            Err(DiskError::OtherBase { layer, base: disk_size })
        }
        (Some(MAGIC), Some(version), ..) => Err(DiskError::Version(version)),
        _ => Err(DiskError::NotALayer),
    }
}

/// Checks that no page has two uses, or a guest's data could be read as a table. Returns the first
/// free page, so whatever a crash left beyond it is used again.
fn check_pages(
    directory: &[Option<Table>],
    first_free: u32,
    file_len: u64,
) -> Result<u32, DiskError> {
    let mut uses = Vec::new();
    for table in directory.iter().flatten() {
        uses.push((table.page, 1));
        for cluster in table.clusters.iter() {
            if cluster.stored_end() > file_len {
                return Err(TRUNCATED);
            }
            if cluster.page != 0 || cluster.stored != 0 {
                uses.push((cluster.page, BLOCKS_PER_CLUSTER));
            }
        }
    }
    uses.sort_unstable();
    uses.into_iter()
        .try_fold(first_free, |free, (page, len)| page.checked_add(len).filter(|_| page >= free))
        .ok_or(DiskError::Damaged("two of its parts overlap"))
}
