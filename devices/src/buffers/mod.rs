//! Scattered guest memory, seen as one run of bytes.

mod vectored;

use std::collections::VecDeque;
use std::ops::Range;

use vm_memory::VolatileSlice;
use vm_memory::bitmap::{AtomicBitmap, BitmapSlice, RefSlice};

/// Pieces of guest memory that are consumed from either end.
///
/// A driver may cut a message into descriptors anywhere, so devices count bytes, never pieces.
/// Unlike the reader and writer of `virtio-queue`, this goes to the host in one vectored call.
/// Whatever is written to it is marked in the bitmap `B`.
#[derive(Clone, Debug)]
pub struct Buffers<'m, B = RefSlice<'m, AtomicBitmap>> {
    pieces: VecDeque<VolatileSlice<'m, B>>,
    len: u64,
}

impl<B> Default for Buffers<'_, B> {
    fn default() -> Self {
        Self { pieces: VecDeque::new(), len: 0 }
    }
}

impl<'m, B: BitmapSlice> From<VolatileSlice<'m, B>> for Buffers<'m, B> {
    fn from(piece: VolatileSlice<'m, B>) -> Self {
        let mut buffers = Self::default();
        buffers.push(piece);
        buffers
    }
}

impl<'m, B: BitmapSlice> Buffers<'m, B> {
    /// Adds `piece` at the end.
    pub fn push(&mut self, piece: VolatileSlice<'m, B>) {
        if !piece.is_empty() {
            self.len = self.len.saturating_add(piece.len() as u64);
            self.pieces.push_back(piece);
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Splits off the first `len` bytes, or all of them if there are fewer.
    pub(crate) fn take(&mut self, len: u64) -> Self {
        if len >= self.len {
            return std::mem::take(self);
        }
        let mut front = Self::default();
        while let Some(piece) = self.next_piece(len.saturating_sub(front.len)) {
            front.push(piece);
        }
        front
    }

    /// Drops the first `len` bytes, or all of them if there are fewer.
    pub(crate) fn skip(&mut self, mut len: u64) {
        while let Some(piece) = self.next_piece(len) {
            len = len.saturating_sub(piece.len() as u64);
        }
    }

    /// Copies out and consumes the first `N` bytes. Other vCPUs can rewrite the original, so only
    /// the copy may be checked and used.
    pub(crate) fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.read_exact(&mut bytes)?;
        Some(bytes)
    }

    /// Fills `bytes` from the front, or returns `None` if too few are left.
    pub(crate) fn read_exact(&mut self, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            let copied = self.next_piece(bytes.len() as u64)?.copy_to(bytes);
            bytes = bytes.get_mut(copied..)?;
        }
        Some(())
    }

    /// Overwrites and consumes the front with as much of `bytes` as fits.
    pub(crate) fn write(&mut self, mut bytes: &[u8]) {
        while let Some(piece) = self.next_piece(bytes.len() as u64) {
            piece.copy_from(bytes);
            bytes = bytes.get(piece.len()..).unwrap_or_default();
        }
    }

    /// Overwrites all of the buffers.
    pub fn fill_with_zeroes(mut self) {
        while !self.is_empty() {
            self.write(&[0; 4096]);
        }
    }

    /// Where each piece lies in this process.
    pub(crate) fn host_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.pieces.iter().map(|piece| {
            let start = piece.ptr_guard().as_ptr().addr();
            start..start.saturating_add(piece.len())
        })
    }

    /// Marks the first `len` bytes, for a write that goes through raw pointers.
    fn mark_written(&self, len: u64) {
        let mut left = usize::try_from(len).unwrap_or(usize::MAX);
        for piece in &self.pieces {
            piece.bitmap().mark_dirty(0, left.min(piece.len()));
            left = left.saturating_sub(piece.len());
        }
    }

    /// Consumes a contiguous piece of 1 to `limit` bytes.
    fn next_piece(&mut self, limit: u64) -> Option<VolatileSlice<'m, B>> {
        if limit == 0 {
            return None;
        }
        let mut piece = self.pieces.pop_front()?;
        if piece.len() as u64 > limit {
            let (front, rest) = piece.split_at(usize::try_from(limit).ok()?).ok()?;
            self.pieces.push_front(rest);
            piece = front;
        }
        self.len = self.len.saturating_sub(piece.len() as u64);
        Some(piece)
    }
}
