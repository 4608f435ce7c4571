//! What the operator has decided for every sandbox.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::address::{Class, classify, unwrap_ipv4};
use super::{Denial, Host, ParseError, Proxy, Rule};

/// The operator's settings. They hold in every mode, ahead of any allowlist.
#[derive(Debug, Default)]
pub struct Settings {
    /// What may be reached although it is not public. A name's rule covers whatever it resolves to.
    pub allow_private: Vec<Rule>,
    /// Names that lead to a chosen address. The last match wins.
    pub routes: Vec<Route>,
    /// The proxy through which the host reaches the outside.
    pub proxy: Option<Proxy>,
    /// The host's ports that no setting opens.
    pub shields: Arc<Shields>,
}

/// Sends one name and port somewhere of the operator's choice, public or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub(crate) from: (Host, u16),
    pub(crate) to: (Host, u16),
}

impl Route {
    /// Reads `name:port` and `address:port`.
    pub fn new(from: &str, to: &str) -> Result<Self, ParseError> {
        let parse = |text: &str, expected| match Host::parse_with_port(text.trim()) {
            Some((host, Some(port))) => Ok((host, port)),
            _ => Err(ParseError::new(text, expected)),
        };
        Ok(Self {
            from: parse(from, "a name and a port, as in api.example.com:443")?,
            to: parse(to, "an address and a port, as in 127.0.0.1:8443")?,
        })
    }
}

/// The ports on which the host serves what controls sandboxes, each with a count of its listeners.
#[derive(Debug, Default)]
pub struct Shields(Mutex<BTreeMap<u16, usize>>);

impl Shields {
    /// Closes `port`, on every address of the host's, to new connections from guests.
    pub fn raise(&self, port: u16) {
        *self.ports().entry(port).or_default() += 1;
    }

    /// Undoes one [`Self::raise`].
    pub fn lower(&self, port: u16) {
        self.ports().retain(|&shielded, count| {
            *count -= usize::from(shielded == port);
            *count > 0
        });
    }

    fn ports(&self) -> MutexGuard<'_, BTreeMap<u16, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Settings {
    pub(crate) fn route(&self, host: &Host, port: u16) -> Option<&(Host, u16)> {
        let mut routes = self.routes.iter().rev();
        routes.find(|route| route.from.0 == *host && route.from.1 == port).map(|route| &route.to)
    }

    pub(crate) fn has_route_for(&self, host: &Host) -> bool {
        self.routes.iter().any(|route| route.from.0 == *host)
    }

    /// Judges the address that would be dialled for `host`. `own` are the host's addresses.
    pub(crate) fn judge(
        &self,
        host: &Host,
        target: SocketAddr,
        own: &[IpAddr],
    ) -> Result<(), Denial> {
        self.judge_route(target, own)?;
        let address = unwrap_ipv4(target.ip());
        let Some(class) = classify(address, own) else { return Ok(()) };
        let named = |host: &Host| {
            self.allow_private.iter().any(|rule| rule.matches(host, Some(target.port())))
        };
        if class != Class::Reserved && (named(host) || named(&Host::Address(address))) {
            return Ok(());
        }
        // The guest reads this, and has no need to learn a name's private address.
        let (rule, what) = class.describe();
        let verb = if matches!(host, Host::Name(_)) { "leads to" } else { "is" };
        let mend = match class {
            Class::Reserved => "",
            _ => "; the operator can name it under allow_private in config.toml",
        };
        Err(Denial::new(rule, format!("{host} {verb} {what}{mend}")))
    }

    /// Judges an address that the operator chose.
    pub(crate) fn judge_route(&self, target: SocketAddr, own: &[IpAddr]) -> Result<(), Denial> {
        if is_this_host(target.ip(), own) && self.shields.ports().contains_key(&target.port()) {
            return Err(Denial::new("shielded_port", "that port is Caged's own"));
        }
        Ok(())
    }

    /// The proxy to reach `host` through, given what it resolves to here.
    pub(crate) fn proxy_for(
        &self,
        host: &Host,
        port: u16,
        resolved: &[SocketAddr],
        own: &[IpAddr],
    ) -> Option<&Proxy> {
        // On the proxy's machine, these addresses would mean that machine.
        let is_local = resolved.iter().any(|target| is_this_host(target.ip(), own));
        self.proxy.as_ref().filter(|proxy| !is_local && proxy.serves(host, Some(port)))
    }
}

fn is_this_host(address: IpAddr, own: &[IpAddr]) -> bool {
    let address = unwrap_ipv4(address);
    address.is_unspecified()
        || matches!(classify(address, own), Some(Class::Loopback | Class::Host))
}
