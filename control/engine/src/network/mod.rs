//! A sandbox's network: what it was given, and what it did.

mod authority;
mod events;
pub(crate) mod roots;

use std::sync::Arc;

use caged_egress::{Policy, Rule, Shields};
use serde::{Deserialize, Serialize};

pub(crate) use self::authority::{SharedTls, Tls};
pub(crate) use self::events::EventSink;
use crate::error::{Error, Result};
use crate::record::entry;

/// The most entries in an allowlist. Each flow is compared with all of them.
const MAX_ENTRIES: usize = 4096;

/// What a sandbox may reach. In every mode, the host and private networks are refused unless the
/// operator has named them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Network {
    /// Every public address.
    #[default]
    Full,
    /// Only these: each a name, `*.name`, address or CIDR range, with an optional `:port`. Letter
    /// case, a final dot, and the rest of a pasted URL do not matter.
    Allowlist(Vec<String>),
    /// Nothing.
    None,
}

impl Network {
    /// An [`Self::Allowlist`] of these entries.
    pub fn allowlist(entries: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Allowlist(entries.into_iter().map(Into::into).collect())
    }

    /// Its policy, with `extra` entries if it is an allowlist.
    pub(crate) fn policy_with(&self, extra: &[String]) -> Result<Policy> {
        match (self, self.policy()?) {
            (Self::Allowlist(own), _) => Self::Allowlist([own, extra].concat()).policy(),
            (_, policy) => Ok(policy),
        }
    }

    pub(crate) fn policy(&self) -> Result<Policy> {
        match self {
            Self::Full => Ok(Policy::Full),
            Self::None => Ok(Policy::None),
            Self::Allowlist(entries) if !(1..=MAX_ENTRIES).contains(&entries.len()) => {
                Err(Error::Invalid(format!(
                    "an allowlist takes 1 to {MAX_ENTRIES} entries; to reach nothing, use the mode none"
                )))
            }
            Self::Allowlist(entries) => {
                let rules =
                    entries.iter().map(|entry| entry.parse::<Rule>()).collect::<Result<_, _>>();
                rules
                    .map(Policy::Allowlist)
                    .map_err(|error| Error::Invalid(format!("the allowlist entry {error}")))
            }
        }
    }
}

/// A policy as the record has it.
pub(crate) fn describe(policy: &Policy) -> entry::Mode {
    let (network_mode, allowlist) = match policy {
        Policy::Full => ("full", None),
        Policy::Allowlist(rules) => {
            ("allowlist", Some(rules.iter().map(Rule::to_string).collect()))
        }
        Policy::None => ("none", None),
    };
    entry::Mode { network_mode, allowlist }
}

/// Keeps every sandbox of an [`Engine`](crate::Engine) away from one of the host's ports, until it
/// is dropped.
#[derive(Debug)]
#[must_use]
pub struct Shield {
    shields: Arc<Shields>,
    port: u16,
}

impl Shield {
    pub(crate) fn raise(shields: &Arc<Shields>, port: u16) -> Self {
        shields.raise(port);
        Self { shields: Arc::clone(shields), port }
    }
}

impl Drop for Shield {
    fn drop(&mut self) {
        self.shields.lower(self.port);
    }
}
