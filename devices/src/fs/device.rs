use std::os::fd::AsRawFd;
use std::{io, mem};

use event_manager::{EventOps, EventSet, Events};
use virtio_bindings::virtio_ids::VIRTIO_ID_FS;

use super::daemon::{Daemon, QUEUES};
use crate::{Device, Fault, Identity, Memory, Progress, Queue, queue};

/// The most bytes in the name by which the guest mounts a folder.
pub const MAX_TAG_LEN: usize = 36;

const REQUEST_QUEUES: u32 = 1;
const SERVE: &str = "use the folder's virtiofsd";

/// Joins a guest's driver to a [`Daemon`].
pub struct SharedFolder {
    tag: String,
    daemon: Daemon,
    phase: Phase,
    features: u64,
    /// How many chains each queue had been offered when the daemon was last kicked for it.
    announced: [u16; QUEUES],
    wants_interrupt: bool,
    has_hung_up: bool,
    is_watched: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    AwaitingDriver,
    Serving,
    /// The driver has reset the device. Taking the rings back would mean waiting for the daemon at
    /// the guest's command, so the daemon is dismissed instead.
    Retired,
}

impl SharedFolder {
    /// `tag` has at most [`MAX_TAG_LEN`] bytes.
    pub fn new(tag: String, daemon: Daemon) -> Self {
        Self {
            tag,
            daemon,
            phase: Phase::AwaitingDriver,
            features: 0,
            announced: [0; QUEUES],
            wants_interrupt: false,
            has_hung_up: false,
            is_watched: false,
        }
    }
}

impl Device for SharedFolder {
    fn identity(&self) -> Identity {
        let mut config = self.tag.clone().into_bytes();
        config.resize(MAX_TAG_LEN, 0);
        config.extend(REQUEST_QUEUES.to_le_bytes());
        Identity {
            name: "shared folder",
            id: VIRTIO_ID_FS,
            features: 0,
            queues: QUEUES,
            queue_size: queue::MAX_SIZE,
            config,
        }
    }

    fn start(&mut self, features: u64) {
        self.features = features;
    }

    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<Progress, Fault> {
        match self.phase {
            Phase::AwaitingDriver => {
                let states = queues.iter().map(Queue::state);
                self.daemon.hand_over(memory, self.features, states).map_err(Fault::host(SERVE))?;
                self.phase = Phase::Serving;
            }
            Phase::Serving => {}
            Phase::Retired => return Ok(Progress::Idle),
        }
        for ((queue, kick), announced) in
            queues.iter().zip(&self.daemon.kicks).zip(&mut self.announced)
        {
            let offered = if queue.state().ready { queue.offered(memory)? } else { 0 };
            if mem::replace(announced, offered) != offered {
                kick.write(1).map_err(Fault::host(SERVE))?;
            }
        }
        Ok(Progress::Idle)
    }

    fn take_interrupt(&mut self) -> bool {
        mem::take(&mut self.wants_interrupt)
    }

    fn reset(&mut self) {
        self.phase = Phase::Retired;
    }

    fn watch(&mut self, ops: &mut EventOps) -> Result<(), Fault> {
        if !mem::replace(&mut self.is_watched, true) {
            let call = Events::new(&self.daemon.call, EventSet::IN | EventSet::EDGE_TRIGGERED);
            let end =
                Events::new(&self.daemon.socket, EventSet::READ_HANG_UP | EventSet::EDGE_TRIGGERED);
            ops.add(call).and_then(|()| ops.add(end)).map_err(Fault::event_loop)?;
        }
        match (self.phase, self.has_hung_up) {
            (Phase::Retired, false) => self.daemon.hang_up(),
            // Otherwise the guest would wait for its answers for ever, and nobody would know why.
            (Phase::Serving, true) => {
                return Err(Fault::host(SERVE)(io::Error::other("it has ended")));
            }
            _ => {}
        }
        Ok(())
    }

    fn host_ready(&mut self, events: Events) {
        if events.fd() == self.daemon.call.as_raw_fd() {
            self.wants_interrupt = true;
        } else {
            self.has_hung_up = true;
        }
    }

    fn close(&mut self) -> Result<(), Fault> {
        self.daemon.hang_up();
        Ok(())
    }
}
