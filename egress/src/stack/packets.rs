//! The packets that are not TCP: ARP replies, ICMP errors and datagrams.

use etherparse::icmpv4::DestUnreachableHeader;
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, ArpPacketSlice, EtherType, Icmpv4Type, PacketBuilder,
};

use super::Ends;
use super::link::{GATEWAY_MAC, Link};
use crate::{GATEWAY, GUEST};

const TIME_TO_LIVE: u8 = 64;

/// How much of a packet an ICMP error repeats: enough for the guest to find its socket.
pub const QUOTED_BYTES: usize = 128;

/// Why a packet went nowhere. Each gives the guest's program its own error.
#[derive(Clone, Copy)]
pub enum Unreachable {
    Host,
    Port,
    Prohibited,
}

/// The gateway answers for every address on the link but the guest's, so none is met with silence.
pub fn answer_arp(link: &Link, request: &ArpPacketSlice<'_>) {
    let Ok(request) = request.to_packet().try_eth_ipv4() else { return };
    if request.operation == ArpOperation::REQUEST && request.target_ipv4_addr() != GUEST.addr() {
        let reply = ArpEthIpv4Packet {
            operation: ArpOperation::REPLY,
            sender_mac: GATEWAY_MAC,
            sender_ipv4: request.target_ipv4,
            target_mac: request.sender_mac,
            target_ipv4: request.sender_ipv4,
        };
        link.send(EtherType::ARP, &reply.to_bytes());
    }
}

/// Tells the guest that the IP packet `cause` went nowhere.
pub fn send_unreachable(link: &Link, cause: &[u8], why: Unreachable) {
    let code = match why {
        Unreachable::Host => DestUnreachableHeader::Host,
        Unreachable::Port => DestUnreachableHeader::Port,
        Unreachable::Prohibited => DestUnreachableHeader::FilterProhibited,
    };
    let builder = PacketBuilder::ipv4(GATEWAY.octets(), GUEST.addr().octets(), TIME_TO_LIVE)
        .icmpv4(Icmpv4Type::DestinationUnreachable(code));
    let mut packet = Vec::new();
    if builder.write(&mut packet, &cause[..cause.len().min(QUOTED_BYTES)]).is_ok() {
        link.send(EtherType::IPV4, &packet);
    }
}

/// Sends a datagram from the remote end. One that is too long for the link is lost.
pub fn send_datagram(link: &Link, Ends { guest, remote }: Ends, payload: &[u8]) {
    let builder = PacketBuilder::ipv4(remote.ip().octets(), guest.ip().octets(), TIME_TO_LIVE)
        .udp(remote.port(), guest.port());
    let mut packet = Vec::with_capacity(builder.size(payload.len()));
    if builder.write(&mut packet, payload).is_ok() {
        link.send(EtherType::IPV4, &packet);
    }
}
