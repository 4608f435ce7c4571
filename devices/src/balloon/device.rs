use std::ops::Range;

use virtio_bindings::virtio_ids::VIRTIO_ID_BALLOON;

use crate::{Device, Fault, Identity, Memory, Progress, Queue};

/// `PAGE_POISON` is not offered with it, so the guest expects nothing of what a reported page holds.
const PAGE_REPORTING: u64 = 1 << 5;
/// Linux reports up to 32 blocks at a time, and wants as many entries.
const QUEUE_SIZE: u16 = 32;
/// `struct virtio_balloon_config`: no pages are wanted, and none are held.
const CONFIG: [u8; 16] = [0; 16];

/// Hears which memory the guest has freed.
pub struct Balloon<F>(F);

impl<F: FnMut(Range<usize>) + Send + 'static> Balloon<F> {
    /// `release` gets the host addresses of each block. They lie in guest memory, at any alignment.
    pub fn new(release: F) -> Self {
        Self(release)
    }
}

impl<F: FnMut(Range<usize>) + Send + 'static> Device for Balloon<F> {
    fn identity(&self) -> Identity {
        Identity {
            name: "balloon",
            id: VIRTIO_ID_BALLOON,
            features: PAGE_REPORTING,
            // Queues of features that are not offered take no number.
            queues: 3,
            queue_size: QUEUE_SIZE,
            config: CONFIG.to_vec(),
        }
    }

    /// One report is a whole turn, because it can free a great deal.
    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<Progress, Fault> {
        let [_inflate, _deflate, reports] = queues else { return Ok(Progress::Idle) };
        let Some(chain) = reports.pop(memory)? else { return Ok(Progress::Idle) };
        chain.writable.host_ranges().for_each(&mut self.0);
        reports.complete(memory, chain.head, 0)?;
        Ok(Progress::More)
    }
}
