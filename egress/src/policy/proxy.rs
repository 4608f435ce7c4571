//! The upstream proxy, as `HTTPS_PROXY` and `NO_PROXY` describe it.

use std::fmt;

use base64::Engine;
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Host, ParseError, Rule};

/// An HTTP proxy that opens tunnels with `CONNECT`.
#[derive(Clone)]
pub struct Proxy {
    pub(crate) host: Host,
    pub(crate) port: u16,
    /// The value of `Proxy-Authorization`.
    pub(crate) authorization: Option<String>,
    /// What is reached directly. `None` means everything.
    exempt: Option<Vec<Rule>>,
}

impl Proxy {
    /// Reads a proxy's URL, and the list of hosts that bypass it.
    pub fn new(url: &str, no_proxy: &str) -> Result<Self, ParseError> {
        let url = url.trim();
        // The error must not repeat a password.
        let shown = url.rsplit('@').next().unwrap_or_default();
        let invalid =
            || ParseError::new(shown, "a plain HTTP proxy, as in http://proxy.example:3128");
        let url = if url.contains("://") {
            Url::parse(url)
        } else {
            Url::parse(&format!("http://{url}"))
        };
        let url = url.ok().filter(|url| url.scheme() == "http").ok_or_else(invalid)?;

        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let authorization = (credentials != ":").then(|| {
            let credentials: Vec<u8> = percent_decode_str(&credentials).collect();
            format!("Basic {}", base64::prelude::BASE64_STANDARD.encode(credentials))
        });
        Ok(Self {
            host: url.host_str().and_then(Host::parse).ok_or_else(invalid)?,
            port: url.port_or_known_default().ok_or_else(invalid)?,
            authorization,
            exempt: exemptions(no_proxy),
        })
    }

    /// Whether `host` is reached through it. Without a `port`, whether it is on every port.
    pub(crate) fn serves(&self, host: &Host, port: Option<u16>) -> bool {
        self.exempt.as_ref().is_some_and(|rules| !rules.iter().any(|rule| rule.matches(host, port)))
    }
}

/// As in curl, a name covers those under it too, and what makes no sense matches nothing.
fn exemptions(no_proxy: &str) -> Option<Vec<Rule>> {
    let mut rules = Vec::new();
    for entry in no_proxy.split([',', ' ']).filter(|entry| !entry.is_empty()) {
        if entry == "*" {
            return None;
        }
        let entry = entry.trim_start_matches(['*', '.']);
        rules.extend([entry.parse::<Rule>(), format!("*.{entry}").parse()].into_iter().flatten());
    }
    Some(rules)
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Proxy({}:{})", self.host, self.port)
    }
}
