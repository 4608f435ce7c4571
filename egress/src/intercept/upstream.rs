//! The proxy's own connections to a host, on behalf of one connection of the guest's.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::session::{Session, Target};
use super::tasks::Spawner;
use super::wire::Io;
use super::{Body, H2, Roots, buffer_len, explain, headers};
use crate::Host;
use crate::flow::{Stop, bypass, dial};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: u32 = 128 << 10;

pub struct Upstream {
    links: Spawner,
    /// HTTP/2 is offered only for a guest that speaks it, and until the server declines.
    offer_h2: Cell<bool>,
    /// Locked while it is opened, so that requests that come together share it.
    shared: Mutex<Option<http2::SendRequest<Body>>>,
    idle: Rc<RefCell<Option<http1::SendRequest<Body>>>>,
}

/// A connection that can take a request.
pub enum Line {
    H1(http1::SendRequest<Body>),
    H2(http2::SendRequest<Body>),
}

/// A request got no response.
pub struct Unanswered {
    pub reason: String,
    /// Whether the server may have seen it.
    pub may_have_left: bool,
}

impl From<TrySendError<Request<Body>>> for Unanswered {
    fn from(error: TrySendError<Request<Body>>) -> Self {
        Self { may_have_left: error.message().is_none(), reason: explain(error.error()) }
    }
}

impl From<hyper::http::Error> for Unanswered {
    fn from(error: hyper::http::Error) -> Self {
        Self { may_have_left: false, reason: error.to_string() }
    }
}

impl Upstream {
    pub fn new(links: Spawner, offer_h2: bool) -> Self {
        Self { links, offer_h2: offer_h2.into(), shared: Mutex::default(), idle: Rc::default() }
    }

    /// Finds a connection, or opens one. Nothing of a request has left when this is cancelled.
    pub async fn line(&self, session: &Session) -> Result<Line, Stop> {
        let mut shared = self.shared.lock().await;
        if !self.offer_h2.get() {
            drop(shared);
            let idle = self.idle.take().filter(http1::SendRequest::is_ready);
            return if let Some(idle) = idle {
                Ok(Line::H1(idle))
            } else {
                self.open(session).await
            };
        }
        if let Some(sender) = shared.clone().filter(|sender| !sender.is_closed()) {
            return Ok(Line::H2(sender));
        }
        let line = self.open(session).await?;
        match &line {
            Line::H2(sender) => *shared = Some(sender.clone()),
            Line::H1(_) => self.offer_h2.set(false),
        }
        Ok(line)
    }

    pub async fn send(
        &self,
        line: Line,
        target: &Target,
        mut head: Parts,
        body: Body,
    ) -> Result<Response<Incoming>, Unanswered> {
        match line {
            Line::H2(mut sender) => {
                headers::address_h2(&mut head, &target.authority())?;
                Ok(sender.try_send_request(Request::from_parts(head, body)).await?)
            }
            Line::H1(mut sender) => {
                headers::address_h1(&mut head, &target.authority(), &body)?;
                let response = sender.try_send_request(Request::from_parts(head, body)).await?;
                let idle = Rc::clone(&self.idle);
                // It is ready again when the response has been read.
                self.links.spawn(async move {
                    sender.ready().await.map(|()| idle.replace(Some(sender)))
                });
                Ok(response)
            }
        }
    }

    async fn open(&self, session: &Session) -> Result<Line, Stop> {
        let (context, target) = (&*session.context, &session.target);
        let socket = match session.provider {
            Some(_) => dial::connect(context, &target.host, target.port, target.crowded).await?,
            None => bypass::connect(context, &target.host, target.port, target.crowded).await?,
        };
        session.report.note(|event| event.address = socket.peer_addr().ok());
        let greeting = self.greet(socket, target, &context.interception.roots);
        Ok(tokio::time::timeout(HANDSHAKE_TIMEOUT, greeting).await.map_err(io::Error::from)??)
    }

    async fn greet(&self, socket: TcpStream, target: &Target, roots: &Roots) -> io::Result<Line> {
        let len = buffer_len(target.crowded);
        let (io, is_h2): (Box<dyn Io + Send>, _) = if target.tls {
            let name = match &target.host {
                Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
                Host::Address(address) => (*address).into(),
            };
            let connector = roots.connector(self.offer_h2.get()).map_err(io::Error::other)?;
            // rustls reads 4 KiB at a time.
            let socket = BufReader::with_capacity(len as usize, socket);
            let mut tls =
                connector.connect(name, socket).await.map_err(|error| with_mend(&error))?;
            tls.get_mut().1.set_buffer_limit(Some(len as usize));
            let is_h2 = tls.get_ref().1.alpn_protocol() == Some(H2);
            (Box::new(tls), is_h2)
        } else {
            (Box::new(socket), false)
        };

        // A connection's failure is also that of its requests, which report it.
        if is_h2 {
            let mut builder = http2::Builder::new(self.links.clone());
            builder.initial_stream_window_size(len * 8).initial_connection_window_size(len * 16);
            builder.max_send_buf_size(len as usize).max_header_list_size(MAX_HEAD_BYTES);
            let (sender, link) =
                builder.handshake(TokioIo::new(io)).await.map_err(io::Error::other)?;
            self.links.spawn(link);
            return Ok(Line::H2(sender));
        }
        let mut builder = http1::Builder::new();
        builder.preserve_header_case(true).title_case_headers(true);
        builder.max_buf_size(len.max(MAX_HEAD_BYTES) as usize);
        let (sender, link) = builder.handshake(TokioIo::new(io)).await.map_err(io::Error::other)?;
        self.links.spawn(link.with_upgrades());
        Ok(Line::H1(sender))
    }
}

fn with_mend(error: &io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(why)) => io::Error::other(format!(
            "its certificate is not trusted ({why}); the operator can name a root under extra_ca in config.toml"
        )),
        _ => io::Error::other(format!("the TLS handshake failed: {error}")),
    }
}
