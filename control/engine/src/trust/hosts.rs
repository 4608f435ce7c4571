//! The hosts that a sandbox is expected to use. Nothing that its workload does adds to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use caged_egress::Rule;
use caged_meter::ModelHosts;

use crate::operator::Operator;
use crate::sandbox::{Spec, host_of};
use crate::{Network, SandboxInfo};

/// Each flow is compared with all of them, and a caller can give one allowlist after another.
const MAX_RULES: usize = 16_384;

#[derive(Clone, Default)]
pub struct KnownHosts {
    providers: Arc<ModelHosts>,
    /// By their text, so that each is there once.
    rules: BTreeMap<String, Rule>,
}

impl KnownHosts {
    pub fn new(info: &SandboxInfo, spec: &Spec, operator: &Operator) -> Self {
        let mut hosts = Self { providers: Arc::clone(&operator.model_hosts), ..Self::default() };
        hosts.add(operator.trust.known_hosts.iter().map(Rule::to_string));
        hosts.add(&spec.known_hosts);
        hosts.add(info.repo.as_deref().and_then(host_of));
        if let Network::Allowlist(entries) = &info.network {
            hosts.add(entries);
        }
        hosts
    }

    /// Takes allowlist entries.
    pub fn add(&mut self, entries: impl IntoIterator<Item = impl AsRef<str>>) {
        let rules = entries.into_iter().filter_map(|entry| entry.as_ref().parse::<Rule>().ok());
        for rule in rules {
            if self.rules.len() < MAX_RULES {
                self.rules.insert(rule.to_string(), rule);
            }
        }
    }

    /// Without a `port`, this asks whether any is known.
    pub fn has(&self, host: &str, port: Option<u16>) -> bool {
        // A lookup can ask for any text, such as what would be read as a wildcard or an address.
        let is_plain = host.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it));
        let place = port.map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"));
        let is_listed = |place: Rule| self.rules.values().any(|rule| rule.meet(&place).is_some());
        is_plain
            && (self.providers.find(host, port).is_some() || place.parse().is_ok_and(is_listed))
    }
}
