//! Reads a file for `linux-loader` without moving its position, which other VMs may share.

#![expect(unsafe_code, reason = "guest memory must reach the kernel as a pointer")]

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use vm_memory::bitmap::BitmapSlice;
use vm_memory::{ReadVolatile, VolatileMemoryError, VolatileSlice};

pub(super) struct Source<'a> {
    file: &'a File,
    position: u64,
}

impl<'a> Source<'a> {
    pub(super) fn new(file: &'a File) -> Self {
        Self { file, position: 0 }
    }
}

impl Read for Source<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read_at(into, self.position)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl ReadVolatile for Source<'_> {
    fn read_volatile<B: BitmapSlice>(
        &mut self,
        into: &mut VolatileSlice<B>,
    ) -> Result<usize, VolatileMemoryError> {
        let (guard, offset) = (into.ptr_guard_mut(), self.position.cast_signed());
        // SAFETY: The guard keeps `len` bytes at its pointer writable, and no reference points there.
        let result = unsafe {
            libc::pread(self.file.as_raw_fd(), guard.as_ptr().cast(), guard.len(), offset)
        };
        let len = usize::try_from(result)
            .map_err(|_| VolatileMemoryError::IOError(io::Error::last_os_error()))?;
        into.bitmap().mark_dirty(0, len);
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Source<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
            SeekFrom::End(delta) => self.file.metadata()?.len().checked_add_signed(delta),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
