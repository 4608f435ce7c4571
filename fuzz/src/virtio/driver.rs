//! A guest's driver that follows the rules until it is told not to.

use std::slice;
use std::sync::Arc;
use std::time::Instant;

use arbitrary::Arbitrary;
use caged_devices::{Device, DeviceFault, Fault, Memory, Transport, Worker};
use rustix::event::{EventfdFlags, eventfd};
use virtio_bindings::virtio_mmio::*;
use vm_memory::{Bytes, GuestAddress};

use crate::Number;

const MEMORY_SIZE: usize = 1 << 20;
const QUEUES: u8 = 3;
const QUEUE_SIZE: u16 = 16;
/// Each queue has this much for its descriptors, and then for each ring.
const PART_LEN: u64 = 0x100;
const BUFFERS: u64 = 0x1000;
const NEXT: u16 = 1;
const WRITE: u16 = 2;

/// What any driver can do.
#[derive(Arbitrary)]
pub enum Mischief {
    /// Offers a chain from the descriptor `head` on.
    Publish {
        queue: u8,
        head: u8,
    },
    Describe {
        queue: u8,
        index: u8,
        address: Number,
        len: Number,
        flags: u8,
        next: u8,
    },
    Scribble {
        address: u16,
        byte: u8,
    },
    Register {
        word: u8,
        value: Number,
        width: u8,
    },
    Pause,
    Reset,
}

pub struct Driver {
    memory: Memory,
    transport: Transport,
    worker: Worker,
    /// For each queue, the next descriptor and the count of chains.
    next: [(u16, u16); QUEUES as usize],
    free: u64,
    /// The monitor would have ended the VM.
    pub has_faulted: bool,
}

fn parts_of(queue: u8) -> [u64; 3] {
    [1, 2, 3].map(|part| (u64::from(queue % QUEUES) * 3 + part) * PART_LEN)
}

impl Driver {
    pub fn new(device: impl Device) -> Self {
        let memory = Memory::from_ranges(&[(GuestAddress(0), MEMORY_SIZE)]).unwrap();
        let transport = Transport::new(device, memory.clone()).unwrap();
        // A worker that is told to stop from the start takes one round of turns each time it runs.
        let stop = Arc::new(eventfd(1, EventfdFlags::CLOEXEC).unwrap());
        let worker = Worker::new(slice::from_ref(&transport), stop).unwrap();
        let next = Default::default();
        let mut driver =
            Self { memory, transport, worker, next, free: BUFFERS, has_faulted: false };
        driver.start();
        driver
    }

    fn start(&mut self) {
        [0, 1, 3].into_iter().for_each(|status| self.set(VIRTIO_MMIO_STATUS, status));
        for page in 0..2 {
            let mut offered = [0; 4];
            self.set(VIRTIO_MMIO_DEVICE_FEATURES_SEL, page);
            self.transport.read(VIRTIO_MMIO_DEVICE_FEATURES.into(), &mut offered);
            self.set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, page);
            self.set(VIRTIO_MMIO_DRIVER_FEATURES, u32::from_le_bytes(offered));
        }
        self.set(VIRTIO_MMIO_STATUS, 11);
        self.put(0, &[0; 0x1000]);
        self.next = Default::default();
        for queue in 0..QUEUES {
            self.set(VIRTIO_MMIO_QUEUE_SEL, queue.into());
            self.set(VIRTIO_MMIO_QUEUE_NUM, QUEUE_SIZE.into());
            let registers = [
                VIRTIO_MMIO_QUEUE_DESC_LOW,
                VIRTIO_MMIO_QUEUE_AVAIL_LOW,
                VIRTIO_MMIO_QUEUE_USED_LOW,
            ];
            for (register, address) in registers.into_iter().zip(parts_of(queue)) {
                self.set(register, address.try_into().unwrap());
            }
            self.set(VIRTIO_MMIO_QUEUE_READY, 1);
        }
        self.set(VIRTIO_MMIO_STATUS, 15);
    }

    /// Offers a sound chain: `content`, and then room of each length in `rooms`.
    pub fn offer(&mut self, queue: u8, content: &[&[u8]], rooms: &[u16]) {
        let place = usize::from(queue % QUEUES);
        let readable = content.iter().map(|bytes| (*bytes, bytes.len() as u64, 0));
        let writable = rooms.iter().map(|&len| (&[][..], len.into(), WRITE));
        let (head, mut pieces) = (self.next[place].0, readable.chain(writable).peekable());
        while let Some((bytes, len, flags)) = pieces.next() {
            if self.free + len > MEMORY_SIZE as u64 {
                self.free = BUFFERS;
            }
            let (address, index) = (self.free, self.next[place].0);
            (self.free, self.next[place].0) = (address + len, (index + 1) % QUEUE_SIZE);
            self.put(address, bytes);
            let flags = if pieces.peek().is_some() { flags | NEXT } else { flags };
            self.describe(queue, index, [address, len], [flags, self.next[place].0]);
        }
        self.publish(queue, head);
    }

    pub fn misbehave(&mut self, mischief: &Mischief) {
        match *mischief {
            Mischief::Publish { queue, head } => self.publish(queue, head.into()),
            Mischief::Describe { queue, index, address, len, flags, next } => {
                let (index, span) =
                    (u16::from(index) % QUEUE_SIZE, [address.wide(), len.get().into()]);
                self.describe(queue, index, span, [flags, next].map(u16::from));
            }
            Mischief::Scribble { address, byte } => self.put(u64::from(address) % 0x2000, &[byte]),
            Mischief::Register { word, value, width } => {
                let (offset, width) = (u64::from(word) * 4, usize::from(width % 16));
                let bytes = value.wide().to_le_bytes();
                let bytes = bytes.get(..width).unwrap_or(&bytes[..4]);
                self.note(self.transport.write(offset, bytes));
                self.transport.read(offset, &mut bytes.to_vec());
            }
            Mischief::Pause => {
                self.transport.pause(Instant::now()).unwrap();
                self.transport.save().unwrap();
                self.note(self.transport.resume());
            }
            Mischief::Reset => self.start(),
        }
    }

    /// Lets the device work. A fault can come out one round late.
    pub fn serve(&mut self) {
        for _ in 0..3 {
            if !self.has_faulted {
                let outcome = self.worker.run();
                self.note(outcome);
            }
        }
    }

    fn describe(&self, queue: u8, index: u16, [address, len]: [u64; 2], [flags, next]: [u16; 2]) {
        let rest = len | u64::from(flags) << 32 | u64::from(next) << 48;
        let bytes = [address, rest].map(u64::to_le_bytes);
        self.put(parts_of(queue)[0] + u64::from(index) * 16, bytes.as_flattened());
    }

    fn publish(&mut self, queue: u8, head: u16) {
        let (available, count) =
            (parts_of(queue)[1], &mut self.next[usize::from(queue % QUEUES)].1);
        let slot = available + 4 + u64::from(*count % QUEUE_SIZE) * 2;
        *count = count.wrapping_add(1);
        let count = *count;
        self.put(slot, &head.to_le_bytes());
        self.put(available + 2, &count.to_le_bytes());
        self.set(VIRTIO_MMIO_QUEUE_NOTIFY, (queue % QUEUES).into());
    }

    fn put(&self, address: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    fn set(&mut self, register: u32, value: u32) {
        self.note(self.transport.write(register.into(), &value.to_le_bytes()));
    }

    fn note(&mut self, outcome: Result<(), DeviceFault>) {
        if let Err(DeviceFault { fault, .. }) = outcome {
            assert!(matches!(fault, Fault::Malformed(_)), "the host is blamed: {fault}");
            self.has_faulted = true;
        }
    }
}
