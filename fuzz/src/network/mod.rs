//! A guest's frames, its connections' first bytes, and its lookups.

mod guest;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::LazyLock;

use arbitrary::Arbitrary;
use caged_egress::{GATEWAY, Policy, Route, Settings};
use etherparse::TcpHeader;

use self::guest::{Guest, packet_to};
use crate::words::{Few, Words};
use crate::{Number, each};

const DNS_PORT: u16 = 53;
/// A query's header, and what follows its name when that asks for an address.
const QUERY: [&[u8]; 2] = [&[0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], &[0, 1, 0, 1]];

const PAYLOADS: Words = Words(
    "GET\t/\tHTTP/1.1\r\n POST\t/\tHTTP/1.1\r\n CONNECT\t \tHTTP/1.1\r\n http:// Host: site.test \
     other.test \r\n \r\n\r\n Content-Length: Transfer-Encoding: chunked Upgrade: websocket 0\r\n\r\n \
     PRI\t*\tHTTP/2.0\r\n\r\nSM\r\n\r\n \x16\x03\x01 \x03\x03 \x04site\x04test\0",
);

/// The one server that a guest may reach. It reads all, and says nothing.
static SITE: LazyLock<SocketAddr> = LazyLock::new(|| {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = io::copy(&mut stream, &mut io::sink());
        }
    });
    address
});

#[derive(Arbitrary)]
enum Step<'a> {
    Connect(Flow),
    Send(Flow, Few<'a, 255>),
    Segment {
        flow: Flow,
        flags: u8,
        skew: [Number; 2],
        window: u16,
        options: Few<'a, 40>,
    },
    Datagram(Flow, Few<'a, 64>),
    /// A sound segment with one byte changed.
    Damaged {
        flow: Flow,
        at: u8,
        byte: u8,
    },
    Raw(Few<'a, 255>),
}

#[derive(Arbitrary, Clone, Copy)]
enum Flow {
    Site,
    SiteAgain,
    NameServer,
    Elsewhere([u8; 4], u16),
}

/// Anything on the wire, with one host allowed.
pub fn frames(input: &[u8]) {
    let routes = vec![Route::new("site.test:80", &SITE.to_string()).unwrap()];
    let policy = Policy::Allowlist(["site.test:80".parse().unwrap()].into());
    let mut guest = Guest::new(policy, Settings { routes, ..Settings::default() });
    guest.send_udp(GATEWAY, (9, DNS_PORT), &QUERY.join(&b"\x04site\x04test\0"[..]));
    while guest.looked_up == GATEWAY {
        guest.settle();
    }
    let site = guest.looked_up;
    let ends = |flow| match flow {
        Flow::Site => (site, (1, 80)),
        Flow::SiteAgain => (site, (2, 80)),
        Flow::NameServer => (GATEWAY, (3, DNS_PORT)),
        Flow::Elsewhere(address, port) => (address.into(), (4, port)),
    };
    for step in each(input).take(64) {
        let segment = |flow, payload: &[u8], change: &dyn Fn(&mut TcpHeader)| {
            let (address, (from, to)) = ends(flow);
            let (sequence, acknowledged) = guest.expected.get(&from).copied().unwrap_or_default();
            let (mut header, mut frame) =
                (TcpHeader::new(from, to, sequence, u16::MAX), Vec::new());
            (header.ack, header.acknowledgment_number) = (true, acknowledged);
            change(&mut header);
            packet_to(address).tcp_header(header).write(&mut frame, payload).unwrap();
            frame
        };
        match step {
            Step::Connect(flow) => {
                guest.send(&segment(flow, &[], &|header| (header.syn, header.ack) = (true, false)));
            }
            Step::Send(flow, Few(words)) => guest.send(&segment(flow, &payload(words), &|_| {})),
            Step::Segment { flow, flags, skew, window, options } => {
                guest.send(&segment(flow, &[7; 8][..usize::from(flags >> 5)], &|it| {
                    [it.fin, it.syn, it.rst, it.ack, it.urg] =
                        [1, 2, 4, 8, 16].map(|bit| flags & bit != 0);
                    it.sequence_number = it.sequence_number.wrapping_add(skew[0].get());
                    it.acknowledgment_number = it.acknowledgment_number.wrapping_add(skew[1].get());
                    it.window_size = window;
                    it.set_options_raw(options.0).unwrap();
                }));
            }
            Step::Datagram(flow, Few(bytes)) => guest.send_udp(ends(flow).0, ends(flow).1, bytes),
            Step::Damaged { flow, at, byte } => {
                let mut frame = segment(flow, &[7; 8], &|_| {});
                let at = usize::from(at) % frame.len();
                frame[at] = byte;
                guest.send(&frame);
            }
            Step::Raw(Few(frame)) => guest.send(frame),
        }
        guest.settle();
    }
}

/// In [`PAYLOADS`], a tab stands for a space.
fn payload(words: &[u8]) -> Vec<u8> {
    PAYLOADS.spell(words).into_iter().map(|byte| if byte == b'\t' { b' ' } else { byte }).collect()
}

/// Messages to the name server, as they are and as the name and type of a sound query.
pub fn dns(input: &[u8]) {
    let mut guest = Guest::new(Policy::None, Settings::default());
    for message in [input, &[QUERY[0], input].concat(), &[QUERY[0], input, &[0], QUERY[1]].concat()]
    {
        guest.send_udp(GATEWAY, (9, DNS_PORT), message);
    }
    guest.settle();
}
