//! What a virtio device is, and how it fails.

use std::any::Any;
use std::io;

use event_manager::{EventOps, Events};

use crate::{Memory, Queue};

/// What a device tells its driver. None of it changes while the VM lives.
#[derive(Debug)]
pub struct Identity {
    /// A short name for messages.
    pub name: &'static str,
    /// The virtio device ID.
    pub id: u32,
    /// The device's own feature bits. The transport adds those that all devices share.
    pub features: u64,
    /// How many queues it has.
    pub queues: usize,
    /// The most entries in each.
    pub queue_size: u16,
    /// Its configuration space.
    pub config: Vec<u8>,
}

/// Whether a device has run out of work, or only out of its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nothing can be done until the guest or the host does something.
    Idle,
    /// Call again. Turns are bounded, so that no guest can hold off a pause or a stop.
    More,
}

/// The part of a virtio device that differs from one kind to the next.
///
/// A device is only lent its queues, and finishes or puts back each chain before it returns. So
/// nothing is ever in flight between two turns, and the device can be stopped there.
pub trait Device: Any + Send {
    /// Describes the device.
    fn identity(&self) -> Identity;

    /// Comes before the first turn, and again after a pause, with the features the driver accepted.
    fn start(&mut self, _features: u64) {}

    /// Takes one turn at the queues.
    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<Progress, Fault>;

    /// Whether the guest is owed an interrupt for chains that another process has completed.
    fn take_interrupt(&mut self) -> bool {
        false
    }

    /// Forgets what the last driver did. The device has been stopped.
    fn reset(&mut self) {}

    /// Brings the event loop up to date with the host descriptors that the device waits for.
    ///
    /// They must be edge-triggered, because a stopped device does not drain them.
    fn watch(&mut self, _ops: &mut EventOps) -> Result<(), Fault> {
        Ok(())
    }

    /// Notes that a watched descriptor is ready. A turn follows unless the device is stopped.
    fn host_ready(&mut self, _events: Events) {}

    /// What a snapshot must hold of the stopped device, apart from its queues.
    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    /// Takes over from a started device that saved `state`. Returns `None` if that makes no sense.
    fn restore(&mut self, state: &[u8]) -> Option<()> {
        state.is_empty().then_some(())
    }

    /// Saves what must outlive the VM. No turn follows.
    fn close(&mut self) -> Result<(), Fault> {
        Ok(())
    }
}

/// Why a device cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The guest broke the rules of a virtqueue.
    #[error("malformed queue: {0}")]
    Malformed(&'static str),
    /// The host failed the device.
    #[error("cannot {action}: {cause}")]
    Host {
        /// What the device was doing.
        action: &'static str,
        /// What the host answered.
        cause: io::Error,
    },
}

impl Fault {
    pub(crate) fn host<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |cause| Self::Host { action, cause: cause.into() }
    }

    pub(crate) fn event_loop(error: event_manager::Error) -> Self {
        Self::Host { action: "wait for events", cause: io::Error::other(error) }
    }
}

/// A [`Fault`], and the device that had it.
#[derive(Debug, thiserror::Error)]
#[error("{device} device: {fault}")]
pub struct DeviceFault {
    /// The device's [`Identity::name`].
    pub device: &'static str,
    /// What went wrong.
    pub fault: Fault,
}
