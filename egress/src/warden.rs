//! What the stack asks of whoever holds a guest's secrets and its money.

use std::fmt;
use std::pin::Pin;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use caged_meter::Call;
use caged_notation::Money;

use crate::{Denial, ParseError, Rule};

/// The answer to a request to spend, which may take long.
pub type Admission = Pin<Box<dyn Future<Output = Result<Box<dyn Ticket>, Denial>> + Send>>;

/// Is asked on the network's thread, so no call may block.
pub trait Warden: Send + Sync {
    /// The guest's secrets as they are now.
    fn secrets(&self) -> Arc<[Secret]>;

    /// Whether its spending has a limit, so that nothing may go unmetered.
    fn has_limit(&self) -> bool;

    /// Waits until a call to `host` that costs at most `worst` may leave.
    fn admit(self: Arc<Self>, host: String, worst: Money) -> Admission;
}

/// Leave for one call. Dropping it says that the call never left.
pub trait Ticket: Send {
    /// Charges the call. `latency` is the time to the response's first byte.
    fn settle(self: Box<Self>, call: Call, latency: Option<Duration>);
}

/// A credential that the guest knows only by its placeholder.
#[derive(Clone)]
pub struct Secret {
    /// What the guest sends.
    pub placeholder: String,
    /// What its hosts get instead.
    pub value: String,
    /// Its hosts.
    pub bindings: Vec<Binding>,
}

/// Where a secret may go: `name`, `*.name` or an address, with a `:port` if that is not 443.
/// With `http://` in front it goes unencrypted, and the default port is 80.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    /// The hosts. It always has a port.
    pub rule: Rule,
    /// Whether they are spoken to without TLS.
    pub plain: bool,
}

impl FromStr for Binding {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let plain = text.trim().to_ascii_lowercase().starts_with("http://");
        Ok(Self { rule: text.parse::<Rule>()?.or_port(if plain { 80 } else { 443 }), plain })
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, usual) = if self.plain { ("http://", ":80") } else { ("", ":443") };
        let rule = self.rule.to_string();
        write!(f, "{scheme}{}", rule.strip_suffix(usual).unwrap_or(&rule))
    }
}
