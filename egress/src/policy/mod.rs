//! Decides what a guest may reach. Nothing here sends a packet.

mod address;
mod proxy;
mod rule;
mod settings;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::address::{own_addresses, unwrap_ipv4};
pub use self::proxy::Proxy;
pub use self::rule::{Host, ParseError, Rule};
pub use self::settings::{Route, Settings, Shields};

pub(crate) const HTTPS_PORT: u16 = 443;

/// What one sandbox was given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Every public address.
    Full,
    /// What one of these rules matches.
    Allowlist(Arc<[Rule]>),
    /// Nothing.
    None,
}

/// Why something is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    /// The rule's name.
    pub rule: &'static str,
    /// A sentence for a person, or a model, that ran into it.
    pub reason: String,
}

impl Denial {
    /// A denial under this rule.
    pub fn new(rule: &'static str, reason: impl Into<String>) -> Self {
        Self { rule, reason: reason.into() }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (rule: {})", self.reason, self.rule)
    }
}

impl Policy {
    /// What both this and one of the `ceiling`'s rules allow.
    #[must_use]
    pub fn under(self, ceiling: &[Rule]) -> Self {
        let rules: Arc<[Rule]> = match self {
            Self::Full => ceiling.into(),
            Self::Allowlist(own) => own
                .iter()
                .flat_map(|rule| ceiling.iter().filter_map(|top| top.meet(rule)))
                .collect(),
            Self::None => Arc::default(),
        };
        if rules.is_empty() { Self::None } else { Self::Allowlist(rules) }
    }

    /// Judges a flow or, without a port, a lookup.
    pub(crate) fn judge(&self, host: &Host, port: Option<u16>) -> Result<(), Denial> {
        match self {
            Self::Full => Ok(()),
            Self::None => Err(Denial::new("none", "this sandbox has no network")),
            Self::Allowlist(rules) if rules.iter().any(|rule| rule.matches(host, port)) => Ok(()),
            Self::Allowlist(_) => {
                let port = port.map(|port| format!(":{port}")).unwrap_or_default();
                Err(Denial::new(
                    "allowlist",
                    format!("{host}{port} is not on this sandbox's allowlist"),
                ))
            }
        }
    }

    /// Judges UDP, in which no name can be checked.
    pub(crate) fn judge_udp(&self, host: &Host, port: u16) -> Result<(), Denial> {
        self.judge(host, Some(port))?;
        if port == HTTPS_PORT && self.binds_names() && matches!(host, Host::Name(_)) {
            return Err(Denial::new("quic", "QUIC could ask for another name; use TCP"));
        }
        Ok(())
    }

    /// Whether a connection to a name may ask its server for that name only.
    pub(crate) fn binds_names(&self) -> bool {
        *self != Self::Full
    }
}

#[cfg(test)]
mod tests;
