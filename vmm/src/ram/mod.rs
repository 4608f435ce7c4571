//! A guest's RAM: one range of host addresses, whose pages are numbered without the guest's hole.

#![expect(unsafe_code, reason = "mapping memory, and lending it to KVM")]

mod pages;
mod touched;

use std::ffi::c_void;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use caged_devices::Memory;
use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::VmFd;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::mm::{self, Advice, MapFlags};
use vm_memory::{
    GuestMemoryBackend, GuestMemoryRegion, GuestRegionMmap, MmapRegion, VolatileSlice,
};

pub(crate) use self::pages::PageSet;
use crate::layout;
use crate::mapping::{Mapping, PRIVATE, READ_WRITE};

pub(crate) const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
const REPLACE: MapFlags = PRIVATE.union(MapFlags::FIXED);

/// It takes host memory only as the guest touches it.
///
/// No reference ever points into it, so its content and what backs it can change at any time.
pub(crate) struct Ram {
    memory: Memory,
    space: Arc<Space>,
}

/// The part that the balloon shares.
struct Space {
    mapping: Mapping,
    pages: usize,
    /// What other processes can map, unless the RAM is private.
    file: Option<File>,
    /// What the guest has reported free since this was last collected.
    freed: Mutex<PageSet>,
}

impl Ram {
    pub(crate) fn private(size: u64) -> io::Result<Self> {
        Self::new(size, None)
    }

    /// RAM that another process can map through its [`file`](Self::file).
    pub(crate) fn shared(size: u64) -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("caged-ram", flags)?);
        file.set_len(size)?;
        // Or that process could cut it short, and this one would fault.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Self::new(size, Some(file))
    }

    fn new(size: u64, file: Option<File>) -> io::Result<Self> {
        let pages = usize::try_from(size).map_err(io::Error::other)? / PAGE;
        let mapping = Mapping::anonymous(pages * PAGE + HUGE_PAGE)?;
        let space =
            Arc::new(Space { mapping, pages, file, freed: Mutex::new(PageSet::empty(pages)) });
        if let Some(file) = &space.file {
            let ((start, len), flags) =
                (space.span(&(0..pages)), MapFlags::SHARED | MapFlags::FIXED);
            // SAFETY: The span is ours and stays mapped, and nothing points into it yet.
            unsafe { mm::mmap(start, len, READ_WRITE, flags, file, 0) }?;
        }
        // A boot is mostly first touches, of which huge pages save nearly all.
        space.advise_all(Advice::LinuxHugepage)?;

        let mut next = space.start();
        let mut regions = Vec::new();
        for (guest_address, len) in layout::ram_ranges(size) {
            let len = usize::try_from(len).map_err(io::Error::other)?;
            let (protection, flags) =
                (READ_WRITE.bits().cast_signed(), PRIVATE.bits().cast_signed());
            // SAFETY: The ranges add up to `size`, so each lies within the mapping, and `drop`
            // keeps the mapping for as long as any region lives.
            let region = unsafe { MmapRegion::build_raw(next, len, protection, flags) };
            regions.extend(GuestRegionMmap::new(region.map_err(io::Error::other)?, guest_address));
            next = next.wrapping_add(len);
        }
        Ok(Self { memory: Memory::from_regions(regions).map_err(io::Error::other)?, space })
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    pub(crate) fn file(&self) -> Option<&File> {
        self.space.file.as_ref()
    }

    pub(crate) fn pages(&self) -> usize {
        self.space.pages
    }

    /// Makes this the RAM of `vm`, or changes its `flags` there. The threads that run the vCPUs
    /// must hold a clone of [`memory`](Self::memory).
    pub(crate) fn lend_to(&self, vm: &VmFd, flags: u32) -> io::Result<()> {
        for (slot, region) in (0..).zip(self.memory.iter()) {
            let region = kvm_userspace_memory_region {
                slot,
                flags,
                guest_phys_addr: region.start_addr().0,
                memory_size: region.len(),
                userspace_addr: region.as_ptr() as u64,
            };
            // SAFETY: The regions do not overlap, and stay mapped while a vCPU can run.
            unsafe { vm.set_user_memory_region(region) }?;
        }
        Ok(())
    }

    /// Empties KVM's log and the devices' into `written`. A failure loses nothing.
    pub(crate) fn collect_writes(&self, vm: &VmFd, written: &mut PageSet) -> io::Result<()> {
        let mut first_page = 0;
        for (slot, region) in (0..).zip(self.memory.iter()) {
            written.insert_bitmap(first_page, &vm.get_dirty_log(slot, region.size())?);
            written.insert_bitmap(first_page, &region.get_mmap().bitmap().get_and_reset());
            first_page += region.size() / PAGE;
        }
        Ok(())
    }

    /// The pages that the guest has reported free since the last call. It may have used them again.
    pub(crate) fn take_freed(&self) -> PageSet {
        mem::replace(&mut self.space.freed(), PageSet::empty(self.pages()))
    }

    /// What the balloon calls with the host addresses of a free block.
    pub(crate) fn releaser(&self) -> impl FnMut(Range<usize>) + Send + use<> {
        let space = Arc::clone(&self.space);
        move |addresses| space.release(addresses)
    }

    /// The pages that may hold something, if no file was ever mapped here.
    pub(crate) fn touched(&self, pagemap: Option<&File>) -> PageSet {
        touched::find(pagemap, self.space.start().addr(), self.pages()).unwrap_or_else(|_| {
            // A process that may not read its own page map has to look at every page.
            let mut all = PageSet::empty(self.pages());
            all.insert(0..self.pages());
            all
        })
    }

    /// Writes through this are in no log.
    pub(crate) fn slice(&self, pages: &Range<usize>) -> VolatileSlice<'_> {
        let (start, len) = self.space.span(pages);
        // SAFETY: The span is mapped while `self` lives, and no reference points into it.
        unsafe { VolatileSlice::new(start.cast(), len) }
    }

    pub(crate) fn is_zero(&self, page: usize) -> bool {
        static ZEROES: [u8; PAGE] = [0; PAGE];
        let (start, len) = self.space.span(&(page..page + 1));
        // SAFETY: Both sides are one readable page.
        unsafe { libc::memcmp(start, ZEROES.as_ptr().cast(), len) == 0 }
    }

    /// Replaces `pages` by a private view of a file from some page on, or by fresh zeroes.
    /// [`finish_mapping`](Self::finish_mapping) must follow the last of these calls.
    pub(crate) fn map(
        &self,
        pages: &Range<usize>,
        source: Option<(&File, usize)>,
    ) -> io::Result<()> {
        let (start, len) = self.space.span(pages);
        // SAFETY: The span is ours and stays mapped, and no reference points into it.
        unsafe {
            match source {
                Some((file, page)) => {
                    mm::mmap(start, len, READ_WRITE, REPLACE, file, (page * PAGE) as u64)
                }
                None => mm::mmap_anonymous(start, len, READ_WRITE, REPLACE),
            }
        }?;
        Ok(())
    }

    /// Without huge pages, a clone pays only for the very pages that it writes.
    pub(crate) fn finish_mapping(&self) -> io::Result<()> {
        self.space.advise_all(Advice::LinuxNoHugepage)
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        // The regions do not own the mapping. Should a clone of one outlive us, leaking is safe.
        let regions: Vec<_> = self.memory.iter().map(GuestRegionMmap::get_mmap).collect();
        self.memory = Memory::new();
        if regions.iter().any(|region| Arc::strong_count(region) > 1) {
            mem::forget(Arc::clone(&self.space));
        }
    }
}

impl Space {
    /// KVM uses a huge page only where host and guest addresses are aligned alike, which Linux
    /// before 6.7 leaves to chance. The mapping has slack so that we can choose.
    fn start(&self) -> *mut u8 {
        self.mapping.start().map_addr(|address| address.next_multiple_of(HUGE_PAGE))
    }

    fn span(&self, pages: &Range<usize>) -> (*mut c_void, usize) {
        assert!(pages.start <= pages.end && pages.end <= self.pages, "pages outside the RAM");
        (self.start().wrapping_add(pages.start * PAGE).cast(), pages.len() * PAGE)
    }

    fn advise(&self, pages: &Range<usize>, advice: Advice) -> io::Result<()> {
        let (start, len) = self.span(pages);
        // SAFETY: The span is ours and stays mapped, and no reference points into it.
        Ok(unsafe { mm::madvise(start, len, advice) }?)
    }

    fn advise_all(&self, page_size: Advice) -> io::Result<()> {
        let all = 0..self.pages;
        // A host without huge pages refuses, and is only slower.
        let _ = self.advise(&all, page_size);
        self.advise(&all, Advice::LinuxDontDump)?;
        self.advise(&all, Advice::LinuxDontFork)
    }

    /// Gives the whole pages among `addresses` back to the host.
    ///
    /// Where a snapshot is mapped they go back to its bytes, not to zeroes. The guest expects
    /// neither, and mapping zeroes over them would let it make any number of mappings.
    fn release(&self, addresses: Range<usize>) {
        let offset = |address: usize| address.saturating_sub(self.start().addr());
        let pages =
            offset(addresses.start).div_ceil(PAGE)..(offset(addresses.end) / PAGE).min(self.pages);
        // Shared pages stay in their file until a hole is punched in it.
        let advice = if self.file.is_some() { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
        // If the host refuses, as it does for locked memory, the guest just keeps the pages.
        if !pages.is_empty() && self.advise(&pages, advice).is_ok() {
            self.freed().insert(pages);
        }
    }

    fn freed(&self) -> MutexGuard<'_, PageSet> {
        self.freed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn shared_ram_cannot_be_cut_and_its_released_pages_leave_the_file() {
        let ram = Ram::shared(4 << 20).unwrap();
        let file = ram.file().unwrap();
        assert_eq!(file.set_len(0).unwrap_err().kind(), io::ErrorKind::PermissionDenied);
        ram.slice(&(0..1024)).copy_from(&vec![1_u8; 4 << 20]);
        let start = ram.space.start().addr();
        ram.releaser()(start..start + HUGE_PAGE);
        assert_eq!(file.metadata().unwrap().blocks() * 512, 2 << 20);
        assert_eq!([ram.is_zero(511), ram.is_zero(512)], [true, false]);
    }
}
