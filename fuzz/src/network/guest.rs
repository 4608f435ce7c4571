//! A guest without a kernel, on the real network stack.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock};

use caged_egress::{
    Admission, Authority, Egress, Event, GATEWAY, GUEST, Interception, Policy, Roots, Secret,
    Settings, Setup, Sink, Warden,
};
use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep, SlicedPacket, TransportSlice};
use rustix::io::{read, retry_on_intr, write};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

const VIRTIO_HEADER: [u8; 12] = [0; 12];
/// The address that only [`Guest::settle`] asks for.
const MARKER: [u8; 4] = [198, 19, 0, 77];

static AUTHORITY: LazyLock<Arc<Authority>> = LazyLock::new(|| {
    Authority::from_pem(Authority::generate().unwrap().as_bytes()).unwrap().into()
});

/// The engine's part.
struct Engine;

impl Sink for Engine {
    fn record(&self, event: Event) {
        let is_local = |address: &str| address.starts_with("127.0.0.1");
        assert!(event.address.is_none_or(|it| is_local(&it.to_string())), "the policy was passed");
    }

    fn failed(&self, reason: &str) {
        panic!("{reason}");
    }

    fn is_behind(&self) -> bool {
        false
    }
}

impl Warden for Engine {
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

pub struct Guest {
    // It stops first, so that it never finds the wire gone.
    _egress: Egress,
    wire: OwnedFd,
    /// By the guest's port, the sequence and the acknowledgement that the stack expects next.
    pub expected: HashMap<u16, (u32, u32)>,
    /// The last four bytes of the last datagram, which in an answer to a lookup are the address.
    pub looked_up: Ipv4Addr,
}

pub fn packet_to(address: Ipv4Addr) -> PacketBuilderStep<IpHeaders> {
    PacketBuilder::ethernet2([2; 6], [4; 6]).ipv4(GUEST.addr().octets(), address.octets(), 64)
}

impl Guest {
    pub fn new(policy: Policy, settings: Settings) -> Self {
        let (wire, frames) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
                .unwrap();
        let interception = Interception {
            warden: Arc::new(Engine),
            authority: Arc::clone(&AUTHORITY),
            roots: Roots::new(Vec::new()).into(),
            model_hosts: Arc::default(),
            prices: caged_meter::Prices::built_in(),
            keep_prompts: false,
        };
        let (hostname, settings, sink) = ("guest".into(), settings.into(), Arc::new(Engine));
        let setup = Setup { frames, hostname, policy, settings, interception, capture: None, sink };
        let egress = Egress::start(setup).unwrap();
        Self { _egress: egress, wire, expected: HashMap::new(), looked_up: GATEWAY }
    }

    pub fn send(&self, frame: &[u8]) {
        retry_on_intr(|| write(&self.wire, &[&VIRTIO_HEADER, frame].concat())).unwrap();
    }

    pub fn send_udp(&self, to: Ipv4Addr, ports: (u16, u16), payload: &[u8]) {
        let mut frame = Vec::new();
        packet_to(to).udp(ports.0, ports.1).write(&mut frame, payload).unwrap();
        self.send(&frame);
    }

    /// Reads replies until the stack has shown, by answering ARP, that it still works. It asks
    /// twice, since the flows get their turn after the first.
    pub fn settle(&mut self) {
        let kind = [8, 6, 0, 1, 8, 0, 6, 4, 0, 1];
        let request = [&[2; 12][..], &kind, &[2; 6], &GUEST.addr().octets(), &[0; 6], &MARKER];
        for _ in 0..2 {
            self.send(&request.concat());
            while !self.read_reply() {}
        }
    }

    /// Returns whether it was the marker's.
    fn read_reply(&mut self) -> bool {
        let mut buffer = [0; 1 << 16];
        // The fuzzer's timer is a signal.
        let len = retry_on_intr(|| read(&self.wire, &mut buffer)).unwrap();
        let frame = &buffer[VIRTIO_HEADER.len()..len];
        match SlicedPacket::from_ethernet(frame).expect("the stack sent a bad frame").transport {
            Some(TransportSlice::Tcp(segment)) => {
                let len = u32::try_from(segment.payload().len()).unwrap();
                let len = len + u32::from(segment.syn() || segment.fin());
                let next = segment.sequence_number().wrapping_add(len);
                self.expected
                    .insert(segment.destination_port(), (segment.acknowledgment_number(), next));
            }
            Some(TransportSlice::Udp(datagram)) => {
                self.looked_up = datagram.payload().last_chunk().map_or(GATEWAY, |&it| it.into());
            }
            _ => return frame.get(28..32) == Some(&MARKER),
        }
        false
    }
}
