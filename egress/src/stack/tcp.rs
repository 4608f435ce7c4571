//! The guest's TCP connections. smoltcp runs each; this finds the one that a segment is for.
//!
//! smoltcp searches its sockets one by one, so here each connection has a set of its own.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use etherparse::{TcpHeader, TcpSlice};
use smoltcp::iface::{self, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::wire::{HardwareAddress, IpCidr};
use tokio::sync::Notify;

use super::link::Link;
use super::wire::Wire;
use super::{Ends, Knock};
use crate::{Denial, GATEWAY};

/// The first connections get buffers that fill the link, and any others small ones. In all, a
/// guest's connections hold at most 96 MiB.
const LARGE_CONNECTIONS: usize = 32;
const LARGE_BUFFER: usize = 512 << 10;
const SMALL_BUFFER: usize = 32 << 10;
/// About 4 KiB.
const SMALL_SEGMENT_HIGH_BYTE: u8 = 0x10;

/// How many large sockets are kept for reuse, which spares short connections the page faults.
const SPARE_SOCKETS: usize = 4;

/// The link loses nothing, so timers are rare and need not be exact.
const TICK: Duration = Duration::from_millis(200);

/// A guest forgets a closed socket without a word. A probe then draws the reset that frees ours.
const KEEP_ALIVE: smoltcp::time::Duration = smoltcp::time::Duration::from_secs(30);

/// Scaling rounds a window down by less than this.
const WINDOW_ROUNDING: i64 = 64;

/// Further behind than any retransmission.
const MAX_LAG: i32 = 1 << 24;

const FLAGS_OFFSET: usize = 13;
const FIN: u8 = 1;

/// How a connection ended from the guest's side, if not in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loss {
    /// The guest reset it after its FIN, so all that it sent still counts.
    Forgotten,
    /// It was reset or evicted in mid-stream.
    Aborted,
}

pub struct Connection {
    ends: Ends,
    /// `None` until the flow's task accepts the connection.
    socket: Option<(SocketSet<'static>, SocketHandle)>,
    /// The sequence number of the first byte that the flow has not taken.
    pub buffer_start: u32,
    pub loss: Option<Loss>,
    pub waker: Option<Waker>,
    last_active: Instant,
    /// Whether it is in the queue of those with something to send.
    waiting: bool,
}

pub type Shared = Rc<RefCell<Connection>>;

impl Connection {
    pub fn socket(&mut self) -> Option<&mut Socket<'static>> {
        self.socket.as_mut().map(|(set, handle)| set.get_mut(*handle))
    }

    pub fn state(&mut self) -> Option<State> {
        self.socket().map(|socket| socket.state())
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

pub struct Tcp {
    pub link: Rc<Link>,
    interface: RefCell<Interface>,
    connections: RefCell<HashMap<Ends, Shared>>,
    max_connections: usize,
    /// Those that may have something to send, in the order in which they get to.
    waiting: RefCell<VecDeque<Shared>>,
    large_in_use: Cell<usize>,
    spares: RefCell<Vec<Socket<'static>>>,
    opened: Notify,
    began: Instant,
}

impl Tcp {
    pub fn new(link: Rc<Link>, max_connections: usize) -> Self {
        let mut config = iface::Config::new(HardwareAddress::Ip);
        // Only the guest sees these sequence numbers. They need to differ, not to be secret.
        config.random_seed = std::process::id().into();
        let mut interface =
            Interface::new(config, &mut Wire::new(&link, None), smoltcp::time::Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new(GATEWAY.into(), 0)]));
        interface.set_any_ip(true);
        Self {
            link,
            interface: RefCell::new(interface),
            connections: RefCell::default(),
            max_connections,
            waiting: RefCell::default(),
            large_in_use: Cell::new(0),
            spares: RefCell::default(),
            opened: Notify::new(),
            began: Instant::now(),
        }
    }

    /// Takes a segment. If it asks for a connection, returns the request for a task to answer.
    pub fn take(
        self: &Rc<Self>,
        ends: Ends,
        packet: &[u8],
        segment: &TcpSlice<'_>,
    ) -> Result<Option<Knock>, Denial> {
        let known = self.connections.borrow().get(&ends).cloned();
        let opens = segment.syn() && !segment.ack() && !segment.rst() && !segment.fin();
        if let Some(shared) = known {
            let state = shared.borrow_mut().state();
            match state {
                // The guest repeats its SYN while the host's own connection is being made.
                None => return Ok(None),
                // The guest has forgotten the old connection, and uses its port again.
                Some(state) if opens && state != State::SynReceived => self.evict(&shared),
                // It has been reset, and would take a new SYN for its own.
                Some(_) if shared.borrow().loss.is_some() => return Ok(None),
                Some(_) => {
                    self.deliver(&shared, packet, segment);
                    return Ok(None);
                }
            }
        }
        if !opens || ends.guest.port() == 0 || ends.remote.port() == 0 {
            self.reset(packet);
            return Ok(None);
        }
        self.make_room().inspect_err(|_| self.reset(packet))?;

        let connection = Connection {
            ends,
            socket: None,
            buffer_start: segment.sequence_number().wrapping_add(1),
            loss: None,
            waker: None,
            last_active: Instant::now(),
            waiting: false,
        };
        let shared = Rc::new(RefCell::new(connection));
        self.connections.borrow_mut().insert(ends, Rc::clone(&shared));
        self.opened.notify_one();
        Ok(Some(Knock::new(Rc::clone(self), shared, ends, packet.to_vec())))
    }

    /// A server that never closes leaves half-closed connections behind. The stalest one goes.
    fn make_room(&self) -> Result<(), Denial> {
        let connections = self.connections.borrow();
        if connections.len() < self.max_connections {
            return Ok(());
        }
        let is_left_behind = |shared: &&Shared| {
            let mut connection = shared.borrow_mut();
            connection
                .socket()
                .is_some_and(|socket| socket.state() == State::CloseWait && !socket.can_recv())
        };
        let stalest = connections
            .values()
            .filter(is_left_behind)
            .min_by_key(|shared| shared.borrow().last_active)
            .cloned();
        drop(connections);
        let limit = self.max_connections;
        let full = || {
            Denial::new(
                "flow_limit",
                format!("this sandbox has {limit} connections open; close some"),
            )
        };
        stalest.map(|shared| self.evict(&shared)).ok_or_else(full)
    }

    fn evict(&self, shared: &Shared) {
        let mut connection = shared.borrow_mut();
        connection.loss = Some(Loss::Aborted);
        connection.wake();
        drop(connection);
        self.release(shared);
    }

    fn deliver(&self, shared: &Shared, packet: &[u8], segment: &TcpSlice<'_>) {
        let mut connection = shared.borrow_mut();
        let buffer_start = connection.buffer_start;
        let Some((set, handle)) = &mut connection.socket else { return };
        let socket: &Socket<'_> = set.get(*handle);
        let before = socket.state();

        // smoltcp takes the window of its own SYN for a scaled one, and would accept data past its
        // buffer. Nor does it expect a segment from half the sequence space away.
        let start = segment.sequence_number().wrapping_sub(buffer_start).cast_signed();
        let room_left =
            signed(socket.recv_capacity()) - i64::from(start) - signed(segment.payload().len());
        // A FIN takes a number, and no room.
        if room_left < -i64::from(segment.payload().is_empty()) || start < -MAX_LAG {
            return;
        }
        // It also trims data to its window but would keep the FIN behind it, and so end the stream
        // early. Without the flag, the guest sends both again.
        let mut copy;
        let mut packet = packet;
        if segment.fin() && !segment.payload().is_empty() && room_left < WINDOW_ROUNDING {
            copy = packet.to_vec();
            copy[packet.len() - segment.slice().len() + FLAGS_OFFSET] &= !FIN;
            packet = &copy;
        }
        self.ingest(packet, set);

        let after = set.get::<Socket<'_>>(*handle).state();
        if segment.rst() && after != before {
            let had_finished = matches!(
                before,
                State::CloseWait | State::LastAck | State::Closing | State::TimeWait
            );
            connection.loss = Some(if had_finished { Loss::Forgotten } else { Loss::Aborted });
        }
        connection.last_active = Instant::now();
        connection.wake();
        self.enqueue(shared, &mut connection);
    }

    /// Answers the SYN in `packet`.
    pub fn accept(&self, shared: &Shared, packet: &[u8]) {
        let mut socket = self.new_socket();
        let small = socket.send_capacity() == SMALL_BUFFER;
        let packet = &if small { with_small_segments(packet) } else { packet.to_vec() };
        let mut connection = shared.borrow_mut();
        // It fails only for port 0 or an open socket. The guest then gets a reset.
        let _ = socket.listen(connection.ends.remote);
        socket.set_ack_delay(None);
        socket.set_nagle_enabled(false);
        socket.set_keep_alive(Some(KEEP_ALIVE));
        let mut set = SocketSet::new(Vec::with_capacity(1));
        let handle = set.add(socket);
        self.ingest(packet, &mut set);
        if set.get::<Socket<'_>>(handle).state() != State::SynReceived {
            connection.loss = Some(Loss::Aborted);
        }
        connection.socket = Some((set, handle));
        drop(connection);
        self.send(shared);
    }

    /// Answers `packet` as a host with no such port or connection does.
    pub fn reset(&self, packet: &[u8]) {
        self.ingest(packet, &mut SocketSet::new(Vec::new()));
    }

    /// Forgets a connection, and resets it unless it has closed in order.
    pub fn release(&self, shared: &Shared) {
        let mut connection = shared.borrow_mut();
        let mut connections = self.connections.borrow_mut();
        if connections.get(&connection.ends).is_some_and(|known| Rc::ptr_eq(known, shared)) {
            connections.remove(&connection.ends);
        }
        let Some((mut set, handle)) = connection.socket.take() else { return };
        let socket: &mut Socket<'_> = set.get_mut(handle);
        if socket.is_open() {
            socket.abort();
        }
        // A reset or a last acknowledgement cannot wait for its turn.
        self.interface.borrow_mut().poll_egress(
            self.now(),
            &mut Wire::urgent(&self.link),
            &mut set,
        );

        let smoltcp::socket::Socket::Tcp(socket) = set.remove(handle);
        if socket.recv_capacity() == LARGE_BUFFER {
            self.large_in_use.set(self.large_in_use.get() - 1);
            let mut spares = self.spares.borrow_mut();
            if spares.len() < SPARE_SOCKETS {
                spares.push(socket);
            }
        }
    }

    fn new_socket(&self) -> Socket<'static> {
        let new =
            |len| Socket::new(SocketBuffer::new(vec![0; len]), SocketBuffer::new(vec![0; len]));
        if self.large_in_use.get() == LARGE_CONNECTIONS {
            return new(SMALL_BUFFER);
        }
        self.large_in_use.set(self.large_in_use.get() + 1);
        self.spares.borrow_mut().pop().unwrap_or_else(|| new(LARGE_BUFFER))
    }

    /// Whether the next connection gets small buffers, as its host socket then should.
    pub fn is_crowded(&self) -> bool {
        self.connections.borrow().len() > LARGE_CONNECTIONS
    }

    /// Sends what a connection has to send, now or when the link has room.
    pub fn send(&self, shared: &Shared) {
        let mut connection = shared.borrow_mut();
        let Some((set, _)) = &mut connection.socket else { return };
        let (mut interface, now) = (self.interface.borrow_mut(), self.now());
        while interface.poll_egress(now, &mut Wire::new(&self.link, None), set) != PollResult::None
        {
        }
        if self.link.is_busy() {
            self.enqueue(shared, &mut connection);
        }
    }

    fn enqueue(&self, shared: &Shared, connection: &mut Connection) {
        if !std::mem::replace(&mut connection.waiting, true) {
            self.waiting.borrow_mut().push_back(Rc::clone(shared));
        }
    }

    pub fn send_waiting(&self) {
        while !self.link.is_busy() {
            let Some(shared) = self.waiting.borrow_mut().pop_front() else { return };
            shared.borrow_mut().waiting = false;
            self.send(&shared);
        }
    }

    /// Runs retransmissions and probes, for as long as there are connections. It never returns.
    pub async fn keep_time(&self) {
        loop {
            if self.connections.borrow().is_empty() {
                self.opened.notified().await;
            }
            tokio::time::sleep(TICK).await;
            // A guest that reads nothing must not grow the queue with connections that are gone.
            self.waiting.borrow_mut().retain(|shared| shared.borrow().socket.is_some());
            for shared in self.connections.borrow().values() {
                let mut connection = shared.borrow_mut();
                // At the end of TIME-WAIT smoltcp would discard what a slow server has not taken.
                if connection.state().is_some_and(|state| state != State::TimeWait) {
                    self.enqueue(shared, &mut connection);
                }
            }
            self.send_waiting();
        }
    }

    fn ingest(&self, packet: &[u8], set: &mut SocketSet<'static>) {
        self.interface.borrow_mut().poll_ingress_single(
            self.now(),
            &mut Wire::new(&self.link, Some(packet)),
            set,
        );
    }

    fn now(&self) -> smoltcp::time::Instant {
        smoltcp::time::Instant::ZERO + self.began.elapsed().into()
    }
}

/// Lowers the segment size that a SYN asks for, which Linux puts first among its options. With
/// room for less than two segments, each would wait 40 ms for the guest's delayed acknowledgement.
fn with_small_segments(syn: &[u8]) -> Vec<u8> {
    let mut syn = syn.to_vec();
    let ip_header_len = syn.first().map_or(0, |byte| usize::from(byte & 0xf) * 4);
    if let Some([2, 4, high, _, ..]) = syn.get_mut(ip_header_len + TcpHeader::MIN_LEN..) {
        *high = (*high).min(SMALL_SEGMENT_HIGH_BYTE);
    }
    syn
}

fn signed(len: usize) -> i64 {
    len.try_into().unwrap_or(i64::MAX)
}
