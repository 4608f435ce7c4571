//! Ends the guest's packets: turns them into streams and datagrams, and starts a task per flow.

mod capture;
mod link;
mod packets;
mod stream;
mod tcp;
mod udp;
mod wire;

use std::fs::File;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use etherparse::{Ipv4Slice, NetSlice, SlicedPacket, TransportSlice};
use rustix::process::{Resource, getrlimit};
use tokio::task::{spawn_local, yield_now};

use self::capture::Capture;
use self::link::{Link, MAX_MESSAGE};
pub use self::packets::Unreachable;
pub use self::stream::{Knock, Stream};
use self::tcp::Tcp;
use self::udp::Udp;
pub use self::udp::{Datagrams, Inbox, Outbox};
use crate::event::Report;
use crate::{Context, Denial, GATEWAY, GUEST, Protocol, dns, flow};

const MAX_CONNECTIONS: usize = 1024;
const MAX_UDP_FLOWS: usize = 256;

/// The most frames that are read before the flows get a turn.
const FRAMES_PER_TURN: usize = 16;

const SINK_PATIENCE: Duration = Duration::from_millis(5);

/// The two ends of a flow, as the guest sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ends {
    pub guest: SocketAddrV4,
    pub remote: SocketAddrV4,
}

struct Stack {
    context: Rc<Context>,
    link: Rc<Link>,
    tcp: Rc<Tcp>,
    udp: Rc<Udp>,
}

/// Serves the guest until its link closes.
pub async fn run(frames: OwnedFd, capture: Option<File>, context: Rc<Context>) -> io::Result<()> {
    let capture = capture.map(|file| Capture::new(file, &context.sink)).transpose()?;
    let link = Rc::new(Link::new(frames, capture)?);
    // Each flow takes a descriptor, and most of those must be left for everything else.
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let share = |part: u64| usize::try_from(descriptors / part).unwrap_or(usize::MAX);
    let tcp = Rc::new(Tcp::new(Rc::clone(&link), MAX_CONNECTIONS.min(share(4))));
    let udp = Rc::new(Udp::new(Rc::clone(&link), MAX_UDP_FLOWS.min(share(16))));
    let stack = Stack { context, link, tcp, udp };
    tokio::select! {
        result = stack.receive() => result,
        result = stack.send_backlog() => result,
        () = stack.tcp.keep_time() => Ok(()),
    }
}

impl Stack {
    async fn receive(&self) -> io::Result<()> {
        let mut buffer = vec![0; MAX_MESSAGE];
        loop {
            self.link.readable().await?;
            for _ in 0..FRAMES_PER_TURN {
                match self.link.read(&mut buffer) {
                    Ok(Some(frame)) => self.take_frame(frame),
                    Ok(None) => return Ok(()),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error),
                }
            }
            // The flows go first, so that one segment acknowledges the data and reopens the window.
            yield_now().await;
            self.tcp.send_waiting();
            while self.context.sink.is_behind() {
                tokio::time::sleep(SINK_PATIENCE).await;
            }
        }
    }

    async fn send_backlog(&self) -> io::Result<()> {
        loop {
            self.link.drain_backlog().await?;
            self.tcp.send_waiting();
        }
    }

    /// What is malformed, or not from the guest's own address, is dropped as a router would drop it.
    fn take_frame(&self, frame: &[u8]) {
        let Ok(parsed) = SlicedPacket::from_ethernet(frame) else { return };
        self.link.learn_guest(frame);
        match &parsed.net {
            Some(NetSlice::Arp(request)) => packets::answer_arp(&self.link, request),
            Some(NetSlice::Ipv4(ip))
                if parsed.link_exts.is_empty() && ip.header().source_addr() == GUEST.addr() =>
            {
                let len = usize::from(ip.header().total_len());
                if let Some(packet) =
                    frame.get(link::ETHERNET_HEADER..).and_then(|rest| rest.get(..len))
                {
                    self.take_packet(packet, ip, parsed.transport.as_ref());
                }
            }
            _ => {}
        }
    }

    fn take_packet(
        &self,
        packet: &[u8],
        ip: &Ipv4Slice<'_>,
        transport: Option<&TransportSlice<'_>>,
    ) {
        let remote = ip.header().destination_addr();
        // There is nobody else on the link to hear these, and no router would answer them.
        if remote.is_multicast()
            || remote.is_broadcast()
            || remote.is_unspecified()
            || remote == GUEST.broadcast()
        {
            return;
        }
        let ends = |from, to| Ends {
            guest: SocketAddrV4::new(GUEST.addr(), from),
            remote: SocketAddrV4::new(remote, to),
        };
        let refuse = |protocol, port, denial| {
            let host = self.context.names.borrow().host_at(remote);
            Report::new(&self.context.sink, protocol, &host, port).deny(denial);
        };
        let name_server = SocketAddrV4::new(GATEWAY, dns::PORT);
        let context = || Rc::clone(&self.context);

        match transport {
            Some(TransportSlice::Tcp(segment)) => {
                let ends = ends(segment.source_port(), segment.destination_port());
                match self.tcp.take(ends, packet, segment) {
                    Ok(None) => {}
                    Ok(Some(knock)) if ends.remote == name_server => {
                        drop(spawn_local(flow::serve_dns_tcp(context(), knock)))
                    }
                    Ok(Some(knock)) => drop(spawn_local(flow::serve_tcp(context(), knock))),
                    Err(denial) => refuse(Protocol::Tcp, Some(ends.remote.port()), denial),
                }
            }
            Some(TransportSlice::Udp(datagram)) => {
                let ends = ends(datagram.source_port(), datagram.destination_port());
                match self.udp.take(ends, packet, datagram.payload()) {
                    None => {}
                    Some(flow) if ends.remote == name_server => {
                        drop(spawn_local(flow::serve_dns_udp(context(), flow)))
                    }
                    Some(flow) => drop(spawn_local(flow::serve_udp(context(), flow))),
                }
            }
            // The guest complains of a late datagram. That is no attempt to reach anything.
            Some(TransportSlice::Icmpv4(icmp))
                if icmp.type_u8() == etherparse::icmpv4::TYPE_DEST_UNREACH => {}
            _ => {
                packets::send_unreachable(&self.link, packet, Unreachable::Prohibited);
                refuse(
                    Protocol::Other,
                    None,
                    Denial::new("protocol", "only whole TCP and UDP packets leave a sandbox"),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests;
