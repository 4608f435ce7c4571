//! Telling a restored guest that its connections are gone (virtio 1.2, section 5.10.6.7).

use crate::{Fault, Memory, Queue};

const TRANSPORT_RESET: u32 = 0;

/// The guest takes events and packets in no set order, and the event ends every connection that it
/// has by then. So it gets no packet until it has handled the event, which it shows by offering
/// the event's buffer again.
#[derive(Debug, Default)]
pub(super) struct TransportReset {
    owed: bool,
    /// How many event buffers the guest will have offered once it has handled all that was posted.
    awaited: Option<u16>,
}

impl TransportReset {
    /// The saved guest may itself have been restored a moment before, with an event `awaited`.
    pub(super) fn after_restore(awaited: Option<u16>) -> Self {
        Self { owed: true, awaited }
    }

    pub(super) fn save(&self) -> Vec<u8> {
        self.awaited.iter().flat_map(|count| count.to_le_bytes()).collect()
    }

    /// Takes the next step, and returns whether the guest may be sent packets.
    pub(super) fn is_over(&mut self, memory: &Memory, events: &mut Queue) -> Result<bool, Fault> {
        if let Some(count) = self.awaited {
            if !events.has_offered(memory, count)? {
                return Ok(false);
            }
            self.awaited = None;
        }
        if !self.owed {
            return Ok(true);
        }
        let Some(mut chain) = events.pop(memory)? else { return Ok(false) };
        *self = Self { owed: false, awaited: Some(events.offered(memory)?.wrapping_add(1)) };
        let mut event = chain.writable.take(size_of::<u32>() as u64);
        let written = event.len();
        event.write(&TRANSPORT_RESET.to_le_bytes());
        events.complete(memory, chain.head, written)?;
        // This asks for the kick, and cannot come back here.
        self.is_over(memory, events)
    }
}
