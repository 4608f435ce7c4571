//! The proxy: ends TLS and HTTP for hosts that are metered or that a secret is bound to.
//!
//! Every request is read, judged and written anew on a connection of the proxy's own, which is
//! opened when the first one needs it. All other hosts are relayed unread.

mod allowance;
mod authority;
mod call;
mod credentials;
mod errand;
mod guest;
mod headers;
mod mask;
mod problem;
mod queue;
mod response;
mod roots;
mod session;
mod tasks;
mod upstream;
mod visitor;
mod websocket;
mod wire;

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use caged_meter::{ModelHosts, Prices, Standing};
use rustls::crypto::CryptoProvider;

use self::allowance::Allowance;
pub use self::authority::{Authority, AuthorityError};
pub use self::errand::Errand;
pub(crate) use self::guest::serve;
pub use self::roots::Roots;
pub(crate) use self::visitor::{Visit, receive};
use crate::{Host, Warden};

/// The protocols' names in a TLS handshake.
const H2: &[u8] = b"h2";
const HTTP_1: &[u8] = b"http/1.1";

/// The most requests that a guest has under way. Each may take a socket of the host's.
const MAX_REQUESTS: usize = 256;

/// The most bytes of its calls and their replies that are held at once.
const MAX_HELD_BYTES: usize = 256 << 20;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Body = Pin<Box<dyn hyper::body::Body<Data = Bytes, Error = Error>>>;

/// What the proxy works with.
pub struct Interception {
    /// Who holds the guest's secrets and its money.
    pub warden: Arc<dyn Warden>,
    /// Whom the guest trusts.
    pub authority: Arc<Authority>,
    /// Whom the proxy trusts.
    pub roots: Arc<Roots>,
    /// The hosts that serve models.
    pub model_hosts: Arc<ModelHosts>,
    /// What their calls cost.
    pub prices: Arc<Prices>,
    /// Whether a settled call holds its prompt and its reply.
    pub keep_prompts: bool,
}

impl Interception {
    /// What is known of `host` as a server of models. Without a `port`, on any.
    pub(crate) fn standing(&self, host: &Host, port: Option<u16>) -> Option<Standing> {
        self.model_hosts.find(&host.to_string(), port)
    }

    /// Whether a connection to this host and port is the proxy's.
    pub(crate) fn covers(&self, host: &Host, port: u16) -> bool {
        let secrets = self.warden.secrets();
        let mut bindings = secrets.iter().flat_map(|secret| &secret.bindings);
        matches!(self.standing(host, Some(port)), Some(Standing::Metered { .. }))
            || bindings.any(|binding| binding.rule.matches(host, Some(port)))
    }
}

/// What all of one guest's intercepted connections share.
pub(crate) struct Allowances {
    requests: Allowance,
    bytes: Allowance,
}

impl Default for Allowances {
    fn default() -> Self {
        Self { requests: Allowance::new(MAX_REQUESTS), bytes: Allowance::new(MAX_HELD_BYTES) }
    }
}

/// How much a connection buffers in each place: little, once its guest has many.
fn buffer_len(crowded: bool) -> u32 {
    if crowded { 32 << 10 } else { 256 << 10 }
}

fn crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is a small build")]
    Arc::new(rustls::crypto::ring::default_provider())
}

/// An error with its causes, which hyper's own text leaves out.
fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
