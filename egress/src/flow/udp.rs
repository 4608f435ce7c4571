//! The datagrams between one of the guest's ports and one remote port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::UdpSocket;

use super::{Stop, bypass, dial, while_allowed};
use crate::event::Report;
use crate::stack::{Datagrams, Inbox, Outbox, Unreachable};
use crate::{Context, MTU, Protocol};

/// A flow with no datagram either way for this long has ended.
const IDLE: Duration = Duration::from_secs(60);

/// For this long, more datagrams of a refused flow are refused without an event each.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

pub async fn serve_udp(context: Rc<Context>, flow: Datagrams) {
    let Datagrams { mut inbox, outbox, evicted } = flow;
    let (host, port) =
        (context.names.borrow().host_at(*outbox.ends.remote.ip()), outbox.ends.remote.port());
    let serve = async {
        let report = Report::new(&context.sink, Protocol::Udp, &host, Some(port));
        let carry = async {
            bypass::judge_udp(&context, &host, port, &report)?;
            let (socket, target) = open(&dial::targets(&*context, &host, port).await?).await?;
            bypass::judge_udp_target(&context, &host, target).await?;
            report.note(|event| event.address = Some(target));
            tokio::select! {
                result = relay(&context, &socket, &mut inbox, &outbox, &report) => result,
                never = report.announce_if_long() => never,
            }
        };
        let carried = async {
            dial::judge_literal(&context, &host, port)?;
            while_allowed(&context, |policy| policy.judge_udp(&host, port), carry).await
        };
        match carried.await {
            Ok(()) => {}
            Err(Stop::Failed(error)) => {
                let refused = error.kind() == io::ErrorKind::ConnectionRefused;
                outbox.refuse(if refused { Unreachable::Port } else { Unreachable::Host });
                report.fail(&error);
            }
            Err(Stop::Denied(denial)) => {
                report.deny(denial);
                drop(report);
                let refuse_all = async {
                    loop {
                        inbox.receive().await;
                        outbox.refuse(Unreachable::Prohibited);
                    }
                };
                let _ = tokio::time::timeout(REFUSAL_TIME, refuse_all).await;
            }
        }
    };
    tokio::select! {
        biased;
        () = serve => {}
        _ = evicted => {}
    }
}

/// A connected socket hears only its peer. It takes the first target that the host has a route to.
async fn open(targets: &[SocketAddr]) -> io::Result<(UdpSocket, SocketAddr)> {
    let mut failure = io::ErrorKind::HostUnreachable.into();
    for &target in targets {
        let any: IpAddr = if target.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let connect = async {
            let socket = UdpSocket::bind((any, 0)).await?;
            socket.connect(target).await.map(|()| socket)
        };
        match connect.await {
            Ok(socket) => return Ok((socket, target)),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn relay(
    context: &Context,
    socket: &UdpSocket,
    inbox: &mut Inbox,
    outbox: &Outbox,
    report: &Report,
) -> Result<(), Stop> {
    let mut buffer = Vec::with_capacity(MTU.into());
    loop {
        buffer.clear();
        tokio::select! {
            datagram = inbox.receive() => {
                bypass::judge_limit(context, report)?;
                bypass::judge_quic(context, outbox.ends.remote.port())?;
                let len = socket.send(&datagram).await?;
                report.note(|event| event.sent += len as u64);
            }
            received = socket.recv_buf(&mut buffer) => {
                let len = received?;
                outbox.send(&buffer);
                report.note(|event| event.received += len as u64);
            }
            // An ICMP error does not make a socket readable.
            _ = socket.ready(Interest::ERROR) => {
                let error = socket.take_error()?.unwrap_or(io::ErrorKind::ConnectionRefused.into());
                return Err(error.into());
            }
            () = tokio::time::sleep(IDLE) => return Ok(()),
        }
    }
}
