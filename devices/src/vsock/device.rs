use std::collections::{BTreeMap, VecDeque};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

use event_manager::{EventOps, Events};
use virtio_bindings::virtio_ids::VIRTIO_ID_VSOCK;

use super::connection::{Connection, Ports};
use super::packet::{GUEST_CID, HEADER_LEN, HOST_CID, Header, TYPE_STREAM, op};
use super::reset::TransportReset;
use super::stream::Stream;
use crate::fields::Fields;
use crate::{Buffers, Device, Fault, Identity, Memory, Progress, Queue, queue};

const MAX_CONNECTIONS: usize = 1024;
pub(super) const MAX_REFUSALS: usize = 256;
const PACKETS_PER_TURN: usize = 256;
/// The host's own connections come from the ports with this bit set.
const DIALLING_PORTS: u32 = 1 << 30;

/// Carries a VM's stream sockets.
#[derive(Debug)]
pub struct Vsock {
    /// By host port. Each serves one connection.
    waiting: BTreeMap<u32, Stream>,
    dialled: mpsc::Receiver<(u32, Stream)>,
    dial_count: u16,
    /// In the order in which they next get to send.
    connections: VecDeque<Connection>,
    /// Resets for packets that belong to no connection.
    refusals: VecDeque<Header>,
    transport_reset: TransportReset,
}

/// Connects to ports in the guest, from any thread.
#[derive(Debug)]
pub struct Dialler(mpsc::Sender<(u32, Stream)>);

impl Dialler {
    /// Joins `stream` to the guest's `port` at the device's next turn, for which the caller kicks
    /// it. The stream is closed if the guest refuses, or the device is closed.
    pub fn dial(&self, port: u32, stream: UnixStream) {
        // The error holds the stream, and dropping it closes that.
        let _ = self.0.send((port, Stream::new(stream)));
    }
}

impl Vsock {
    /// The first guest connection to each host port in `accept` is joined to that port's stream.
    pub fn new(accept: BTreeMap<u32, UnixStream>) -> (Self, Dialler) {
        let waiting = accept.into_iter().map(|(port, end)| (port, Stream::new(end))).collect();
        let (sender, dialled) = mpsc::channel();
        let (connections, refusals, transport_reset) = Default::default();
        let device =
            Self { waiting, dialled, dial_count: 0, connections, refusals, transport_reset };
        (device, Dialler(sender))
    }

    fn take_dialled(&mut self) {
        while let Ok((guest, stream)) = self.dialled.try_recv() {
            if self.connections.len() < MAX_CONNECTIONS {
                let ports = Ports { host: self.unused_port(), guest };
                self.connections.push_back(Connection::dial(ports, stream));
            }
        }
    }

    /// There are far more ports than connections, so this ends.
    fn unused_port(&mut self) -> u32 {
        loop {
            self.dial_count = self.dial_count.wrapping_add(1);
            let port = DIALLING_PORTS | u32::from(self.dial_count);
            if self.connections.iter().all(|connection| connection.ports.host != port) {
                return port;
            }
        }
    }

    /// Goes on while the guest has no room for replies, or both sides could wait for each other.
    /// Only when the refusals have piled up must the guest read some first.
    fn take_packets(&mut self, memory: &Memory, from_guest: &mut Queue) -> Result<Progress, Fault> {
        for _ in 0..PACKETS_PER_TURN {
            if self.refusals.len() >= MAX_REFUSALS {
                break;
            }
            let Some(mut chain) = from_guest.pop(memory)? else { return Ok(Progress::Idle) };
            let header = Header::read(&mut chain.readable)
                .ok_or(Fault::Malformed("a vsock packet is shorter than its header"))?;
            self.route(&header, chain.readable);
            from_guest.complete(memory, chain.head, 0)?;
        }
        Ok(Progress::More)
    }

    fn route(&mut self, header: &Header, payload: Buffers) {
        if header.src_cid != GUEST_CID {
            return;
        }
        if header.dst_cid == HOST_CID && header.kind == TYPE_STREAM {
            let ports = Ports { host: header.dst_port, guest: header.src_port };
            let mut connections = self.connections.iter_mut();
            if let Some(known) = connections.find(|c| c.ports == ports && c.is_known_to_guest()) {
                return known.receive(header, payload);
            }
            if header.op == op::REQUEST
                && let Some(stream) = self.waiting.remove(&ports.host)
            {
                return self.connections.push_back(Connection::answer(header, stream));
            }
        }
        // Answering a reset with a reset would never end.
        if header.op != op::RST {
            self.refusals.push_back(header.refusal());
        }
    }

    fn give_packets(&mut self, memory: &Memory, to_guest: &mut Queue) -> Result<Progress, Fault> {
        for _ in 0..PACKETS_PER_TURN {
            let Some(mut chain) = to_guest.pop(memory)? else { return Ok(Progress::Idle) };
            let mut header_room = chain.writable.take(HEADER_LEN as u64);
            if chain.writable.is_empty() {
                return Err(Fault::Malformed("a vsock buffer has no room for a payload"));
            }
            let Some(header) = self.next_packet(&mut chain.writable) else {
                to_guest.put_back(chain.head);
                return Ok(Progress::Idle);
            };
            let written = header_room.len().saturating_add(header.len.into());
            header_room.write(&header.encode());
            to_guest.complete(memory, chain.head, written)?;
        }
        Ok(Progress::More)
    }

    /// Connections take turns, so that a busy one starves no other.
    fn next_packet(&mut self, room: &mut Buffers) -> Option<Header> {
        self.refusals.pop_front().or_else(|| {
            (0..self.connections.len()).find_map(|_| {
                self.connections.rotate_left(1);
                self.connections.back_mut()?.next_packet(room)
            })
        })
    }
}

impl Device for Vsock {
    fn identity(&self) -> Identity {
        let config = GUEST_CID.to_le_bytes().to_vec();
        Identity {
            name: "vsock",
            id: VIRTIO_ID_VSOCK,
            features: 0,
            queues: 3,
            queue_size: queue::MAX_SIZE,
            config,
        }
    }

    fn serve(&mut self, memory: &Memory, queues: &mut [Queue]) -> Result<Progress, Fault> {
        let [to_guest, from_guest, events] = queues else { return Ok(Progress::Idle) };
        self.take_dialled();
        let taking = self.take_packets(memory, from_guest)?;
        self.connections.iter_mut().for_each(Connection::flush);
        let giving = if self.transport_reset.is_over(memory, events)? {
            self.give_packets(memory, to_guest)?
        } else {
            Progress::Idle
        };
        let can_take_more = taking == Progress::More && self.refusals.len() < MAX_REFUSALS;
        Ok(if can_take_more { Progress::More } else { giving })
    }

    fn reset(&mut self) {
        self.refusals.clear();
        self.transport_reset = TransportReset::default();
        self.connections.iter_mut().for_each(Connection::forget_guest);
    }

    /// Connections are not saved, since their streams cannot be. The count is, so that a new one
    /// does not get the ports of one that the guest has not closed yet.
    fn save(&self) -> Vec<u8> {
        [self.dial_count.to_le_bytes().to_vec(), self.transport_reset.save()].concat()
    }

    fn restore(&mut self, state: &[u8]) -> Option<()> {
        let mut fields = Fields(state);
        self.dial_count = fields.u16()?;
        self.transport_reset = TransportReset::after_restore(fields.u16());
        fields.0.is_empty().then_some(())
    }

    fn watch(&mut self, ops: &mut EventOps) -> Result<(), Fault> {
        for _ in 0..self.connections.len() {
            let Some(mut connection) = self.connections.pop_front() else { break };
            if connection.is_finished() {
                connection.stream.close(ops)?;
            } else {
                connection.stream.watch(ops)?;
                self.connections.push_back(connection);
            }
        }
        Ok(())
    }

    fn host_ready(&mut self, events: Events) {
        let mut connections = self.connections.iter_mut();
        if let Some(connection) = connections.find(|c| c.stream.fd() == events.fd()) {
            connection.stream.note(events.event_set());
            // This touches no guest memory, so it goes on during a pause and after a reset.
            connection.flush();
        }
    }
}
