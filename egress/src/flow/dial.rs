//! Finds the addresses that a flow may use, and connects to one.
//!
//! A name is resolved once, and exactly the addresses that were judged are dialled. So it cannot be
//! pointed elsewhere in between.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::Ipv4Net;
use rustix::net::sockopt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Stop;
use crate::dns::{LookupError, Resolver};
use crate::{Context, Denial, GUEST, Host, Proxy, Settings};

/// The guest's own link and the pool of names. They mean something else outside.
const GUEST_SIDE: Ipv4Net = Ipv4Net::new_assert(GUEST.addr(), 15);

/// How long one address may take before the next is tried too, and how long at all.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// Behind a proxy, the host may have no name server that answers.
pub const LOOKUP_PATIENCE_BEHIND_PROXY: Duration = Duration::from_secs(1);

/// We answer the guest's probes ourselves, so a dead server is ours to notice.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

const SMALL_SOCKET_BUFFER: u32 = 64 << 10;
const MAX_PROXY_ANSWER: usize = 16 << 10;

/// All that dialling needs. The host's own connections have no guest's [`Context`].
#[derive(Clone, Copy)]
pub struct Reach<'a> {
    pub settings: &'a Settings,
    pub resolver: &'a Resolver,
}

impl<'a> From<&'a Context> for Reach<'a> {
    fn from(context: &'a Context) -> Self {
        Self { settings: &context.settings, resolver: &context.resolver }
    }
}

impl From<LookupError> for Stop {
    fn from(error: LookupError) -> Self {
        Self::Failed(io::Error::new(io::ErrorKind::HostUnreachable, error))
    }
}

/// Judges an address that the guest gave itself. That needs no lookup, so it comes before the policy.
pub fn judge_literal(context: &Context, host: &Host, port: u16) -> Result<(), Stop> {
    match *host {
        Host::Address(IpAddr::V4(address)) if GUEST_SIDE.contains(&address) => Err(Denial::new(
            "reserved_range",
            format!("nothing is at {address}; look the name up again"),
        )
        .into()),
        Host::Address(address) if context.settings.route(host, port).is_none() => {
            Ok(context.settings.judge(host, (address, port).into(), &context.resolver.own()?)?)
        }
        _ => Ok(()),
    }
}

/// The addresses that may be dialled for `host`: at least one.
pub async fn targets(
    context: impl Into<Reach<'_>>,
    host: &Host,
    port: u16,
) -> Result<Vec<SocketAddr>, Stop> {
    let context = context.into();
    let settings = &context.settings;
    let route = settings.route(host, port);
    let (next_host, next_port) = route.map_or((host, port), |(host, port)| (host, *port));
    let addresses = context.resolver.addresses(next_host).await?;
    let own = context.resolver.own()?;

    let (mut targets, mut denial) = (Vec::new(), None);
    for target in addresses.iter().map(|&address| SocketAddr::new(address, next_port)) {
        match if route.is_some() {
            settings.judge_route(target, &own)
        } else {
            settings.judge(host, target, &own)
        } {
            Ok(()) => targets.push(target),
            Err(refused) => denial = Some(refused),
        }
    }
    denial.filter(|_| targets.is_empty()).map_or(Ok(targets), |denial| Err(denial.into()))
}

/// Connects to `host`, directly or through the proxy. `small` asks for little kernel memory.
pub async fn connect(
    context: impl Into<Reach<'_>>,
    host: &Host,
    port: u16,
    small: bool,
) -> Result<TcpStream, Stop> {
    let context = context.into();
    let settings = &context.settings;
    let proxied =
        settings.route(host, port).is_none() && settings.proxy_for(host, port, &[], &[]).is_some();
    if !proxied {
        return Ok(connect_any(&targets(context, host, port).await?, small).await?);
    }
    let targets = match timeout(LOOKUP_PATIENCE_BEHIND_PROXY, targets(context, host, port)).await {
        Ok(Ok(targets)) => targets,
        Ok(Err(Stop::Failed(error))) if error.kind() == io::ErrorKind::HostUnreachable => {
            Vec::new()
        }
        Ok(Err(stop)) => return Err(stop),
        Err(_) => Vec::new(),
    };
    match settings.proxy_for(host, port, &targets, &context.resolver.own()?) {
        Some(proxy) => tunnel(context, proxy, host, port, small).await,
        None => Ok(connect_any(&targets, small).await?),
    }
}

/// Starts on the next address when one fails or is slow, and takes the first to answer (RFC 8305).
async fn connect_any(targets: &[SocketAddr], small: bool) -> io::Result<TcpStream> {
    let (mut untried, mut attempts) = (targets.iter(), JoinSet::new());
    let mut failure = io::Error::from(io::ErrorKind::HostUnreachable);
    loop {
        if let Some(&target) = untried.next() {
            attempts.spawn(timeout(CONNECT_TIMEOUT, connect_one(target, small)));
        }
        let patience = if untried.len() > 0 { NEXT_ADDRESS_AFTER } else { Duration::MAX };
        let Ok(finished) = timeout(patience, attempts.join_next()).await else { continue };
        let Some(finished) = finished else { return Err(failure) };
        match finished?.unwrap_or_else(|late| Err(late.into())) {
            Ok(stream) => return Ok(stream),
            // That a server refused says more than that another address has no route.
            Err(_) if failure.kind() == io::ErrorKind::ConnectionRefused => {}
            Err(error) => failure = error,
        }
    }
}

async fn connect_one(target: SocketAddr, small: bool) -> io::Result<TcpStream> {
    let socket = if target.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // The guest's own stack has done any waiting that its program wanted.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    sockopt::set_tcp_keepidle(&socket, KEEP_ALIVE)?;
    if small {
        socket.set_recv_buffer_size(SMALL_SOCKET_BUFFER)?;
        socket.set_send_buffer_size(SMALL_SOCKET_BUFFER)?;
    }
    socket.connect(target).await
}

async fn tunnel(
    context: Reach<'_>,
    proxy: &Proxy,
    host: &Host,
    port: u16,
    small: bool,
) -> Result<TcpStream, Stop> {
    let open = async {
        let addresses = context.resolver.addresses(&proxy.host).await.map_err(io::Error::other)?;
        let targets: Vec<_> =
            addresses.iter().map(|&address| SocketAddr::new(address, proxy.port)).collect();
        let mut stream = connect_any(&targets, small).await?;
        // A `Host` holds nothing that could end a line.
        let credentials =
            proxy.authorization.as_ref().map(|value| format!("Proxy-Authorization: {value}\r\n"));
        let request = format!(
            "CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n{}\r\n",
            credentials.unwrap_or_default()
        );
        stream.write_all(request.as_bytes()).await?;
        match read_status(&mut stream).await? {
            200..300 => Ok(stream),
            status => Err(io::Error::other(format!("it answered with status {status}"))),
        }
    };
    let opened = timeout(CONNECT_TIMEOUT, open).await.unwrap_or_else(|late| Err(late.into()));
    Ok(opened.map_err(|error| io::Error::other(format!("the upstream proxy failed: {error}")))?)
}

/// Reads a byte at a time, since what follows the head belongs to the guest.
async fn read_status(stream: &mut TcpStream) -> io::Result<u16> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_PROXY_ANSWER {
        head.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    let complete = response.parse(&head).is_ok_and(|status| status.is_complete());
    response.code.filter(|_| complete).ok_or_else(|| io::Error::other("its answer is not HTTP"))
}
