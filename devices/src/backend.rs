//! The one lifecycle that all devices share: start, take turns, stop and hand over the state.
//!
//! Activation and resume both [`start`](Backend::start); reset and pause both stop.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use event_manager::{EventOps, Events};
use virtio_bindings::virtio_mmio::VIRTIO_MMIO_INT_VRING;
use virtio_queue::QueueState;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::interrupt::Interrupt;
use crate::{Device, DeviceFault, Fault, Memory, Progress, Queue};

/// All that it takes to start a device, or to carry on where it stopped.
pub(crate) struct Handover {
    pub(crate) features: u64,
    pub(crate) queues: Vec<QueueState>,
}

/// A device was still waiting for the host's I/O when the deadline passed.
#[derive(Debug, thiserror::Error)]
#[error("the {0} device is still waiting for the host")]
pub struct Busy(&'static str);

/// A device, shared by its transport and its worker.
pub(crate) struct Backend {
    name: &'static str,
    memory: Memory,
    pub(crate) interrupt: Interrupt,
    /// One for all queues: a turn looks at each, and every descriptor bound costs start-up time.
    pub(crate) kick: EventFd,
    /// Held for a whole turn, so whoever takes it knows that no I/O is in flight.
    slot: Mutex<Slot>,
}

struct Slot {
    /// `None` once closed.
    device: Option<Box<dyn Device>>,
    /// `None` while stopped.
    running: Option<Running>,
}

struct Running {
    features: u64,
    queues: Vec<Queue>,
}

impl Backend {
    pub(crate) fn new(
        name: &'static str,
        device: Box<dyn Device>,
        memory: Memory,
    ) -> io::Result<Self> {
        Ok(Self {
            name,
            memory,
            interrupt: Interrupt::new(EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK)?),
            kick: EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK)?,
            slot: Mutex::new(Slot { device: Some(device), running: None }),
        })
    }

    pub(crate) fn start(&self, handover: Handover) -> Result<(), Fault> {
        let Handover { features, queues } = handover;
        let queues = queues.into_iter().map(|state| Queue::new(state, &self.memory));
        let running = Running { features, queues: queues.collect::<Result<_, _>>()? };
        let mut slot = self.lock();
        if let Some(device) = &mut slot.device {
            device.start(features);
            slot.running = Some(running);
        }
        drop(slot);
        // Kicks that came while the device was stopped were dropped.
        self.wake()
    }

    /// Stops the device after its current turn. Returns `None` if it was not running.
    pub(crate) fn stop(&self, deadline: Instant) -> Result<Option<Handover>, Busy> {
        loop {
            match self.slot.try_lock() {
                Ok(mut slot) => return Ok(slot.stop()),
                Err(TryLockError::Poisoned(slot)) => return Ok(slot.into_inner().stop()),
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    thread::sleep(Duration::from_micros(100));
                }
                Err(TryLockError::WouldBlock) => return Err(Busy(self.name)),
            }
        }
    }

    /// Stops the device after its current turn, and throws its state away.
    pub(crate) fn reset(&self) -> Result<(), Fault> {
        let mut slot = self.lock();
        if let (Some(_), Some(device)) = (slot.stop(), &mut slot.device) {
            device.reset();
            // Only the worker can stop watching the descriptors that the device gave up.
            self.wake()?;
        }
        self.interrupt.acknowledge(u32::MAX);
        Ok(())
    }

    /// Asks the worker for a turn.
    pub(crate) fn wake(&self) -> Result<(), Fault> {
        self.kick.write(1).map_err(Fault::host("wake a device"))
    }

    /// Takes one turn, for a kick or for one of the device's own descriptors.
    pub(crate) fn turn(&self, host: Option<Events>, ops: &mut EventOps) -> Result<(), Fault> {
        let Slot { device: Some(device), running } = &mut *self.lock() else { return Ok(()) };
        if let Some(events) = host {
            device.host_ready(events);
        }
        if let Some(Running { queues, .. }) = running {
            if device.serve(&self.memory, queues)? == Progress::More {
                self.wake()?;
            }
            let mut interrupt = device.take_interrupt();
            for queue in queues {
                interrupt |= queue.take_interrupt(&self.memory)?;
            }
            if interrupt {
                self.interrupt.raise(VIRTIO_MMIO_INT_VRING)?;
            }
        }
        device.watch(ops)
    }

    /// Stops the device for good, and closes its files and streams.
    pub(crate) fn close(&self) -> Result<(), Fault> {
        let mut slot = self.lock();
        slot.stop();
        slot.device.take().map_or(Ok(()), |mut device| device.close())
    }

    /// Lends the device out between two turns. Returns `None` if it is closed.
    pub(crate) fn with_device<T>(&self, work: impl FnOnce(&mut dyn Device) -> T) -> Option<T> {
        self.lock().device.as_deref_mut().map(work)
    }

    pub(crate) fn blame(&self, fault: Fault) -> DeviceFault {
        DeviceFault { device: self.name, fault }
    }

    /// A panic during a turn ends the VM, and the device must still be closed then.
    fn lock(&self) -> MutexGuard<'_, Slot> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Slot {
    fn stop(&mut self) -> Option<Handover> {
        let Running { features, queues } = self.running.take()?;
        Some(Handover { features, queues: queues.iter().map(Queue::state).collect() })
    }
}
