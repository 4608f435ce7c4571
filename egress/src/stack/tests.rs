//! Hostile frames. The policy is `None`, so no socket of the host's is ever opened.

use std::os::unix::net::UnixDatagram;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etherparse::{PacketBuilder, SlicedPacket, TcpHeader, TcpOptionElement, TransportSlice};
use hickory_proto::op::{Message, Query};
use hickory_proto::rr::{Name, RecordType};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use crate::{
    Admission, Authority, Egress, Event, GATEWAY, GUEST, Interception, Policy, Roots, Secret,
    Setup, Sink, Warden,
};

#[derive(Default)]
struct Seen {
    events: Mutex<Vec<Event>>,
    failures: Mutex<Vec<String>>,
}

impl Sink for Seen {
    fn record(&self, event: Event) {
        self.events.lock().unwrap().push(event);
    }

    fn failed(&self, reason: &str) {
        self.failures.lock().unwrap().push(reason.to_owned());
    }

    fn is_behind(&self) -> bool {
        false
    }
}

impl Warden for Seen {
    fn secrets(&self) -> Arc<[Secret]> {
        Arc::new([])
    }

    fn has_limit(&self) -> bool {
        false
    }

    fn admit(self: Arc<Self>, _: String, _: caged_notation::Money) -> Admission {
        Box::pin(std::future::pending())
    }
}

/// A guest without a kernel.
struct Guest {
    wire: UnixDatagram,
    seen: Arc<Seen>,
    egress: Egress,
}

fn ipv4(to: [u8; 4]) -> etherparse::PacketBuilderStep<etherparse::IpHeaders> {
    PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(GUEST.addr().octets(), to, 64)
}

fn udp(to: [u8; 4], ports: (u16, u16), payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ipv4(to).udp(ports.0, ports.1).write(&mut frame, payload).unwrap();
    frame
}

fn tcp(to: [u8; 4], header: TcpHeader, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ipv4(to).tcp_header(header).write(&mut frame, payload).unwrap();
    frame
}

fn syn(from: u16, to: u16) -> TcpHeader {
    let mut header = TcpHeader::new(from, to, 0, u16::MAX);
    header.syn = true;
    header
        .set_options(&[
            TcpOptionElement::MaximumSegmentSize(1000),
            TcpOptionElement::WindowScale(7),
        ])
        .unwrap();
    header
}

fn lookup(name: &str) -> Vec<u8> {
    let mut message = Message::query();
    message.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A));
    message.to_vec().unwrap()
}

impl Guest {
    fn new() -> Self {
        let (wire, frames) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .unwrap();
        let seen = Arc::new(Seen::default());
        let setup = Setup {
            frames,
            hostname: "guest".into(),
            policy: Policy::None,
            settings: Arc::default(),
            interception: Interception {
                warden: seen.clone(),
                authority: Authority::from_pem(Authority::generate().unwrap().as_bytes())
                    .unwrap()
                    .into(),
                roots: Roots::new(Vec::new()).into(),
                model_hosts: Arc::default(),
                prices: caged_meter::Prices::built_in(),
                keep_prompts: false,
            },
            capture: Some(std::fs::File::create("/dev/null").unwrap()),
            sink: seen.clone(),
        };
        let wire = UnixDatagram::from(wire);
        wire.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        Self { wire, seen, egress: Egress::start(setup).unwrap() }
    }

    fn send(&self, frame: &[u8]) {
        self.wire.send(&[&[0; 12], frame].concat()).unwrap();
    }

    /// Reads frames until `pick` finds something in one.
    fn await_reply<T>(&self, pick: impl Fn(TransportSlice<'_>) -> Option<T>) -> T {
        let mut buffer = vec![0; 70_000];
        loop {
            let len = self.wire.recv(&mut buffer).unwrap();
            assert!(len > 0, "{:?}", self.seen.failures);
            if let Some(found) =
                SlicedPacket::from_ethernet(&buffer[12..len]).unwrap().transport.and_then(&pick)
            {
                return found;
            }
        }
    }

    fn await_tcp(&self, port: u16) -> TcpHeader {
        self.await_reply(|reply| match reply {
            TransportSlice::Tcp(tcp) if tcp.destination_port() == port => Some(tcp.to_header()),
            _ => None,
        })
    }

    /// Checks that the stack still answers, and stops it. Returns its events.
    fn finish(self) -> Vec<Event> {
        self.send(&udp(GATEWAY.octets(), (9, 53), &lookup("guest.")));
        let answer = self.await_reply(|reply| match reply {
            TransportSlice::Udp(udp) if udp.destination_port() == 9 => {
                Message::from_vec(udp.payload()).ok()
            }
            _ => None,
        });
        assert_eq!(answer.answers[0].data.to_string(), "127.0.0.1");
        drop(self.egress);
        assert_eq!(*self.seen.failures.lock().unwrap(), [""; 0]);
        std::mem::take(&mut self.seen.events.lock().unwrap())
    }
}

#[test]
fn connections_past_the_limit_are_reset_and_recorded() {
    let guest = Guest::new();
    let is_reset = |port| {
        guest.send(&tcp(GATEWAY.octets(), syn(port, 53), &[]));
        guest.await_tcp(port).rst
    };
    assert!((1000..=2024).any(is_reset));
    let rules: Vec<_> =
        guest.finish().into_iter().filter_map(|event| Some(event.denial?.rule)).collect();
    assert_eq!(rules, ["flow_limit"]);
}

#[test]
fn a_packet_from_another_address_is_dropped() {
    let guest = Guest::new();
    let mut frame = udp(GATEWAY.octets(), (1000, 53), &lookup("a.test."));
    frame[14 + 15] ^= 1;
    guest.send(&frame);
    assert_eq!(guest.finish().iter().map(|event| &event.host).collect::<Vec<_>>(), ["guest"]);
}

/// Flags, offsets of the sequence and acknowledgement numbers, window, and payload length.
fn segments() -> impl Strategy<Value = Vec<(u8, i32, i32, u16, usize)>> {
    let offset = || prop_oneof![4 => Just(0), 3 => -3..3, 1 => -600_000..600_000, 1 => any::<i32>(), 1 => (-9..9).prop_map(|near| i32::MIN.wrapping_add(near))];
    let flags = prop_oneof![8 => Just(0x10), 1 => Just(0x11), 1 => any::<u8>()];
    let window = prop_oneof![Just(0), Just(1), any::<u16>()];
    let len = prop_oneof![0..40usize, 0..40usize, Just(60_000)];
    prop::collection::vec((flags, offset(), offset(), window, len), 1..40)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Default::default() })]

    #[test]
    fn arbitrary_frames_never_stop_the_stack(frames: Vec<Vec<u8>>) {
        let guest = Guest::new();
        frames.iter().for_each(|frame| guest.send(frame));
        prop_assert!(!guest.finish().is_empty());
    }

    #[test]
    fn damaged_frames_never_stop_the_stack(damage in prop::collection::vec((0..4usize, 12..90usize, any::<u8>()), 1..60)) {
        let guest = Guest::new();
        let mut frames = [
            udp(GATEWAY.octets(), (1000, 53), &lookup("some-name.example.test.")),
            udp([198, 18, 0, 1], (1000, 123), &[7; 48]),
            tcp([198, 18, 0, 1], syn(1000, 80), b"GET / HTTP/1.1\r\n\r\n"),
            [&[0xff; 12][..], &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1], &[2; 6], &GUEST.addr().octets(), &[0; 6], &GATEWAY.octets()].concat(),
        ];
        for (which, at, byte) in damage {
            let frame = &mut frames[which];
            let at = at % frame.len();
            frame[at] = byte;
            guest.send(frame);
        }
        let events = guest.finish();
        prop_assert!(events.iter().all(|event| event.address.is_none()));
    }

    #[test]
    fn no_segments_on_an_open_connection_stop_the_stack(to_name_server: bool, segments in segments()) {
        let guest = Guest::new();
        let (to, port) = if to_name_server { (GATEWAY.octets(), 53) } else { ([198, 18, 0, 1], 80) };
        guest.send(&tcp(to, syn(1000, port), &[]));
        let (mut sequence, acknowledged) = (1u32, guest.await_tcp(1000).sequence_number.wrapping_add(1));
        let query = lookup("a.test.");
        let request = if to_name_server { [&[0, u8::try_from(query.len()).unwrap()], &query[..]].concat() } else { b"GET /".to_vec() };

        for (flags, ahead, acknowledged_ahead, window, len) in segments {
            let mut header = TcpHeader::new(1000, port, sequence.wrapping_add_signed(ahead), window);
            header.acknowledgment_number = acknowledged.wrapping_add_signed(acknowledged_ahead);
            [header.fin, header.syn, header.rst, header.ack] = [1, 2, 4, 16].map(|bit| flags & bit != 0);
            let payload: Vec<u8> = request.iter().copied().cycle().skip(sequence as usize - 1).take(len).collect();
            guest.send(&tcp(to, header, &payload));
            sequence += if ahead == 0 { u32::try_from(len).unwrap() } else { 0 };
        }
        prop_assert!(!guest.finish().is_empty());
    }
}
