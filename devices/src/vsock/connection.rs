//! One connection: its handshake, its credit, and how each direction ends.

use std::mem;
use std::net::Shutdown;

use super::packet::{GUEST_CID, HOST_CID, Header, TYPE_STREAM, op, shutdown};
use super::stream::Stream;
use crate::Buffers;

/// The most that is held for a host that reads slowly.
pub(super) const BUFFER_SIZE: u32 = 256 << 10;
/// Linux neither sends nor expects a larger payload.
const MAX_PAYLOAD: u32 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ports {
    pub(super) host: u32,
    pub(super) guest: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// The host wants to connect, and the guest is owed the request.
    Dialling,
    /// The guest has the request.
    Ringing,
    /// The guest connected, and is owed the response.
    Answering,
    Open,
    /// The guest is owed a reset.
    Resetting,
    /// The guest has forgotten the connection. What it sent before still goes to the host.
    Draining,
}

/// All byte counts wrap at 32 bits, as on the wire.
#[derive(Debug)]
pub(super) struct Connection {
    pub(super) ports: Ports,
    pub(super) stream: Stream,
    phase: Phase,
    /// Bytes sent to the guest, and its last word on how many it has room for and has consumed.
    sent: u32,
    guest_buf_alloc: u32,
    guest_fwd_cnt: u32,
    /// Bytes received from the guest, and how many it has been told have reached the host.
    received: u32,
    announced_fwd_cnt: u32,
    credit_requested: bool,
    /// The shutdown flags that the guest has sent, and that it has been sent.
    guest_shutdown: u32,
    announced_shutdown: u32,
    host_ended: bool,
    end_passed_to_host: bool,
}

impl Connection {
    /// A connection that the host makes.
    pub(super) fn dial(ports: Ports, stream: Stream) -> Self {
        Self::new(ports, stream, Phase::Dialling)
    }

    /// A connection that the guest asked for with `request`.
    pub(super) fn answer(request: &Header, stream: Stream) -> Self {
        let ports = Ports { host: request.dst_port, guest: request.src_port };
        let mut connection = Self::new(ports, stream, Phase::Answering);
        connection.note_credit(request);
        connection
    }

    fn new(ports: Ports, stream: Stream, phase: Phase) -> Self {
        Self {
            ports,
            stream,
            phase,
            sent: 0,
            guest_buf_alloc: 0,
            guest_fwd_cnt: 0,
            received: 0,
            announced_fwd_cnt: 0,
            credit_requested: false,
            guest_shutdown: 0,
            announced_shutdown: 0,
            host_ended: false,
            end_passed_to_host: false,
        }
    }

    pub(super) fn is_known_to_guest(&self) -> bool {
        !matches!(self.phase, Phase::Dialling | Phase::Draining)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.phase == Phase::Draining && self.stream.backlog() == 0
    }

    /// The guest's driver has started afresh.
    pub(super) fn forget_guest(&mut self) {
        if self.is_known_to_guest() {
            self.phase = Phase::Draining;
        }
    }

    /// Takes a packet from the guest. `payload` is the rest of its chain.
    pub(super) fn receive(&mut self, header: &Header, mut payload: Buffers) {
        self.note_credit(header);
        match (self.phase, header.op) {
            (_, op::RST) => self.phase = Phase::Draining,
            (Phase::Ringing, op::RESPONSE) => self.phase = Phase::Open,
            (Phase::Open, op::RW) if self.may_receive(header.len, &payload) => {
                self.received = self.received.wrapping_add(header.len);
                self.stream.send(payload.take(header.len.into()));
            }
            (Phase::Open, op::SHUTDOWN) => {
                self.guest_shutdown |= header.flags;
                if header.flags & shutdown::RECEIVE != 0 {
                    self.stream.shut_down(Shutdown::Read);
                }
            }
            (Phase::Open, op::CREDIT_REQUEST) => self.credit_requested = true,
            (Phase::Open, op::CREDIT_UPDATE) => {}
            _ => self.phase = Phase::Resetting,
        }
    }

    /// Moves the backlog on to the host, and after it the guest's end of file.
    pub(super) fn flush(&mut self) {
        self.stream.flush();
        if self.guest_shutdown & shutdown::SEND != 0
            && self.stream.backlog() == 0
            && !mem::replace(&mut self.end_passed_to_host, true)
        {
            self.stream.shut_down(Shutdown::Write);
        }
    }

    /// Returns the next packet for the guest, if there is one, with its payload put in `room`.
    pub(super) fn next_packet(&mut self, room: &mut Buffers) -> Option<Header> {
        let (op, next) = match self.phase {
            Phase::Dialling => (op::REQUEST, Phase::Ringing),
            Phase::Answering => (op::RESPONSE, Phase::Open),
            Phase::Resetting => (op::RST, Phase::Draining),
            Phase::Open => return self.next_data(room).or_else(|| self.next_notice()),
            Phase::Ringing | Phase::Draining => return None,
        };
        self.phase = next;
        Some(self.header(op))
    }

    fn next_data(&mut self, room: &mut Buffers) -> Option<Header> {
        let limit = self.credit().min(MAX_PAYLOAD);
        if self.is_done_sending() || limit == 0 {
            return None;
        }
        let len = self.stream.receive(room, limit as usize)?;
        let len = u32::try_from(len).unwrap_or(limit);
        self.host_ended = len == 0;
        self.sent = self.sent.wrapping_add(len);
        (len > 0).then(|| Header { len, ..self.header(op::RW) })
    }

    fn next_notice(&mut self) -> Option<Header> {
        // The host's end of file closes one direction only: the guest's reply may still be coming.
        let flags = if self.host_ended { shutdown::SEND } else { 0 }
            | if self.stream.is_deaf() { shutdown::RECEIVE } else { 0 };
        if mem::replace(&mut self.announced_shutdown, flags) != flags {
            Some(Header { flags, ..self.header(op::SHUTDOWN) })
        } else if self.is_done_sending() && self.is_done_receiving() {
            self.phase = Phase::Draining;
            Some(self.header(op::RST))
        } else if self.credit_requested || self.fwd_cnt() != self.announced_fwd_cnt {
            // Unasked, or a one-way transfer would stall.
            Some(self.header(op::CREDIT_UPDATE))
        } else {
            None
        }
    }

    /// Every packet carries our credit.
    fn header(&mut self, op: u16) -> Header {
        self.credit_requested = false;
        self.announced_fwd_cnt = self.fwd_cnt();
        Header {
            src_cid: HOST_CID,
            dst_cid: GUEST_CID,
            src_port: self.ports.host,
            dst_port: self.ports.guest,
            kind: TYPE_STREAM,
            op,
            buf_alloc: BUFFER_SIZE,
            fwd_cnt: self.announced_fwd_cnt,
            ..Header::default()
        }
    }

    fn note_credit(&mut self, header: &Header) {
        self.guest_buf_alloc = header.buf_alloc;
        self.guest_fwd_cnt = header.fwd_cnt;
    }

    /// Zero also if the guest has shrunk its buffer, or claims bytes that it was never sent.
    fn credit(&self) -> u32 {
        self.guest_buf_alloc.saturating_sub(self.sent.wrapping_sub(self.guest_fwd_cnt))
    }

    fn fwd_cnt(&self) -> u32 {
        self.received.wrapping_sub(u32::try_from(self.stream.backlog()).unwrap_or(BUFFER_SIZE))
    }

    fn may_receive(&self, len: u32, payload: &Buffers) -> bool {
        self.guest_shutdown & shutdown::SEND == 0
            && u64::from(len) <= payload.len()
            && self.stream.backlog().saturating_add(len.into()) <= BUFFER_SIZE.into()
    }

    fn is_done_sending(&self) -> bool {
        self.host_ended || self.guest_shutdown & shutdown::RECEIVE != 0
    }

    fn is_done_receiving(&self) -> bool {
        self.stream.is_deaf() || self.guest_shutdown & shutdown::SEND != 0
    }
}
