//! The guest's side of an intercepted connection: the handshake, then HTTP.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::time::SystemTime;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_rustls::LazyConfigAcceptor;

use super::session::{Session, Target};
use super::tasks::Tasks;
use super::upstream::Upstream;
use super::wire::{Io, Wire};
use super::{H2, buffer_len};
use crate::event::Report;
use crate::flow::{Stop, bypass, refusal};
use crate::inspect::Dialect;
use crate::stack::{Knock, Stream};
use crate::{Context, Denial, Host};

/// The most streams on an HTTP/2 connection, and on one of a guest that has many.
const MAX_STREAMS: u32 = 100;
const CROWDED_STREAMS: u32 = 8;
const MAX_HEAD_BYTES: u32 = 64 << 10;

/// Serves a connection until the guest has gone, and its calls to models have ended.
pub async fn serve(
    context: &Rc<Context>,
    knock: Knock,
    host: &Host,
    report: &Rc<Report>,
) -> Result<(), Stop> {
    let (port, crowded) = (knock.ends.remote.port(), knock.is_crowded());
    let guest = Rc::new(knock.accept());
    let (links, calls) = (Tasks::default(), Tasks::default());
    let converse = async {
        let Some(dialect) = dialect_of(&guest).await else { return Ok(()) };
        let target = Target { host: host.clone(), port, tls: dialect == Dialect::Tls, crowded };
        let (io, is_h2) = match open(context, &guest, &target, report).await {
            Ok(opened) => opened,
            Err(Stop::Denied(denial)) => {
                report.deny(denial.clone());
                refusal::answer(&guest, dialect, &denial).await;
                return Ok(());
            }
            Err(failed) => return Err(failed),
        };
        let upstream = Upstream::new(links.spawner(), is_h2);
        let session = Rc::new(Session::new(context, target, report, upstream, calls.spawner()));
        if is_h2 {
            serve_h2(io, &session).await?
        } else {
            serve_h1(io, &session).await?
        }
        refusal::linger(&guest).await;
        Ok(())
    };
    let outcome = tokio::select! {
        biased;
        outcome = converse => outcome,
        () = guest.lost() => Ok(()),
    };
    drop(guest);
    calls.finish().await;
    outcome
}

async fn dialect_of(guest: &Stream) -> Option<Dialect> {
    let mut first = None;
    guest.readable().await.ok().filter(|&has_bytes| has_bytes)?;
    let peek = |bytes: &[u8]| {
        first = bytes.first().copied();
        Ok::<_, io::Error>(0)
    };
    guest.consume(peek).ok()?;
    first.map(Dialect::of)
}

/// Returns what HTTP is spoken over, and whether that is HTTP/2.
async fn open(
    context: &Context,
    guest: &Rc<Stream>,
    target: &Target,
    report: &Rc<Report>,
) -> Result<(Box<dyn Io>, bool), Stop> {
    bypass::judge_dialect(context, &target.host, target.port, target.tls)?;
    let wire = Wire { stream: Rc::clone(guest), report: Rc::clone(report) };
    if !target.tls {
        return Ok((Box::new(wire), false));
    }
    let failed = |error: io::Error| {
        io::Error::other(format!("the sandbox's TLS handshake with the proxy failed: {error}"))
    };
    // rustls reads 4 KiB at a time.
    let len = buffer_len(target.crowded) as usize;
    let wire = BufReader::with_capacity(len, wire);
    let start = LazyConfigAcceptor::new(Acceptor::default(), wire).await.map_err(failed)?;
    judge_server_name(&target.host, start.client_hello().server_name())?;
    let config = context.interception.authority.pose_as(&target.host, SystemTime::now());
    let mut tls = start.into_stream(config.map_err(io::Error::other)?).await.map_err(failed)?;
    tls.get_mut().1.set_buffer_limit(Some(len));
    let is_h2 = tls.get_ref().1.alpn_protocol() == Some(H2);
    Ok((Box::new(tls), is_h2))
}

fn judge_server_name(host: &Host, name: Option<&str>) -> Result<(), Denial> {
    let what = match (host, name.map(Host::parse)) {
        (Host::Address(_), None) => return Ok(()),
        (_, Some(Some(claimed))) if claimed == *host => return Ok(()),
        (_, Some(Some(claimed))) => format!("asked for {claimed}"),
        _ => "named no server in its TLS handshake".into(),
    };
    Err(Denial::new("name_mismatch", format!("a connection to {host} {what}")))
}

pub async fn serve_h1(io: Box<dyn Io>, session: &Rc<Session>) -> Result<(), Stop> {
    let service = service_fn(|request| {
        let session = Rc::clone(session);
        Box::pin(async move { Ok::<_, Infallible>(session.answer(request).await) })
    });
    let mut connection = http1::Builder::new()
        .preserve_header_case(true)
        .title_case_headers(true)
        .auto_date_header(false)
        .max_buf_size(buffer_len(session.target.crowded).max(MAX_HEAD_BYTES) as usize)
        .serve_connection(TokioIo::new(io), service);
    if let Err(error) = poll_fn(|context| connection.poll_without_shutdown(context)).await {
        return judge_end(&error);
    }
    let http1::Parts { io, read_buf, .. } = connection.into_parts();
    let mut io = io.into_inner();
    if let Some(tunnel) = session.take_tunnel() {
        let (from_guest, to_guest) = tokio::io::split(io);
        return session.carry(tunnel, (&read_buf[..]).chain(from_guest), to_guest).await;
    }
    // A guest that has gone needs no farewell.
    let _ = io.shutdown().await;
    Ok(())
}

async fn serve_h2(io: Box<dyn Io>, session: &Rc<Session>) -> Result<(), Stop> {
    let service = service_fn(|request| {
        let session = Rc::clone(session);
        Box::pin(async move { Ok::<_, Infallible>(session.answer(request).await) })
    });
    let (streams, len) = (Tasks::default(), buffer_len(session.target.crowded));
    let connection = http2::Builder::new(streams.spawner())
        .auto_date_header(false)
        .max_concurrent_streams(if session.target.crowded { CROWDED_STREAMS } else { MAX_STREAMS })
        .max_header_list_size(MAX_HEAD_BYTES)
        .initial_stream_window_size(len * 2)
        .initial_connection_window_size(len * 4)
        .max_send_buf_size(len as usize)
        .serve_connection(TokioIo::new(io), service);
    connection.await.or_else(|error| judge_end(&error))
}

/// Clients hang up in every way, and that is no failure. A failure resets the connection, so that
/// a response which broke off cannot pass for a whole one.
fn judge_end(error: &hyper::Error) -> Result<(), Stop> {
    let reason = match std::error::Error::source(error) {
        _ if error.is_parse() => format!("the sandbox sent what is not HTTP: {error}"),
        Some(cause) if error.is_user() => cause.to_string(),
        _ => return Ok(()),
    };
    Err(io::Error::other(reason).into())
}
