//! Blocking HTTP to one registry, with the host's trust store and proxy variables.

use std::error::Error;
use std::io::{self, Cursor, Read};
use std::iter;
use std::time::Duration;

use futures_util::stream::{Fuse, Stream, StreamExt};
use oci_client::client::{ClientConfig, ClientProtocol};
use reqwest::{RequestBuilder, Response, StatusCode};
use tokio::runtime::{self, Runtime};

use super::location;
use crate::error::excerpt;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a transfer may stall.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const USER_AGENT: &str = concat!("caged/", env!("CARGO_PKG_VERSION"));

pub(super) struct Transport {
    registry: String,
    /// As in Docker, only such a registry may speak plain HTTP, and it is never behind a proxy.
    is_loopback: bool,
    http: reqwest::Client,
    /// Gone only while this is dropped.
    runtime: Option<Runtime>,
}

impl Transport {
    /// Takes `HOST[:PORT]`.
    pub(super) fn new(registry: &str) -> io::Result<Self> {
        // oci-client can use no provider but the process's. One that is there already stays.
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is a small build"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let is_loopback = location::is_loopback(registry);
        let http = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .user_agent(USER_AGENT);
        let http = if is_loopback { http.no_proxy() } else { http.https_only(true) };
        Ok(Self {
            registry: registry.into(),
            is_loopback,
            http: http.build().map_err(|error| broken(root_cause(&error)))?,
            runtime: Some(runtime::Builder::new_current_thread().enable_all().build()?),
        })
    }

    /// Returns the origin at which a registry answers, and whether it wants a login, or else why
    /// there is none. A firewall's error page is no registry.
    pub(super) fn greet(&self) -> Result<(String, bool), String> {
        let greet = |scheme| {
            let origin = format!("{scheme}://{}", self.registry);
            let response = self.send(self.get(&format!("{origin}/v2/")).timeout(GREETING_TIMEOUT));
            match response.map(|response| response.status()) {
                Ok(StatusCode::OK) => Ok((origin, false)),
                Ok(StatusCode::UNAUTHORIZED) => Ok((origin, true)),
                Ok(status) => Err(format!("{origin}: {status}")),
                Err(error) => Err(format!("{origin}: {error}")),
            }
        };
        match greet("https") {
            Err(secure) if self.is_loopback => {
                greet("http").map_err(|plain| format!("{secure}; {plain}"))
            }
            result => result,
        }
    }

    /// A client with the same settings, for the `origin` that answered.
    pub(super) fn oci_client(&self, origin: &str) -> io::Result<oci_client::Client> {
        let plain = origin.strip_prefix("http://").map(str::to_owned);
        let config = ClientConfig {
            protocol: ClientProtocol::HttpsExcept(plain.into_iter().collect()),
            connect_timeout: Some(CONNECT_TIMEOUT),
            read_timeout: Some(READ_TIMEOUT),
            user_agent: USER_AGENT,
            // The one way to turn off the environment's proxies is to name one that is never used.
            http_proxy: self.is_loopback.then(|| origin.into()),
            no_proxy: Some("*,0.0.0.0/0,::/0".into()),
            ..ClientConfig::default()
        };
        config.try_into().map_err(|error| broken(root_cause(&error)))
    }

    pub(super) fn get(&self, url: &str) -> RequestBuilder {
        self.http.get(url)
    }

    pub(super) fn send(&self, request: RequestBuilder) -> io::Result<Response> {
        // Sending sets timers at once, so it must begin within the runtime.
        self.wait(async { request.send().await }).map_err(|error| broken(root_cause(&error)))
    }

    pub(super) fn within<T>(&self, time: Duration, work: impl Future<Output = T>) -> io::Result<T> {
        let result = self.wait(async { tokio::time::timeout(time, work).await });
        result.map_err(|_| broken("the registry stopped answering".into()))
    }

    pub(super) fn body(&self, response: Response) -> impl Read + use<'_> {
        self.read(response.bytes_stream().boxed())
    }

    pub(super) fn read<S, B, E>(&self, chunks: S) -> Body<'_, Fuse<S>, B>
    where
        S: Stream<Item = Result<B, E>>,
        B: Default,
    {
        Body { transport: self, chunks: chunks.fuse(), chunk: Cursor::default() }
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("the runtime lives as long as this").block_on(work)
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        // Otherwise this would wait for a name lookup that has long timed out.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// A stream of chunks, as a blocking reader.
pub(super) struct Body<'a, S, B> {
    transport: &'a Transport,
    chunks: S,
    chunk: Cursor<B>,
}

impl<S, B, E> Read for Body<'_, S, B>
where
    S: Stream<Item = Result<B, E>> + Unpin,
    B: AsRef<[u8]>,
    E: Error + 'static,
{
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().as_ref().len() as u64 {
            let Some(chunk) = self.transport.wait(self.chunks.next()) else { break };
            self.chunk = Cursor::new(chunk.map_err(|error| broken(root_cause(&error)))?);
        }
        self.chunk.read(buffer)
    }
}

/// A failure on the way, as opposed to one in the content or on the host's disk.
pub(super) fn broken(reason: String) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, reason)
}

/// The errors above it only say that a request failed, and their URLs may hold tokens.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    excerpt(&iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error))
}
