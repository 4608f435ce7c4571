//! Listens, on a thread of its own.

use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::{io, thread};

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::LazyConfigAcceptor;

use crate::answer::Model;
use crate::tls::Authority;
use crate::{Reply, Request};

/// A scripted model on a loopback port. Dropping it closes the port and every connection.
pub struct Server {
    address: SocketAddr,
    model: Arc<Model>,
    authority: Option<Arc<Authority>>,
    _stop: oneshot::Sender<()>,
}

impl Server {
    /// Serves HTTP/1.1 and 2 over TLS, under any host name. A request without `key`, or with another
    /// beside it, gets 401. Each call runs `script` on a thread of its own, so it may block.
    pub fn https(
        key: &str,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Self::start(Model::new(key, script), Some(Authority::new().map_err(io::Error::other)?))
    }

    /// As [`https`](Self::https), in plain HTTP/1.1.
    pub fn http(
        key: &str,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> io::Result<Self> {
        Self::start(Model::new(key, script), None)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The certificate to trust. Empty for plain HTTP.
    pub fn ca_pem(&self) -> &str {
        self.authority.as_ref().map_or("", |authority| &authority.pem)
    }

    /// Every request so far, in order of arrival: refused ones and those still held too.
    pub fn requests(&self) -> Vec<Request> {
        self.model.seen().requests.clone()
    }

    /// The requests that are model calls.
    pub fn calls(&self) -> Vec<Request> {
        self.requests().into_iter().filter(|request| request.format.is_some()).collect()
    }

    fn start(model: Model, authority: Option<Authority>) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, model, authority) =
            (listener.local_addr()?, Arc::new(model), authority.map(Arc::new));
        let accepting = accept(listener, Arc::clone(&model), authority.clone());
        let (stop, stopped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        thread::Builder::new().name("scripted-model".into()).spawn(move || {
            runtime.spawn(accepting);
            runtime.block_on(stopped).ok();
            // A script may be blocked for good.
            runtime.shutdown_background();
        })?;
        Ok(Self { address, model, authority, _stop: stop })
    }
}

async fn accept(
    listener: std::net::TcpListener,
    model: Arc<Model>,
    authority: Option<Arc<Authority>>,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(serve(stream, Arc::clone(&model), authority.clone()));
    }
}

async fn serve(
    stream: TcpStream,
    model: Arc<Model>,
    authority: Option<Arc<Authority>>,
) -> Result<(), Box<dyn Error + Send + Sync>> {
    stream.set_nodelay(true)?;
    let service = service_fn(move |request| Arc::clone(&model).answer(request));
    let Some(authority) = authority else {
        return Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await?);
    };
    let greeted = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await?;
    let config = authority.config_for(greeted.client_hello().server_name())?;
    let stream = greeted.into_stream(config).await?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let stream = TokioIo::new(stream);
    if is_http2 {
        Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await?)
    } else {
        Ok(http1::Builder::new().serve_connection(stream, service).await?)
    }
}
