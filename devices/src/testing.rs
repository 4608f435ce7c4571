//! A guest driver for tests. It goes through the registers and the real event loop, on one thread.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use proptest::test_runner::{Config, RngSeed};
use rustix::event::{EventfdFlags, eventfd};
use virtio_bindings::virtio_mmio::*;
use vm_memory::{Bytes, GuestAddress};

use crate::{Device, DeviceFault, Memory, Transport, Worker};

pub(crate) const MEMORY_SIZE: u64 = 16 << 20;
/// Buffers are handed out from here on, round and round. The rings lie below.
pub(crate) const HEAP: u64 = 0x1_0000;
pub(crate) const QUEUE_SIZE: u16 = 256;
pub(crate) const NEXT: u16 = 1;
pub(crate) const WRITE: u16 = 2;
pub(crate) const INDIRECT: u16 = 4;

/// Address, length, flags and next.
pub(crate) type Descriptor = (u64, u32, u16, u16);

pub(crate) enum Part<'a> {
    Out(&'a [u8]),
    In(u32),
}

pub(crate) struct Driver {
    pub(crate) memory: Memory,
    pub(crate) transport: Transport,
    pub(crate) worker: Worker,
    rings: [Ring; 3],
    heap: u64,
    queue_size: u16,
}

#[derive(Default)]
struct Ring {
    next_descriptor: u16,
    offered: u16,
    taken: u16,
    /// By head, the buffers that the device may fill.
    writable: HashMap<u16, Vec<(u64, u32)>>,
}

/// The same cases on every run.
pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// The addresses of a queue's descriptor table, available ring and used ring.
pub(crate) fn rings_of(queue: u16) -> [u64; 3] {
    [0x1000, 0x2000, 0x3000].map(|address| address + u64::from(queue) * 0x3000)
}

impl Driver {
    pub(crate) fn new(device: impl Device + 'static) -> Self {
        let size = MEMORY_SIZE.try_into().unwrap();
        let memory = Memory::from_ranges(&[(GuestAddress(0), size)]).unwrap();
        let queue_size = device.identity().queue_size;
        let transport = Transport::new(device, memory.clone()).unwrap();
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        let worker = Worker::new(slice::from_ref(&transport), stop).unwrap();
        Self { memory, transport, worker, rings: Default::default(), heap: HEAP, queue_size }
    }

    pub(crate) fn started(device: impl Device + 'static) -> Self {
        let mut driver = Self::new(device);
        driver.start();
        driver
    }

    /// Puts `device` in the place of the running one, as a restore does.
    pub(crate) fn restore(&mut self, device: impl Device) {
        self.transport.pause(Instant::now()).unwrap();
        let state = self.transport.save().unwrap();
        self.transport = Transport::new(device, self.memory.clone()).unwrap();
        self.transport.restore(&state).unwrap();
        let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC).unwrap());
        self.worker = Worker::new(slice::from_ref(&self.transport), stop).unwrap();
    }

    /// Resets the device and brings it up with all that it offers.
    pub(crate) fn start(&mut self) {
        self.configure(self.offered_features());
        self.try_set(VIRTIO_MMIO_STATUS, 15).unwrap();
    }

    /// Resets the device and does everything short of `DRIVER_OK`. Queue 0 stays selected.
    pub(crate) fn configure(&mut self, features: u64) {
        [0, 1, 3].into_iter().for_each(|status| self.set(VIRTIO_MMIO_STATUS, status));
        for (page, word) in (0..).zip(features.to_le_bytes().as_chunks().0) {
            self.set(VIRTIO_MMIO_DRIVER_FEATURES_SEL, page);
            self.set(VIRTIO_MMIO_DRIVER_FEATURES, u32::from_le_bytes(*word));
        }
        self.set(VIRTIO_MMIO_STATUS, 11);
        self.memory.write_slice(&[0; 0xa000], GuestAddress(0)).unwrap();
        self.rings = Default::default();
        for queue in (0..3).rev() {
            self.set(VIRTIO_MMIO_QUEUE_SEL, queue.into());
            self.set(VIRTIO_MMIO_QUEUE_NUM, self.queue_size.into());
            let registers = [
                VIRTIO_MMIO_QUEUE_DESC_LOW,
                VIRTIO_MMIO_QUEUE_AVAIL_LOW,
                VIRTIO_MMIO_QUEUE_USED_LOW,
            ];
            for (register, address) in registers.into_iter().zip(rings_of(queue)) {
                self.set(register, address.try_into().unwrap());
            }
            self.set(VIRTIO_MMIO_QUEUE_READY, 1);
        }
    }

    pub(crate) fn offered_features(&self) -> u64 {
        let page = |page| {
            self.set(VIRTIO_MMIO_DEVICE_FEATURES_SEL, page);
            u64::from(self.get(VIRTIO_MMIO_DEVICE_FEATURES))
        };
        page(0) | page(1) << 32
    }

    pub(crate) fn get(&self, register: u32) -> u32 {
        let mut word = [0; 4];
        self.transport.read(register.into(), &mut word);
        u32::from_le_bytes(word)
    }

    pub(crate) fn set(&self, register: u32, value: u32) {
        self.try_set(register, value).unwrap();
    }

    pub(crate) fn try_set(&self, register: u32, value: u32) -> Result<(), DeviceFault> {
        self.transport.write(register.into(), &value.to_le_bytes())
    }

    /// Offers a well-formed chain.
    pub(crate) fn offer(&mut self, queue: u16, parts: &[Part]) {
        let head = self.rings[usize::from(queue)].next_descriptor;
        let (mut index, mut writable) = (head, Vec::new());
        for (position, part) in parts.iter().enumerate() {
            let (address, len, flags) = match *part {
                Part::Out(data) => (self.allocate(data), data.len().try_into().unwrap(), 0),
                Part::In(len) => (self.allocate(&vec![0xee; len as usize]), len, WRITE),
            };
            writable.extend((flags == WRITE).then_some((address, len)));
            let flags = if position + 1 < parts.len() { flags | NEXT } else { flags };
            let next = (index + 1) % self.queue_size;
            self.describe(
                rings_of(queue)[0] + u64::from(index) * 16,
                &[(address, len, flags, next)],
            );
            index = next;
        }
        let ring = &mut self.rings[usize::from(queue)];
        ring.next_descriptor = index;
        ring.writable.insert(head, writable);
        self.publish(queue, head);
    }

    pub(crate) fn describe(&self, table: u64, descriptors: &[Descriptor]) {
        for (at, &(address, len, flags, next)) in (table..).step_by(16).zip(descriptors) {
            let rest = u64::from(len) | u64::from(flags) << 32 | u64::from(next) << 48;
            self.memory.write_obj([address, rest], GuestAddress(at)).unwrap();
        }
    }

    /// Like Linux, kicks only if the device has asked for it, so that a lost wake-up shows.
    pub(crate) fn publish(&mut self, queue: u16, head: u16) {
        let ([_, available, used], ring) = (rings_of(queue), &mut self.rings[usize::from(queue)]);
        let slot = available + 4 + u64::from(ring.offered % self.queue_size) * 2;
        let kick_at = GuestAddress(used + 4 + u64::from(self.queue_size) * 8);
        let wants_kick = self.memory.read_obj::<u16>(kick_at).unwrap() == ring.offered;
        ring.offered = ring.offered.wrapping_add(1);
        self.memory.write_obj(head, GuestAddress(slot)).unwrap();
        self.memory.write_obj(ring.offered, GuestAddress(available + 2)).unwrap();
        if wants_kick {
            self.set(VIRTIO_MMIO_QUEUE_NOTIFY, queue.into());
        }
    }

    /// Lets the device work, then takes the next used chain: its length, and its writable bytes.
    pub(crate) fn take(&mut self, queue: u16) -> Option<(usize, Vec<u8>)> {
        self.worker.settle().unwrap();
        let (used, ring) = (rings_of(queue)[2], &mut self.rings[usize::from(queue)]);
        if self.memory.read_obj::<u16>(GuestAddress(used + 2)).unwrap() == ring.taken {
            return None;
        }
        let slot = GuestAddress(used + 4 + u64::from(ring.taken % self.queue_size) * 8);
        let [head, written]: [u32; 2] = self.memory.read_obj(slot).unwrap();
        ring.taken = ring.taken.wrapping_add(1);
        let mut bytes = Vec::new();
        for (address, len) in ring.writable.remove(&head.try_into().unwrap()).unwrap_or_default() {
            self.memory
                .write_all_volatile_to(GuestAddress(address), &mut bytes, len as usize)
                .unwrap();
        }
        Some((written as usize, bytes))
    }

    pub(crate) fn allocate(&mut self, content: &[u8]) -> u64 {
        if self.heap + content.len() as u64 >= MEMORY_SIZE {
            self.heap = HEAP;
        }
        let address = self.heap;
        self.heap += content.len() as u64;
        self.memory.write_slice(content, GuestAddress(address)).unwrap();
        address
    }
}

/// Bytes in which a misplaced or repeated piece shows.
pub(crate) fn pattern(seed: u8, len: usize) -> Vec<u8> {
    let words = (1..).map(|index: u32| (index ^ u32::from(seed) << 24).wrapping_mul(0x9e37_79b1));
    words.flat_map(u32::to_le_bytes).take(len).collect()
}
