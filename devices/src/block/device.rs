use std::io;
use std::time::{Duration, Instant};

use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_DISCARD, VIRTIO_BLK_F_FLUSH, VIRTIO_BLK_F_RO, VIRTIO_BLK_F_SEG_MAX,
    VIRTIO_BLK_F_SIZE_MAX, VIRTIO_BLK_F_WRITE_ZEROES,
};
use virtio_bindings::virtio_ids::VIRTIO_ID_BLOCK;

use super::request::{MAX_SEGMENT_BYTES, MAX_SEGMENTS, MAX_ZEROED_SECTORS, Refusal, Request};
use super::{Disk, SECTOR};
use crate::{Device, Fault, Identity, Memory, Progress, Queue, queue};

const FLUSH: u64 = 1 << VIRTIO_BLK_F_FLUSH;
const COMMON_FEATURES: u64 = 1 << VIRTIO_BLK_F_SIZE_MAX | 1 << VIRTIO_BLK_F_SEG_MAX;
const READ_ONLY_FEATURES: u64 = COMMON_FEATURES | 1 << VIRTIO_BLK_F_RO;
const WRITABLE_FEATURES: u64 =
    COMMON_FEATURES | FLUSH | 1 << VIRTIO_BLK_F_DISCARD | 1 << VIRTIO_BLK_F_WRITE_ZEROES;

const STATUS_OK: u8 = 0;
/// A turn is measured in time, because a request takes anything from a microsecond to seconds.
const TURN: Duration = Duration::from_millis(1);

/// Serves one [`Disk`]. Its I/O blocks, so it needs a worker of its own.
#[derive(Debug)]
pub struct Block {
    disk: Disk,
    /// A driver that cannot flush is owed durable writes.
    write_through: bool,
}

impl Block {
    /// Makes a device of `disk`.
    pub fn new(disk: Disk) -> Self {
        Self { disk, write_through: true }
    }

    /// The disk, for changing its layers while the device is stopped.
    pub fn disk(&mut self) -> &mut Disk {
        &mut self.disk
    }

    /// Returns how many bytes of data went to the guest.
    fn execute(&mut self, request: Request) -> io::Result<u64> {
        match request {
            Request::Read { offset, into } => {
                let len = into.len();
                return self.disk.read(offset, into).map(|()| len);
            }
            Request::Flush => return self.disk.flush().map(|()| 0),
            Request::Write { offset, from } => self.disk.write(offset, from)?,
            Request::Zero { range, release } => self.disk.zero(range, release)?,
        }
        if self.write_through {
            self.disk.flush()?;
        }
        Ok(0)
    }

    /// `struct virtio_blk_config`.
    fn config(&self) -> Vec<u8> {
        let capacity = self.disk.size() / SECTOR;
        let (one_segment, sectors_per_block, may_unmap) = (1_u32, 8_u32, 1);
        [
            &capacity.to_le_bytes()[..],
            &MAX_SEGMENT_BYTES.to_le_bytes(),
            &MAX_SEGMENTS.to_le_bytes(),
            // Geometry, block size, topology, cache mode and queue count are not offered.
            &[0; 20],
            &MAX_ZEROED_SECTORS.to_le_bytes(),
            &one_segment.to_le_bytes(),
            &sectors_per_block.to_le_bytes(),
            &MAX_ZEROED_SECTORS.to_le_bytes(),
            &one_segment.to_le_bytes(),
            &[may_unmap],
        ]
        .concat()
    }
}

impl Device for Block {
    fn identity(&self) -> Identity {
        let features = if self.disk.is_writable() { WRITABLE_FEATURES } else { READ_ONLY_FEATURES };
        Identity {
            name: "block",
            id: VIRTIO_ID_BLOCK,
            features,
            queues: 1,
            queue_size: queue::MAX_SIZE,
            config: self.config(),
        }
    }

    fn start(&mut self, features: u64) {
        self.write_through = features & FLUSH == 0;
    }

    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<Progress, Fault> {
        let [requests] = queues else { return Ok(Progress::Idle) };
        let began = Instant::now();
        while let Some(mut chain) = requests.pop(memory)? {
            let Some(data_len) = chain.writable.len().checked_sub(1) else {
                return Err(Fault::Malformed("a block request has no room for its status"));
            };
            let data = chain.writable.take(data_len);
            let outcome = Request::parse(chain.readable, data, self.disk.size())
                .and_then(|request| self.execute(request).map_err(|_| Refusal::IoError));
            chain.writable.write(&[outcome.map_or_else(|refusal| refusal as u8, |_| STATUS_OK)]);
            requests.complete(memory, chain.head, outcome.unwrap_or(0).saturating_add(1))?;
            if began.elapsed() > TURN {
                return Ok(Progress::More);
            }
        }
        Ok(Progress::Idle)
    }

    fn close(&mut self) -> Result<(), Fault> {
        self.disk.close().map_err(Fault::host("save the disk's live layer"))
    }
}
