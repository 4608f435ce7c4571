//! Sorts the guest's datagrams into flows.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::{mpsc, oneshot};

use super::Ends;
use super::link::Link;
use super::packets::{self, QUOTED_BYTES, Unreachable};

/// What may wait for one flow's host socket. More is dropped, as a full queue on a router would.
const MAX_QUEUED_BYTES: usize = 128 << 10;

/// About what a queued datagram costs beside its payload.
const DATAGRAM_OVERHEAD: usize = 64;

pub struct Udp {
    link: Rc<Link>,
    flows: RefCell<HashMap<Ends, Slot>>,
    max_flows: usize,
}

struct Slot {
    queue: mpsc::UnboundedSender<Vec<u8>>,
    queued_bytes: Rc<Cell<usize>>,
    last_used: Instant,
    _evict: oneshot::Sender<()>,
}

impl Udp {
    pub fn new(link: Rc<Link>, max_flows: usize) -> Self {
        Self { link, flows: RefCell::default(), max_flows }
    }

    /// Queues a datagram. If it begins a flow, returns that for a task to serve.
    pub fn take(&self, ends: Ends, packet: &[u8], payload: &[u8]) -> Option<Datagrams> {
        let mut flows = self.flows.borrow_mut();
        let mut begun = None;
        if flows.get(&ends).is_none_or(|slot| slot.queue.is_closed()) {
            flows.retain(|_, slot| !slot.queue.is_closed());
            // UDP has no close, so a full table is usual, and its stalest flow makes room.
            if flows.len() >= self.max_flows {
                let (&stalest, _) = flows.iter().min_by_key(|(_, slot)| slot.last_used)?;
                flows.remove(&stalest);
            }
            let (queue, queued) = mpsc::unbounded_channel();
            let queued_bytes = Rc::default();
            let first_packet = packet[..packet.len().min(QUOTED_BYTES)].to_vec();
            let link = Rc::clone(&self.link);
            let inbox = Inbox { queued, queued_bytes: Rc::clone(&queued_bytes) };
            let (_evict, evicted) = oneshot::channel();
            begun = Some(Datagrams { inbox, outbox: Outbox { ends, link, first_packet }, evicted });
            flows.insert(ends, Slot { queue, queued_bytes, last_used: Instant::now(), _evict });
        }

        let slot = flows.get_mut(&ends)?;
        slot.last_used = Instant::now();
        let queued_bytes = slot.queued_bytes.get() + payload.len() + DATAGRAM_OVERHEAD;
        if queued_bytes <= MAX_QUEUED_BYTES && slot.queue.send(payload.to_vec()).is_ok() {
            slot.queued_bytes.set(queued_bytes);
        }
        begun
    }
}

/// The guest's side of one flow. Dropping it ends the flow, and a later datagram begins another.
pub struct Datagrams {
    pub inbox: Inbox,
    pub outbox: Outbox,
    /// Completes when the flow must make room for another, whatever it is waiting for.
    pub evicted: oneshot::Receiver<()>,
}

pub struct Inbox {
    queued: mpsc::UnboundedReceiver<Vec<u8>>,
    queued_bytes: Rc<Cell<usize>>,
}

impl Inbox {
    /// Waits for the guest's next datagram. It is safe to cancel.
    pub async fn receive(&mut self) -> Vec<u8> {
        let Some(datagram) = self.queued.recv().await else { return std::future::pending().await };
        self.queued_bytes.set(self.queued_bytes.get() - datagram.len() - DATAGRAM_OVERHEAD);
        datagram
    }
}

pub struct Outbox {
    pub ends: Ends,
    link: Rc<Link>,
    first_packet: Vec<u8>,
}

impl Outbox {
    pub fn send(&self, payload: &[u8]) {
        packets::send_datagram(&self.link, self.ends, payload);
    }

    pub fn refuse(&self, why: Unreachable) {
        packets::send_unreachable(&self.link, &self.first_packet, why);
    }
}
