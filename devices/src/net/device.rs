use std::io::ErrorKind;
use std::os::fd::OwnedFd;

use event_manager::{EventOps, EventSet, Events};
use rustix::net::{Shutdown, shutdown};
use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_MAC, VIRTIO_NET_F_MTU,
};

use crate::{Device, Fault, Identity, Memory, Progress, Queue};

/// Locally administered. Every guest has its own link, so all can have the same address.
const MAC: [u8; 6] = [0x02, 0xca, 0x9e, 0xd0, 0x00, 0x02];

const HEADER_LEN: u64 = 12;
const ETHERNET_HEADER_LEN: u64 = 14;
const NUM_BUFFERS_OFFSET: u64 = 10;
const FRAMES_PER_TURN: usize = 64;

/// Linux fills the receive queue with buffers for a whole frame each: 4 MiB at the largest MTU.
const QUEUE_SIZE: u16 = 64;

/// Carries a VM's frames. Neither direction drops one for lack of room: each waits for the other.
#[derive(Debug)]
pub struct Net {
    socket: OwnedFd,
    mtu: u16,
    readable: bool,
    writable: bool,
    watched: Option<EventSet>,
}

impl Net {
    /// `socket` is a connected `SOCK_SEQPACKET` socket.
    pub fn new(socket: OwnedFd, mtu: u16) -> Self {
        Self { socket, mtu, readable: true, writable: true, watched: None }
    }

    fn take_frames(&mut self, memory: &Memory, from_guest: &mut Queue) -> Result<Progress, Fault> {
        let shortest = HEADER_LEN.saturating_add(ETHERNET_HEADER_LEN);
        let lengths = shortest..=shortest.saturating_add(self.mtu.into());
        for _ in 0..FRAMES_PER_TURN {
            if !self.writable {
                return Ok(Progress::Idle);
            }
            let Some(chain) = from_guest.pop(memory)? else { return Ok(Progress::Idle) };
            // As on a wire, a runt or a giant is lost, and so is all once the other end is gone.
            if lengths.contains(&chain.readable.len())
                && chain
                    .readable
                    .send_to(&self.socket)
                    .is_err_and(|e| e.kind() == ErrorKind::WouldBlock)
            {
                self.writable = false;
                from_guest.put_back(chain.head);
            } else {
                from_guest.complete(memory, chain.head, 0)?;
            }
        }
        Ok(Progress::More)
    }

    fn give_frames(&mut self, memory: &Memory, to_guest: &mut Queue) -> Result<Progress, Fault> {
        for _ in 0..FRAMES_PER_TURN {
            if !self.readable {
                return Ok(Progress::Idle);
            }
            let Some(mut chain) = to_guest.pop(memory)? else { return Ok(Progress::Idle) };
            if chain.writable.len() <= HEADER_LEN {
                return Err(Fault::Malformed("a network buffer has no room for a frame"));
            }
            // A frame too long for the buffer is cut, and the guest's own stack then drops it.
            if let Ok(len @ 1..) = chain.writable.receive_from(&self.socket) {
                chain.writable.skip(NUM_BUFFERS_OFFSET);
                chain.writable.write(&1u16.to_le_bytes());
                to_guest.complete(memory, chain.head, len)?;
            } else {
                self.readable = false;
                to_guest.put_back(chain.head);
            }
        }
        Ok(Progress::More)
    }
}

impl Device for Net {
    fn identity(&self) -> Identity {
        // The link's status and its number of queue pairs lie between the two, unused.
        let config = [&MAC[..], &[0; 4], &self.mtu.to_le_bytes()].concat();
        let features = 1 << VIRTIO_NET_F_CSUM
            | 1 << VIRTIO_NET_F_GUEST_CSUM
            | 1 << VIRTIO_NET_F_MAC
            | 1 << VIRTIO_NET_F_MTU;
        Identity {
            name: "net",
            id: VIRTIO_ID_NET,
            features,
            queues: 2,
            queue_size: QUEUE_SIZE,
            config,
        }
    }

    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<Progress, Fault> {
        let [to_guest, from_guest] = queues else { return Ok(Progress::Idle) };
        let taking = self.take_frames(memory, from_guest)?;
        let giving = self.give_frames(memory, to_guest)?;
        Ok(if taking == Progress::More { taking } else { giving })
    }

    fn watch(&mut self, ops: &mut EventOps) -> Result<(), Fault> {
        let mut wanted = EventSet::IN | EventSet::EDGE_TRIGGERED;
        wanted.set(EventSet::OUT, !self.writable);
        let events = Events::new(&self.socket, wanted);
        match self.watched.replace(wanted) {
            Some(watched) if watched == wanted => Ok(()),
            Some(_) => ops.modify(events),
            None => ops.add(events),
        }
        .map_err(Fault::event_loop)
    }

    fn host_ready(&mut self, _events: Events) {
        self.readable = true;
        self.writable = true;
    }

    fn close(&mut self) -> Result<(), Fault> {
        // It only fails if the other end is gone already.
        let _ = shutdown(&self.socket, Shutdown::Both);
        Ok(())
    }
}
