//! The virtio-mmio transport, version 2 (virtio 1.2, section 4.2).

mod state;

use std::any::Any;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_ACKNOWLEDGE, VIRTIO_CONFIG_S_DRIVER, VIRTIO_CONFIG_S_DRIVER_OK,
    VIRTIO_CONFIG_S_FAILED, VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_CONFIG_S_NEEDS_RESET,
    VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::QueueState;
use vmm_sys_util::eventfd::EventFd;

pub use self::state::{Mismatch, TransportState};
use crate::backend::{Backend, Handover};
use crate::{Busy, Device, DeviceFault, Fault, Identity, Memory};

/// The bytes of guest address space that one transport takes.
pub const WINDOW_SIZE: u64 = 0x1000;
/// Where in the window a write should go straight to [`Transport::kick`].
pub const QUEUE_NOTIFY_OFFSET: u64 = VIRTIO_MMIO_QUEUE_NOTIFY as u64;
/// The offset and value of the write that acknowledges a queue's interrupt. On an edge-triggered
/// line it may be dropped: the driver then only looks at its queues after every interrupt.
pub const QUEUE_ACKNOWLEDGEMENT: (u64, u32) =
    (VIRTIO_MMIO_INTERRUPT_ACK as u64, VIRTIO_MMIO_INT_VRING);

const MAGIC: u32 = u32::from_le_bytes(*b"virt");
const VENDOR: u32 = u32::from_le_bytes(*b"CAGE");
const VERSION_1: u64 = 1 << VIRTIO_F_VERSION_1;
const EVENT_IDX: u64 = 1 << VIRTIO_RING_F_EVENT_IDX;
pub(crate) const COMMON_FEATURES: u64 = VERSION_1 | EVENT_IDX | 1 << VIRTIO_RING_F_INDIRECT_DESC;

// The values that the status register passes through, in order.
const RESET: u32 = 0;
const FOUND: u32 = VIRTIO_CONFIG_S_ACKNOWLEDGE;
const NEGOTIATING: u32 = FOUND | VIRTIO_CONFIG_S_DRIVER;
const CONFIGURING: u32 = NEGOTIATING | VIRTIO_CONFIG_S_FEATURES_OK;
const LIVE: u32 = CONFIGURING | VIRTIO_CONFIG_S_DRIVER_OK;

/// The registers through which a guest finds, sets up and resets one device.
///
/// An access that the specification does not allow reads as zero and writes nothing.
pub struct Transport {
    identity: Identity,
    backend: Arc<Backend>,
    registers: Mutex<Registers>,
}

#[derive(Default)]
struct Registers {
    status: u32,
    offered_page: u32,
    accepted_page: u32,
    accepted_features: u64,
    selected_queue: u32,
    queues: Vec<QueueState>,
    paused: Option<Handover>,
}

impl Transport {
    /// Puts `device` behind a transport. It does nothing until a [`Worker`](crate::Worker) runs.
    pub fn new(device: impl Device, memory: Memory) -> io::Result<Self> {
        let mut identity = device.identity();
        identity.features |= COMMON_FEATURES;
        Ok(Self {
            backend: Arc::new(Backend::new(identity.name, Box::new(device), memory)?),
            registers: Mutex::new(Registers::new(&identity)),
            identity,
        })
    }

    /// A write to this gives the device a turn.
    pub fn kick(&self) -> &EventFd {
        &self.backend.kick
    }

    /// The device writes to this to interrupt the guest.
    pub fn interrupt_line(&self) -> &EventFd {
        self.backend.interrupt.line()
    }

    /// Stops the device, which then leaves guest memory alone. The vCPUs must be paused first.
    pub fn pause(&self, deadline: Instant) -> Result<(), Busy> {
        if let Some(handover) = self.backend.stop(deadline)? {
            self.registers().paused = Some(handover);
        }
        Ok(())
    }

    /// Starts the device where [`pause`](Self::pause) stopped it, before the vCPUs run again.
    pub fn resume(&self) -> Result<(), DeviceFault> {
        let Some(handover) = self.registers().paused.take() else { return Ok(()) };
        self.backend.start(handover).map_err(|fault| self.backend.blame(fault))
    }

    /// Lends the device out between two turns. Returns `None` if it is closed, or is not a `D`.
    pub fn with_device<D: Device, T>(&self, work: impl FnOnce(&mut D) -> T) -> Option<T> {
        self.backend.with_device(|device| (device as &mut dyn Any).downcast_mut().map(work))?
    }

    /// Serves a read at `offset` in the device's window.
    pub fn read(&self, offset: u64, data: &mut [u8]) {
        data.fill(0);
        let Ok(offset) = u32::try_from(offset) else { return };
        if let Some(start) = offset.checked_sub(VIRTIO_MMIO_CONFIG) {
            let config = self.identity.config.iter().skip(start as usize);
            data.iter_mut().zip(config).for_each(|(to, from)| *to = *from);
        } else if let Ok(word) = <&mut [u8; 4]>::try_from(data) {
            *word = self.read_register(offset).to_le_bytes();
        }
    }

    /// Serves a write at `offset` in the device's window.
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<(), DeviceFault> {
        let (Ok(offset), Ok(word)) = (u32::try_from(offset), data.try_into()) else {
            return Ok(());
        };
        self.write_register(offset, u32::from_le_bytes(word)).map_err(|f| self.backend.blame(f))
    }

    pub(crate) fn backend(&self) -> Arc<Backend> {
        Arc::clone(&self.backend)
    }

    fn read_register(&self, offset: u32) -> u32 {
        match offset {
            VIRTIO_MMIO_MAGIC_VALUE => MAGIC,
            VIRTIO_MMIO_VERSION => 2,
            VIRTIO_MMIO_DEVICE_ID => self.identity.id,
            VIRTIO_MMIO_VENDOR_ID => VENDOR,
            VIRTIO_MMIO_DEVICE_FEATURES => {
                half(self.identity.features, self.registers().offered_page)
            }
            VIRTIO_MMIO_QUEUE_NUM_MAX => self.registers().queue().map_or(0, |q| q.max_size.into()),
            VIRTIO_MMIO_QUEUE_READY => self.registers().queue().map_or(0, |q| q.ready.into()),
            VIRTIO_MMIO_INTERRUPT_STATUS => self.backend.interrupt.status(),
            VIRTIO_MMIO_STATUS => self.registers().status,
            // All ones say that there is no shared memory region.
            VIRTIO_MMIO_SHM_LEN_LOW | VIRTIO_MMIO_SHM_LEN_HIGH => u32::MAX,
            _ => 0,
        }
    }

    fn write_register(&self, offset: u32, value: u32) -> Result<(), Fault> {
        match offset {
            VIRTIO_MMIO_QUEUE_NOTIFY => self.backend.wake()?,
            VIRTIO_MMIO_INTERRUPT_ACK => self.backend.interrupt.acknowledge(value),
            VIRTIO_MMIO_STATUS => self.write_status(value)?,
            _ => self.registers().write_setting(offset, value),
        }
        Ok(())
    }

    fn write_status(&self, status: u32) -> Result<(), Fault> {
        let mut registers = self.registers();
        match (registers.status, status) {
            (_, RESET) => {
                *registers = Registers::new(&self.identity);
                self.backend.reset()?;
            }
            (RESET, FOUND) | (FOUND, NEGOTIATING) => registers.status = status,
            (NEGOTIATING, CONFIGURING) if self.can_work_with(registers.accepted_features) => {
                registers.status = status;
            }
            (CONFIGURING, LIVE) => {
                registers.status = status;
                if let Err(fault) = self.backend.start(registers.handover()) {
                    registers.status |= VIRTIO_CONFIG_S_NEEDS_RESET;
                    self.backend.interrupt.raise(VIRTIO_MMIO_INT_CONFIG)?;
                    return Err(fault);
                }
            }
            _ => registers.status |= status & VIRTIO_CONFIG_S_FAILED,
        }
        Ok(())
    }

    fn can_work_with(&self, accepted: u64) -> bool {
        accepted & VERSION_1 != 0 && accepted & !self.identity.features == 0
    }

    fn registers(&self) -> MutexGuard<'_, Registers> {
        self.registers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Registers {
    fn new(identity: &Identity) -> Self {
        let size = identity.queue_size;
        let queue = QueueState { max_size: size, size, ..QueueState::default() };
        Self { queues: vec![queue; identity.queues], ..Self::default() }
    }

    fn queue(&mut self) -> Option<&mut QueueState> {
        self.queues.get_mut(self.selected_queue as usize)
    }

    fn write_setting(&mut self, offset: u32, value: u32) {
        match (offset, self.status) {
            (VIRTIO_MMIO_DEVICE_FEATURES_SEL, _) => self.offered_page = value,
            (VIRTIO_MMIO_DRIVER_FEATURES_SEL, _) => self.accepted_page = value,
            (VIRTIO_MMIO_QUEUE_SEL, _) => self.selected_queue = value,
            (VIRTIO_MMIO_DRIVER_FEATURES, NEGOTIATING) => {
                set_half(&mut self.accepted_features, self.accepted_page, value);
            }
            // Queues are checked once, when the device starts, so they must not change after it.
            (_, CONFIGURING) => self.write_queue_setting(offset, value),
            _ => {}
        }
    }

    fn write_queue_setting(&mut self, offset: u32, value: u32) {
        let Some(queue) = self.queue() else { return };
        match offset {
            // Zero is no valid size either, so the start will fail.
            VIRTIO_MMIO_QUEUE_NUM => queue.size = u16::try_from(value).unwrap_or(0),
            VIRTIO_MMIO_QUEUE_READY => queue.ready = value == 1,
            VIRTIO_MMIO_QUEUE_DESC_LOW => set_half(&mut queue.desc_table, 0, value),
            VIRTIO_MMIO_QUEUE_DESC_HIGH => set_half(&mut queue.desc_table, 1, value),
            VIRTIO_MMIO_QUEUE_AVAIL_LOW => set_half(&mut queue.avail_ring, 0, value),
            VIRTIO_MMIO_QUEUE_AVAIL_HIGH => set_half(&mut queue.avail_ring, 1, value),
            VIRTIO_MMIO_QUEUE_USED_LOW => set_half(&mut queue.used_ring, 0, value),
            VIRTIO_MMIO_QUEUE_USED_HIGH => set_half(&mut queue.used_ring, 1, value),
            _ => {}
        }
    }

    fn handover(&self) -> Handover {
        let event_idx_enabled = self.accepted_features & EVENT_IDX != 0;
        let queues = self.queues.iter().map(|queue| QueueState { event_idx_enabled, ..*queue });
        Handover { features: self.accepted_features, queues: queues.collect() }
    }
}

fn half(whole: u64, page: u32) -> u32 {
    match page {
        0 => (whole & 0xffff_ffff) as u32,
        1 => (whole >> 32) as u32,
        _ => 0,
    }
}

fn set_half(whole: &mut u64, page: u32, value: u32) {
    match page {
        0 => *whole = *whole & !0xffff_ffff | u64::from(value),
        1 => *whole = *whole & 0xffff_ffff | u64::from(value) << 32,
        _ => {}
    }
}

#[cfg(test)]
mod tests;
