use std::collections::BTreeMap;
use std::io::{ErrorKind, Read, Write};
use std::iter;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use proptest::prelude::*;

use super::connection::BUFFER_SIZE;
use super::device::MAX_REFUSALS;
use super::packet::{GUEST_CID, HEADER_LEN, HOST_CID, Header, TYPE_STREAM, op, shutdown};
use super::{Dialler, Vsock};
use crate::testing::{Driver, Part, pattern, seeded};

const RX: u16 = 0;
const TX: u16 = 1;
const PORT: u32 = 1024;

struct Guest {
    driver: Driver,
    dialler: Dialler,
    /// What the guest's next packet says, unless a test says otherwise.
    usual: Header,
    has_buffer_out: bool,
}

fn pair() -> (UnixStream, UnixStream) {
    let (host, device) = UnixStream::pair().unwrap();
    host.set_nonblocking(true).unwrap();
    (host, device)
}

/// What is waiting for the host, and whether the stream has ended after it.
fn drain(mut host: &UnixStream) -> (Vec<u8>, bool) {
    let mut bytes = Vec::new();
    let result = host.read_to_end(&mut bytes).map_err(|error| error.kind());
    assert!(matches!(result, Ok(_) | Err(ErrorKind::WouldBlock)), "{result:?}");
    (bytes, result.is_ok())
}

impl Guest {
    fn new() -> (Self, UnixStream) {
        let (host, device) = pair();
        let (vsock, dialler) = Vsock::new(BTreeMap::from([(PORT, device)]));
        let usual = Header {
            src_cid: GUEST_CID,
            dst_cid: HOST_CID,
            src_port: 50,
            dst_port: PORT,
            kind: TYPE_STREAM,
            buf_alloc: 1 << 20,
            ..Header::default()
        };
        (Self { driver: Driver::started(vsock), dialler, usual, has_buffer_out: false }, host)
    }

    fn connected() -> (Self, UnixStream) {
        let (mut guest, host) = Self::new();
        guest.say(op::REQUEST, 0);
        assert_eq!(guest.ops(), [op::RESPONSE]);
        (guest, host)
    }

    /// Returns whether the device took the packet.
    fn send(&mut self, header: Header, payload: &[u8]) -> bool {
        let (first, second) = payload.split_at(payload.len() / 3);
        self.driver.offer(TX, &[Part::Out(&header.encode()), Part::Out(first), Part::Out(second)]);
        self.driver.take(TX).is_some()
    }

    fn say(&mut self, op: u16, flags: u32) {
        assert!(self.send(Header { op, flags, ..self.usual }, &[]));
    }

    fn write(&mut self, data: &[u8]) {
        let len = data.len().try_into().unwrap();
        assert!(self.send(Header { op: op::RW, len, ..self.usual }, data));
    }

    fn receive(&mut self) -> Option<(Header, Vec<u8>)> {
        if !std::mem::replace(&mut self.has_buffer_out, true) {
            self.driver.offer(RX, &[Part::In(40), Part::In(4100)]);
        }
        let (written, bytes) = self.driver.take(RX)?;
        self.has_buffer_out = false;
        let header = Header::decode(&bytes).unwrap();
        assert_eq!(written, HEADER_LEN + header.len as usize);
        Some((header, bytes[HEADER_LEN..written].to_vec()))
    }

    fn headers(&mut self) -> Vec<Header> {
        iter::from_fn(|| self.receive()).map(|(header, _)| header).collect()
    }

    fn ops(&mut self) -> Vec<u16> {
        self.headers().iter().map(|header| header.op).collect()
    }

    fn read(&mut self) -> Vec<u8> {
        iter::from_fn(|| self.receive()).flat_map(|(_, payload)| payload).collect()
    }

    fn dial(&mut self, port: u32) -> (UnixStream, Header) {
        let (host, device) = pair();
        self.dialler.dial(port, device);
        self.driver.transport.kick().write(1).unwrap();
        let (request, _) = self.receive().unwrap();
        assert_eq!((request.op, request.dst_port), (op::REQUEST, port));
        (host, Header { src_port: port, dst_port: request.src_port, ..self.usual })
    }

    /// Writes until the credit is gone, and returns what was written.
    fn fill_the_host(&mut self) -> Vec<u8> {
        let (data, mut sent, mut forwarded) = (pattern(1, 8 << 20), 0, 0);
        while sent - forwarded < BUFFER_SIZE as usize {
            let len = (BUFFER_SIZE as usize - (sent - forwarded)).min(50_000);
            self.write(&data[sent..][..len]);
            sent += len;
            forwarded = self.headers().last().map_or(forwarded, |header| header.fwd_cnt as usize);
        }
        data[..sent].to_vec()
    }
}

#[test]
fn only_the_first_connection_to_a_given_port_is_accepted() {
    let (mut guest, host) = Guest::connected();
    let request = Header { op: op::REQUEST, src_port: 51, ..guest.usual };
    for stray in [
        request,
        Header { dst_port: PORT + 1, ..request },
        Header { dst_cid: 4, ..request },
        Header { kind: 2, ..guest.usual },
        Header { op: op::RW, ..request },
    ] {
        guest.send(stray, &[]);
        assert_eq!(guest.headers(), [stray.refusal()]);
    }
    guest.write(b"still here");
    assert_eq!(drain(&host), (b"still here".to_vec(), false));
}

#[test]
fn a_forged_source_and_a_stray_reset_get_no_answer() {
    let (mut guest, _host) = Guest::new();
    guest.send(Header { op: op::REQUEST, src_cid: 4, ..guest.usual }, &[]);
    guest.say(op::RST, 0);
    assert_eq!(guest.headers(), []);
}

#[test]
fn the_guest_gets_no_more_than_its_credit() {
    let (mut guest, mut host) = Guest::connected();
    let data = pattern(1, 20_000);
    let grant = |guest: &mut Guest, buf_alloc, fwd_cnt| {
        guest.send(Header { op: op::CREDIT_UPDATE, buf_alloc, fwd_cnt, ..guest.usual }, &[]);
        guest.read()
    };
    grant(&mut guest, 0, 0);
    host.write_all(&data).unwrap();
    assert_eq!(grant(&mut guest, 5000, 0), data[..5000]);
    assert_eq!(grant(&mut guest, 100, 0), [], "a shrunken buffer");
    assert_eq!(grant(&mut guest, 5000, 9000), [], "more consumed than sent");
    assert_eq!(grant(&mut guest, 5000, 3000), data[5000..8000]);
}

#[test]
fn a_slow_host_withholds_credit_and_gives_it_unasked() {
    let (mut guest, host) = Guest::connected();
    let written = guest.fill_the_host();
    let (mut received, mut forwarded) = (Vec::new(), 0);
    for _ in 0..100 {
        received.extend(drain(&host).0);
        forwarded = guest.headers().last().map_or(forwarded, |header| header.fwd_cnt);
    }
    assert!(received == written);
    assert_eq!(forwarded as usize, written.len());
}

#[test]
fn a_guest_that_overruns_its_credit_is_reset() {
    let (mut guest, _host) = Guest::connected();
    guest.fill_the_host();
    guest.write(b"!");
    assert_eq!(guest.ops(), [op::RST]);
}

#[test]
fn a_length_beyond_the_payload_resets_the_connection() {
    let (mut guest, host) = Guest::connected();
    guest.send(Header { op: op::RW, len: 4, ..guest.usual }, b"abc");
    assert_eq!(guest.ops(), [op::RST]);
    assert_eq!(drain(&host), (vec![], true));
}

#[test]
fn the_guest_can_reply_after_the_hosts_end_of_file() {
    let (mut guest, host) = Guest::connected();
    host.shutdown(Shutdown::Write).unwrap();
    let notices: Vec<_> = guest.headers().iter().map(|header| (header.op, header.flags)).collect();
    assert_eq!(notices, [(op::SHUTDOWN, shutdown::SEND)]);
    guest.write(b"reply");
    guest.say(op::SHUTDOWN, shutdown::SEND);
    assert_eq!(guest.ops().last(), Some(&op::RST));
    assert_eq!(drain(&host), (b"reply".to_vec(), true));
}

#[test]
fn the_host_can_reply_after_the_guests_end_of_file() {
    let (mut guest, mut host) = Guest::connected();
    guest.say(op::SHUTDOWN, shutdown::SEND);
    assert_eq!(drain(&host), (vec![], true));
    host.write_all(b"reply").unwrap();
    drop(host);
    let packets: Vec<_> = iter::from_fn(|| guest.receive()).collect();
    assert_eq!(packets[0].1, b"reply");
    assert_eq!(packets.last().unwrap().0.op, op::RST);
}

#[test]
fn what_the_guest_wrote_before_closing_reaches_a_slow_host() {
    for (op, flags) in [(op::SHUTDOWN, shutdown::SEND | shutdown::RECEIVE), (op::RST, 0)] {
        let (mut guest, host) = Guest::connected();
        let written = guest.fill_the_host();
        guest.say(op, flags);
        let mut received = Vec::new();
        for _ in 0..100 {
            guest.headers();
            received.extend(drain(&host).0);
        }
        assert!(received == written);
        assert_eq!(drain(&host), (vec![], true));
    }
}

#[test]
fn a_guest_without_buffers_stalls_nothing_and_catches_up() {
    let (mut guest, mut host) = Guest::connected();
    host.write_all(&pattern(1, 50_000)).unwrap();
    // Taking a packet also checks that the worker comes to rest.
    guest.write(b"onward");
    assert_eq!(drain(&host).0, b"onward");
    assert!(guest.read() == pattern(1, 50_000));
}

#[test]
fn unread_refusals_are_bounded_and_none_is_lost() {
    let (mut guest, _host) = Guest::new();
    let stray = Header { op: op::RW, ..guest.usual };
    let taken = (0..MAX_REFUSALS + 10).filter(|_| guest.send(stray, &[])).count();
    assert_eq!(taken, MAX_REFUSALS);
    assert_eq!(guest.ops(), [op::RST; MAX_REFUSALS + 10]);
}

#[test]
fn busy_connections_take_turns() {
    let (mut guest, mut first) = Guest::connected();
    let (mut second, reply) = guest.dial(7);
    guest.send(Header { op: op::RESPONSE, ..reply }, &[]);
    first.write_all(&[1; 3 * 4096]).unwrap();
    second.write_all(&[2; 3 * 4096]).unwrap();
    let ports: Vec<_> = guest.headers().iter().map(|header| header.dst_port).collect();
    assert_eq!(ports.len(), 6);
    assert!(ports.array_windows().all(|[this, next]| this != next), "{ports:?}");
}

#[test]
fn a_refused_dial_closes_the_stream() {
    let (mut guest, _host) = Guest::new();
    let (mut host, reply) = guest.dial(7);
    host.write_all(b"early").unwrap();
    guest.send(Header { op: op::RST, ..reply }, &[]);
    assert_eq!(drain(&host), (vec![], true));
}

#[test]
fn a_pause_keeps_connections_and_a_reset_ends_them() {
    let (mut guest, mut host) = Guest::connected();
    guest.driver.transport.pause(Instant::now()).unwrap();
    host.write_all(b"meanwhile").unwrap();
    assert_eq!(guest.read(), []);
    guest.driver.transport.resume().unwrap();
    assert_eq!(guest.read(), b"meanwhile");

    guest.driver.start();
    guest.driver.worker.settle().unwrap();
    assert_eq!(drain(&host), (vec![], true));
}

#[test]
fn closing_the_device_ends_streams_that_were_never_connected() {
    let (guest, mut waiting) = Guest::new();
    let (dialled, device) = pair();
    guest.dialler.dial(7, device);
    waiting.write_all(b"unread").unwrap();
    guest.driver.worker.close().unwrap();
    assert_eq!([drain(&waiting).1, drain(&dialled).1], [true; 2]);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn no_packets_on_one_connection_disturb_another(
        packets in prop::collection::vec(
            (0..9_u16, 0..5_u32, prop_oneof![0..64_u32, any::<u32>()], any::<[u32; 2]>(), 0..4_u8),
            0..40,
        ),
    ) {
        let (mut guest, mut bystander) = Guest::connected();
        let (host, reply) = guest.dial(7);
        guest.send(Header { op: op::RESPONSE, ..reply }, &[]);
        for (op, flags, len, [buf_alloc, fwd_cnt], host_move) in packets {
            let header = Header { op, flags, len, buf_alloc, fwd_cnt, ..reply };
            prop_assert!(guest.send(header, &[9; 48]));
            match host_move {
                0 => drop((&host).write(b"noise")),
                1 => drop(host.shutdown(if flags < 2 { Shutdown::Read } else { Shutdown::Write })),
                _ => prop_assert!(guest.headers().iter().all(|header| header.dst_port == 7)),
            }
        }
        guest.headers();
        guest.write(b"ping");
        bystander.write_all(b"pong").unwrap();
        prop_assert_eq!(drain(&bystander), (b"ping".to_vec(), false));
        prop_assert_eq!(guest.read(), b"pong");
    }
}

#[test]
fn a_restored_guest_gets_a_reset_and_no_packet_until_it_has_handled_that() {
    const EVENTS: u16 = 2;
    let (mut guest, _first_host) = Guest::connected();
    (0..8).for_each(|_| guest.driver.offer(EVENTS, &[Part::In(4)]));
    assert_eq!(guest.driver.take(EVENTS), None);
    let restore = |guest: &mut Guest| {
        let (host, device) = pair();
        guest.driver.restore(Vsock::new(BTreeMap::from([(PORT, device)])).0);
        host
    };
    restore(&mut guest);
    assert_eq!(guest.driver.take(EVENTS), Some((4, vec![0; 4])));

    // Saved again before it has handled the first, the guest has two to handle.
    let _host = restore(&mut guest);
    guest.say(op::REQUEST, 0);
    guest.driver.offer(EVENTS, &[Part::In(4)]);
    assert_eq!(guest.driver.take(EVENTS), Some((4, vec![0; 4])));
    assert!(guest.ops().is_empty());
    guest.driver.offer(EVENTS, &[Part::In(4)]);
    assert_eq!(guest.ops(), [op::RESPONSE]);
    assert_eq!(guest.driver.take(EVENTS), None);
}
