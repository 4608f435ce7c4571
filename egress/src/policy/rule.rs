//! Hosts, and the patterns that match them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

const MAX_NAME_LEN: usize = 253;
const MAX_LABEL_LEN: usize = 63;

/// Text that is not what it should be.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct ParseError {
    text: String,
    expected: &'static str,
}

impl ParseError {
    pub(super) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.to_owned(), expected }
    }
}

/// Where a guest wants to go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// A name in lower-case ASCII, without a final dot.
    Name(String),
    /// An address. One that maps IPv4 into IPv6 is held as IPv4.
    Address(IpAddr),
}

impl Host {
    /// Reads a host as a URL would have it, or a bare IPv6 address.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let address = |address: IpAddr| Some(Self::Address(address.to_canonical()));
        if let Ok(literal) = text.parse() {
            return address(literal);
        }
        match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
            url::Host::Ipv4(literal) => address(literal.into()),
            url::Host::Ipv6(literal) => address(literal.into()),
            url::Host::Domain(name) => is_plain_name(&name).then_some(Self::Name(name)),
        }
    }

    /// Reads `host` or `host:port`.
    pub(crate) fn parse_with_port(text: &str) -> Option<(Self, Option<u16>)> {
        let (host, port) = split_port(text)?;
        Some((Self::parse(host)?, port))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// Whether a name is safe to put in a header, a request line and a call of the resolver.
fn is_plain_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=MAX_LABEL_LEN).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    name.len() <= MAX_NAME_LEN && name.split('.').all(is_label)
}

/// Splits off a final `:port`. The colons of a bare IPv6 address are not one.
fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') || host.contains('/') => {
            Some((host, Some(port.parse().ok().filter(|&port| port != 0)?)))
        }
        _ => Some((text, None)),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Pattern {
    Name(String),
    /// Every name under this one, at any depth, but not itself.
    Under(String),
    Addresses(IpNet),
}

impl Pattern {
    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Self::Under(parent), Self::Name(name) | Self::Under(name)) => is_under(name, parent),
            (Self::Addresses(range), Self::Addresses(other)) => range.contains(other),
            _ => false,
        }
    }
}

fn is_under(name: &str, parent: &str) -> bool {
    name.strip_suffix(parent).is_some_and(|labels| labels.ends_with('.'))
}

/// A name, `*.name`, an address or a CIDR range, with an optional port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pattern: Pattern,
    port: Option<u16>,
}

impl Rule {
    /// Without a `port`, this asks whether any port matches.
    pub(crate) fn matches(&self, host: &Host, port: Option<u16>) -> bool {
        let host_matches = match (&self.pattern, host) {
            (Pattern::Name(own), Host::Name(name)) => own == name,
            (Pattern::Under(parent), Host::Name(name)) => is_under(name, parent),
            (Pattern::Addresses(range), Host::Address(address)) => range.contains(address),
            _ => false,
        };
        host_matches && self.port.zip(port).is_none_or(|(own, port)| own == port)
    }

    pub(crate) fn or_port(self, port: u16) -> Self {
        Self { port: self.port.or(Some(port)), ..self }
    }

    /// Its host and port, if it matches just one of each.
    pub fn only(&self) -> Option<(Host, u16)> {
        let host = match &self.pattern {
            Pattern::Name(name) => Host::Name(name.clone()),
            Pattern::Addresses(range) if range.prefix_len() == range.max_prefix_len() => {
                Host::Address(range.addr())
            }
            Pattern::Under(_) | Pattern::Addresses(_) => return None,
        };
        Some((host, self.port?))
    }

    /// The rule for what both match, if there is any such thing.
    pub fn meet(&self, other: &Self) -> Option<Self> {
        let mut pairs = [(self, other), (other, self)].into_iter();
        let (_, narrow) = pairs.find(|(wide, narrow)| wide.pattern.covers(&narrow.pattern))?;
        let ports_agree = self.port.zip(other.port).is_none_or(|(own, other)| own == other);
        ports_agree
            .then(|| Self { pattern: narrow.pattern.clone(), port: self.port.or(other.port) })
    }

    fn parse(text: &str) -> Option<Self> {
        let (rest, is_url) = text.split_once("://").map_or((text, false), |(_, rest)| (rest, true));
        let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        // As in `10.0.0.0/8:443`. After a bare address, a slash is never taken for a path.
        if !is_url
            && !path.is_empty()
            && authority.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        {
            let (range, port) = split_port(rest)?;
            let range: IpNet = range.replace(['[', ']'], "").parse().ok()?;
            return Some(Self { pattern: Pattern::Addresses(range.trunc()), port });
        }

        let (host, port) = match authority.rsplit_once('@') {
            // As in git's `user@host:owner/repository`.
            Some((_, host)) if !is_url => {
                split_port(host).or_else(|| Some((host.split_once(':')?.0, None)))?
            }
            Some((_, host)) => split_port(host)?,
            None => split_port(authority)?,
        };
        let pattern = match (host.strip_prefix("*."), Host::parse(host.trim_start_matches("*."))?) {
            (Some(_), Host::Name(parent)) => Pattern::Under(parent),
            (Some(_), Host::Address(_)) => return None,
            (None, Host::Name(name)) => Pattern::Name(name),
            // URLs allow `443` or `10.1` for an address, but here that is a slip.
            (None, Host::Address(IpAddr::V4(_)))
                if host.matches('.').count() < 3 && !host.contains(':') =>
            {
                return None;
            }
            (None, Host::Address(address)) => Pattern::Addresses(address.into()),
        };
        Some(Self { pattern, port })
    }
}

impl FromStr for Rule {
    type Err = ParseError;

    /// Letter case, a final dot, and a URL's scheme, user and path make no difference.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let expected = "a name, *.name, address or CIDR range, with an optional :port";
        Self::parse(text.trim()).ok_or_else(|| ParseError::new(text, expected))
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::Name(name) => f.write_str(name),
            Pattern::Under(parent) => write!(f, "*.{parent}"),
            Pattern::Addresses(range) if range.prefix_len() == range.max_prefix_len() => {
                Host::Address(range.addr()).fmt(f)
            }
            Pattern::Addresses(range) => range.fmt(f),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
