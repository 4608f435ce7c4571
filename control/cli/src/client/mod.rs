//! Talks to a server. Its refusals are [`Problem`](caged_api::Problem)s, inside the errors.

mod process;
mod request;
pub mod server;
mod socket;
mod streams;
mod upload;

use std::time::Duration;

use anyhow::{Context, Result};
use caged_api::Sandbox;
use reqwest::{Method, redirect};

pub use self::process::{Control, Exit, Process};
pub use self::request::{Request, problem_code};
use self::server::Server;
pub use self::socket::{Frame, Receiver, Sender};
#[cfg(feature = "host")]
pub use self::streams::Events;
pub use self::streams::Lease;
pub use self::upload::upload;

const USER_AGENT: &str = concat!("caged/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Its clones share their connections.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    server: Server,
}

impl Client {
    /// Reaches the user's server. If that is the local one, it is started unless it runs.
    pub async fn connect() -> Result<Self> {
        if let Some(client) = Self::find().await? {
            return Ok(client);
        }
        #[cfg(feature = "host")]
        return crate::host::start_server().await;
        #[cfg(not(feature = "host"))]
        anyhow::bail!(
            "this build of caged runs no sandboxes itself; name a server with `caged login URL`"
        )
    }

    /// As [`Self::connect`], but starts nothing.
    pub async fn find() -> Result<Option<Self>> {
        match server::chosen()? {
            Some(server) => Self::new(server).map(Some),
            None => server::running_locally().await,
        }
    }

    pub fn new(server: Server) -> Result<Self> {
        // It fails only if a provider is installed already.
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, but builds anywhere")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A WebSocket needs HTTP/1.1, and a redirect could take a request's secrets elsewhere.
        let mut http = reqwest::Client::builder()
            .http1_only()
            .redirect(redirect::Policy::none())
            .user_agent(USER_AGENT)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_nodelay(true);
        if server.is_local() || server.is_loopback() {
            http = http.no_proxy();
            if !server.has_tls() {
                // Reading the trust store would take longer than most commands.
                http = http.tls_certs_only([]);
            }
        }
        Ok(Self { http: http.build().context("cannot set up TLS")?, server })
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub fn get(&self, path: &[&str]) -> Request<'_> {
        self.api(Method::GET, path)
    }

    pub fn post(&self, path: &[&str]) -> Request<'_> {
        self.api(Method::POST, path)
    }

    pub fn put(&self, path: &[&str]) -> Request<'_> {
        self.api(Method::PUT, path)
    }

    pub fn delete(&self, path: &[&str]) -> Request<'_> {
        self.api(Method::DELETE, path)
    }

    /// Carries no key, so it may go to an address that is in doubt.
    pub fn health(&self) -> Request<'_> {
        Request::new(self, Method::GET, &["health"], None)
    }

    /// Looks a sandbox up by its id, its name or `last`. Only the id keeps its meaning.
    pub async fn sandbox(&self, which: &str) -> Result<Sandbox> {
        self.get(&["sandboxes", which]).fetch().await
    }

    fn api(&self, method: Method, path: &[&str]) -> Request<'_> {
        Request::new(self, method, &[&["v1"], path].concat(), self.server.key.as_deref())
    }
}
