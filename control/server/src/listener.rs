//! Accepts connections, with or without TLS.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use caged_common::lock;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::Error;
use crate::crowding::Crowding;
use crate::linger::Lingering;
use crate::settings::Settings;

/// How long a connection gets for its handshake, and for each request's header.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    crowding: Crowding,
    pub address: SocketAddr,
    pub activity: Arc<Activity>,
}

/// When the server was last wanted. Each open connection holds a clone.
pub struct Activity(Mutex<Instant>);

/// Who made a request.
#[derive(Clone, Copy)]
pub struct Peer(pub SocketAddr);

impl Activity {
    pub fn touch(&self) {
        *lock(&self.0) = Instant::now();
    }

    pub fn idle_for(self: &Arc<Self>) -> Duration {
        if Arc::strong_count(self) > 1 { Duration::ZERO } else { lock(&self.0).elapsed() }
    }
}

impl Listener {
    pub async fn bind(address: SocketAddr, settings: &Settings) -> Result<Self, Error> {
        let tls = match (&settings.tls_cert, &settings.tls_key) {
            (None, None) => None,
            (Some(cert), Some(key)) => Some(acceptor(cert, key)?),
            _ => return Err(Error::Invalid("TLS needs both tls_cert and tls_key".into())),
        };
        let failed = || Error::io(format!("listen on {address} (--listen chooses another)"));
        let socket = TcpListener::bind(address).await.map_err(failed())?;
        let address = socket.local_addr().map_err(failed())?;
        let crowding = Crowding::new(settings.connections);
        Ok(Self {
            socket,
            tls,
            crowding,
            address,
            activity: Arc::new(Activity(Instant::now().into())),
        })
    }

    /// Dropping the future drops every request, and so each sandbox that is still being made.
    pub async fn serve(&self, router: Router) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Some(_) = connections.join_next() => continue,
            };
            let Ok((stream, peer)) = accepted.inspect_err(|error| tracing::warn!(%error, "accept"))
            else {
                // Out of descriptors, most likely, until some connection ends.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Some(seat) = self.crowding.seat(peer.ip()) else {
                // With TLS, saying why would take a handshake.
                if self.tls.is_none() {
                    self.crowding.turn_away(stream);
                }
                continue;
            };
            // It fails only for a connection that is gone.
            let _ = stream.set_nodelay(true);
            let stream = Lingering::new(stream, seat);
            let (router, tls, activity) = (router.clone(), self.tls.clone(), self.activity.clone());
            connections.spawn(async move {
                match tls {
                    None => serve_one(stream, Peer(peer), router).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) =
                            tokio::time::timeout(PATIENCE, tls.accept(stream)).await
                        {
                            serve_one(stream, Peer(peer), router).await;
                        }
                    }
                }
                activity.touch();
            });
        }
    }
}

/// HTTP/1.1 only: with HTTP/2, a browser would send previews and the API down one connection.
async fn serve_one(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: Peer,
    router: Router,
) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<_>| {
        request.extensions_mut().insert(peer);
        router.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    // How a client leaves is its own affair.
    let _ = builder.serve_connection(TokioIo::new(stream), service).with_upgrades().await;
}

fn acceptor(cert: &Path, key: &Path) -> Result<TlsAcceptor, Error> {
    let unusable = |path: &Path, error: &dyn std::fmt::Display| {
        Error::Invalid(format!("cannot use {} for TLS ({error}); give a PEM file", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
    let chain = chain.map_err(|error| unusable(cert, &error))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, &error))?;
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is a small build")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|error| unusable(cert, &error))?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
