//! Judges lookups, connections and denials.

use super::Judge;
use crate::command;
use crate::ledger::Action;
use crate::names::Names;
use crate::recent::{Fingerprints, Recent, Seen};
use crate::rule::{CRYPTO_MINING, SUSPICIOUS_NETWORK, UNKNOWN_HOST};
use crate::{Flow, Verdict};

/// These refuse a way of talking, or spending, and say nothing of the host.
const BLAMELESS_DENIALS: Names =
    Names("budget flow_limit monthly_cap protocol quic unmetered_path websocket");

/// These refuse a trick, so it does not help that the host is known.
const TRICKS: Names = Names("name_mismatch shielded_port");

#[derive(Clone, Copy, Default)]
struct Contact {
    /// The action that its flows are part of.
    action: Option<Action>,
    /// Whether that is a program's, which named the host.
    is_claimed: bool,
    /// How many changes of policy came before it was last allowed.
    allowed_under: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Hosts {
    prints: Fingerprints,
    contacts: Recent<u64, Contact, 16_384>,
    /// Those that set-up and the services used.
    vouched: Seen<1024>,
    policies: u64,
    /// The last miner, whose pool may be named in a file.
    pub miner: Option<Action>,
}

impl Hosts {
    pub fn policy_changed(&mut self) {
        self.policies += 1;
    }

    pub fn successor(&self) -> Self {
        Self { vouched: self.vouched.clone(), ..Self::default() }
    }

    /// Makes a host's flows part of `action`, if that is the first to name it. Returns the action
    /// that they had: the host sees a flow itself, and may do so before it hears of the program.
    pub fn claim(&mut self, host: &str, action: Action) -> Option<Action> {
        let contact = self.get(host);
        if contact.is_claimed {
            return None;
        }
        self.set(host, Contact { action: Some(action), is_claimed: true, ..contact });
        contact.action
    }

    fn get(&self, host: &str) -> Contact {
        self.contacts.get(self.prints.of(host)).copied().unwrap_or_default()
    }

    fn set(&mut self, host: &str, contact: Contact) {
        self.contacts.insert(self.prints.of(host), contact);
    }
}

impl Judge {
    pub(super) fn flow(&mut self, flow: Flow<'_>) -> Option<Verdict> {
        let (host, census) = (flow.host, self.programs.census());
        // A connection's event may come after its program's end, which a lookup's cannot.
        let is_services = flow.is_lookup && census.services > 0 && census.workload == 0;
        if census.setup > 0 || is_services {
            self.hosts.vouched.add(host);
            return None;
        }

        let mut contact = self.hosts.get(host);
        let was_allowed = contact.allowed_under.is_some_and(|then| then < self.hosts.policies);
        let is_local = flow.is_lookup && is_local_name(host);
        let is_known = flow.is_known || is_local || self.hosts.vouched.has(host);
        let rule = match flow.denial {
            _ if command::is_pool(host) && !flow.is_known => Some(CRYPTO_MINING),
            None => (!is_known).then_some(UNKNOWN_HOST),
            Some(rule) if BLAMELESS_DENIALS.has(rule) => None,
            // The policy was tightened under it.
            Some("allowlist" | "none") if flow.was_connected || was_allowed => None,
            Some("name_mismatch") if was_allowed => None,
            Some(rule) => (!is_known || TRICKS.has(rule)).then_some(SUSPICIOUS_NETWORK),
        };
        let custom = self.rules.iter().filter_map(|rule| rule.on_flow(host));
        let found: Vec<_> = rule.map(|rule| rule.on(host)).into_iter().chain(custom).collect();

        let miner = self.hosts.miner.filter(|_| command::is_pool(host));
        let action = contact.action.or(miner).unwrap_or_else(|| self.new_action());
        contact.action = Some(action);
        if flow.denial.is_none() {
            contact.allowed_under = Some(self.hosts.policies);
        }
        self.hosts.set(host, contact);
        self.ledger.settle(action, found)
    }
}

/// Whether a name can only be the sandbox's own, its network's, or a reverse lookup's.
fn is_local_name(name: &str) -> bool {
    let endings = [".in-addr.arpa", ".ip6.arpa", ".local", ".localdomain", ".localhost"];
    !name.contains('.') || endings.iter().any(|ending| name.ends_with(ending))
}
