//! A split virtqueue that trusts nothing.
//!
//! `virtio-queue` walks the rings, but it ends a bad chain silently and reports some errors only to
//! the global logger, which a monitor thread must not call. The checks here come first.

use std::mem;
use std::sync::atomic::{Ordering, fence};

use virtio_queue::{DescriptorChain, QueueOwnedT, QueueState, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend};

use crate::{Buffers, Fault, Memory};

/// The most entries in a queue, and the most descriptors in a chain.
pub(crate) const MAX_SIZE: u16 = 256;

const RING_UNREACHABLE: Fault = Fault::Malformed("a ring lies outside guest memory");

/// One queue of a running device.
#[derive(Debug)]
pub struct Queue {
    rings: virtio_queue::Queue,
    used_since_interrupt: bool,
}

/// A descriptor chain, all of which lies in guest memory.
pub(crate) struct Chain<'m> {
    pub(crate) head: Head,
    pub(crate) readable: Buffers<'m>,
    pub(crate) writable: Buffers<'m>,
}

/// The right to give one chain back to the guest, once.
#[must_use]
pub(crate) struct Head(u16);

impl Queue {
    /// Checks what a driver set up, or what a stopped device handed over.
    pub(crate) fn new(state: QueueState, memory: &Memory) -> Result<Self, Fault> {
        let rings = virtio_queue::Queue::try_from(state).map_err(|error| match error {
            virtio_queue::Error::InvalidSize => {
                Fault::Malformed("its size is not a power of two up to the most offered")
            }
            _ => Fault::Malformed("a ring is misaligned"),
        })?;
        // Virtio 1.2, section 2.7: each part's bytes per entry, and its fixed bytes.
        let parts = [(state.desc_table, 16, 0), (state.avail_ring, 2, 6), (state.used_ring, 8, 6)];
        let in_memory = parts.into_iter().all(|(address, per_entry, fixed)| {
            let len = usize::from(state.size).saturating_mul(per_entry).saturating_add(fixed);
            memory.get_slice(GuestAddress(address), len).is_ok()
        });
        if state.ready && !in_memory {
            return Err(RING_UNREACHABLE);
        }
        Ok(Self { rings, used_since_interrupt: false })
    }

    pub(crate) fn state(&self) -> QueueState {
        self.rings.state()
    }

    /// Takes the next chain. After `None`, the guest will kick when it adds one.
    pub(crate) fn pop<'m>(&mut self, memory: &'m Memory) -> Result<Option<Chain<'m>>, Fault> {
        if !self.rings.ready() {
            return Ok(None);
        }
        let mut next = self.next_available(memory)?;
        // A chain added just before kicks were switched on has brought none, so look again.
        if next.is_none() && self.rings.enable_notification(memory).map_err(|_| RING_UNREACHABLE)? {
            next = self.next_available(memory)?;
        }
        next.map(|descriptors| Chain::gather(descriptors, memory)).transpose()
    }

    /// Undoes the last [`pop`](Self::pop).
    pub(crate) fn put_back(&mut self, _head: Head) {
        self.rings.go_to_previous_position();
    }

    /// Gives a chain back to the guest, with `written` bytes filled in.
    #[expect(clippy::needless_pass_by_value, reason = "a head must not be used twice")]
    pub(crate) fn complete(
        &mut self,
        memory: &Memory,
        head: Head,
        written: u64,
    ) -> Result<(), Fault> {
        let written =
            u32::try_from(written).map_err(|_| Fault::Malformed("a chain is too long"))?;
        self.used_since_interrupt = true;
        self.rings.add_used(memory, head.0, written).map_err(|_| RING_UNREACHABLE)
    }

    /// Whether the guest wants an interrupt for the chains completed since the last call.
    pub(crate) fn take_interrupt(&mut self, memory: &Memory) -> Result<bool, Fault> {
        Ok(mem::take(&mut self.used_since_interrupt)
            && self.rings.needs_notification(memory).map_err(|_| RING_UNREACHABLE)?)
    }

    /// How many chains the guest has offered so far. The count wraps.
    pub(crate) fn offered(&self, memory: &Memory) -> Result<u16, Fault> {
        Ok(self.rings.avail_idx(memory, Ordering::Acquire).map_err(|_| RING_UNREACHABLE)?.0)
    }

    /// Whether the guest has offered `count` chains. If not, it will kick when it has, even though
    /// earlier ones are still waiting.
    pub(crate) fn has_offered(&self, memory: &Memory, count: u16) -> Result<bool, Fault> {
        // Virtio 1.2, section 2.7.8: `avail_event` follows the used ring's entries.
        let offset = u64::from(self.rings.size()).saturating_mul(8).saturating_add(4);
        let avail_event = GuestAddress(self.rings.used_ring().saturating_add(offset));
        memory
            .store(count.wrapping_sub(1).to_le(), avail_event, Ordering::Relaxed)
            .map_err(|_| RING_UNREACHABLE)?;
        fence(Ordering::SeqCst);
        Ok(self.offered(memory)?.wrapping_sub(count).cast_signed() >= 0)
    }

    fn next_available<'m>(
        &mut self,
        memory: &'m Memory,
    ) -> Result<Option<DescriptorChain<&'m Memory>>, Fault> {
        match self.rings.iter(memory) {
            Ok(mut available) => Ok(available.next()),
            Err(virtio_queue::Error::InvalidAvailRingIndex) => {
                Err(Fault::Malformed("it offers more chains than it has entries"))
            }
            Err(_) => Err(RING_UNREACHABLE),
        }
    }
}

impl<'m> Chain<'m> {
    fn gather(descriptors: DescriptorChain<&Memory>, memory: &'m Memory) -> Result<Self, Fault> {
        let head = Head(descriptors.head_index());
        let mut chain = Self { head, readable: Buffers::default(), writable: Buffers::default() };
        for descriptor in descriptors.take(MAX_SIZE.into()) {
            let piece = memory
                .get_slice(descriptor.addr(), descriptor.len() as usize)
                .map_err(|_| Fault::Malformed("a buffer lies outside guest memory"))?;
            if descriptor.is_write_only() {
                chain.writable.push(piece);
            } else if chain.writable.is_empty() {
                chain.readable.push(piece);
            } else {
                return Err(Fault::Malformed("a readable buffer follows a writable one"));
            }
            if !descriptor.has_next() {
                return Ok(chain);
            }
        }
        Err(Fault::Malformed("a chain loops, is too long or leaves its table"))
    }
}

#[cfg(test)]
mod tests;
