//! System calls that move bytes straight between guest memory and a descriptor.

#![expect(unsafe_code, reason = "guest memory must reach the kernel as pointers, not references")]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use libc::{c_int, iovec, msghdr, off_t};
use vm_memory::bitmap::BitmapSlice;

use super::Buffers;

/// The most vectors that Linux takes in one call.
const MAX_VECTORS: usize = libc::UIO_MAXIOV as usize;

impl<B: BitmapSlice> Buffers<'_, B> {
    /// Fills the buffers from `file` at `offset`, leaving the file's own position alone.
    pub fn read_from_file(self, file: &File, offset: u64) -> io::Result<()> {
        self.mark_written(self.len);
        self.transfer_all(offset, |vectors, count, offset| {
            // SAFETY: `vectors` holds `count` ranges of mapped memory that no reference points to.
            unsafe { libc::preadv(file.as_raw_fd(), vectors, count, offset) }
        })
    }

    /// Writes all of the buffers to `file` at `offset`.
    pub fn write_to_file(self, file: &File, offset: u64) -> io::Result<()> {
        self.transfer_all(offset, |vectors, count, offset| {
            // SAFETY: `vectors` holds `count` ranges of mapped memory, which are only read.
            unsafe { libc::pwritev(file.as_raw_fd(), vectors, count, offset) }
        })
    }

    /// Receives what is waiting in `socket`, without blocking. Zero means end of file.
    pub(crate) fn receive_from(&self, socket: &impl AsRawFd) -> io::Result<u64> {
        let mut vectors = self.vectors();
        let mut message = message(&mut vectors);
        // SAFETY: `message` names only `vectors`: ranges of mapped memory that no reference points to.
        moved(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_DONTWAIT) })
            .inspect(|&len| self.mark_written(len))
    }

    /// Sends as much as `socket` takes without blocking.
    pub(crate) fn send_to(&self, socket: &impl AsRawFd) -> io::Result<u64> {
        let mut vectors = self.vectors();
        let message = message(&mut vectors);
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        // SAFETY: `message` names only `vectors`: ranges of mapped memory, which are only read.
        moved(unsafe { libc::sendmsg(socket.as_raw_fd(), &message, flags) })
    }

    fn transfer_all(
        mut self,
        mut offset: u64,
        transfer: impl Fn(*const iovec, c_int, off_t) -> isize,
    ) -> io::Result<()> {
        while !self.is_empty() {
            let vectors = self.vectors();
            let count = c_int::try_from(vectors.len()).map_err(io::Error::other)?;
            let position = off_t::try_from(offset).map_err(io::Error::other)?;
            match moved(transfer(vectors.as_ptr(), count, position)) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(len) => {
                    self.skip(len);
                    offset = offset.saturating_add(len);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The pointers stay valid for as long as the buffers borrow their memory.
    fn vectors(&self) -> Vec<iovec> {
        self.pieces
            .iter()
            .take(MAX_VECTORS)
            .map(|piece| iovec {
                iov_base: piece.ptr_guard_mut().as_ptr().cast(),
                iov_len: piece.len(),
            })
            .collect()
    }
}

fn message(vectors: &mut [iovec]) -> msghdr {
    // SAFETY: `msghdr` is plain data, and all zeroes mean no address and no control messages.
    let mut message: msghdr = unsafe { std::mem::zeroed() };
    message.msg_iov = vectors.as_mut_ptr();
    message.msg_iovlen = vectors.len() as _;
    message
}

fn moved(result: isize) -> io::Result<u64> {
    u64::try_from(result).map_err(|_| io::Error::last_os_error())
}
