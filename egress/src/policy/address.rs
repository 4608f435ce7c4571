//! Tells public addresses from those that lead into the host or its own networks.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Why an address is not public.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Loopback,
    /// Also where clouds keep an instance's credentials.
    LinkLocal,
    Private,
    /// One of the host's own, whatever its range.
    Host,
    /// No single machine's: unspecified, multicast, broadcast or unassigned.
    Reserved,
}

impl Class {
    /// The rule's name, and the words for its addresses.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Loopback => ("loopback", "the host's loopback"),
            Self::LinkLocal => ("link_local", "a link-local address"),
            Self::Private => ("private_range", "a private address"),
            Self::Host => ("host_address", "one of the host's own addresses"),
            Self::Reserved => ("reserved_range", "a reserved address"),
        }
    }
}

/// The IPv4 address that a packet to `address` may end up at, or else `address` itself.
pub fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address else { return address };
    let from = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    match v6.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => address,
        // Compatible, mapped, translated, NAT64 and 6to4.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => from(high, low),
        _ => address,
    }
}

/// Classifies an address that went through [`unwrap_ipv4`]. `None` means public.
pub fn classify(address: IpAddr, own: &[IpAddr]) -> Option<Class> {
    let by_range = match address {
        IpAddr::V4(address) => classify_v4(address),
        IpAddr::V6(address) => classify_v6(address),
    };
    match by_range {
        None | Some(Class::Private | Class::LinkLocal) if own.contains(&address) => {
            Some(Class::Host)
        }
        class => class,
    }
}

fn classify_v4(address: Ipv4Addr) -> Option<Class> {
    Some(match address.octets() {
        [127, ..] => Class::Loopback,
        // The second is Azure's platform address, which acts as a link-local one.
        [169, 254, ..] | [168, 63, 129, 16] => Class::LinkLocal,
        [10, ..] | [172, 16..=31, ..] | [192, 168, ..] => Class::Private,
        // Carrier-grade NAT, protocol assignments and benchmarking.
        [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18..=19, ..] => Class::Private,
        [0 | 224.., ..] => Class::Reserved,
        _ => return None,
    })
}

fn classify_v6(address: Ipv6Addr) -> Option<Class> {
    Some(match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 1] => Class::Loopback,
        [0xfe80..=0xfebf, ..] => Class::LinkLocal,
        // Unique local, site-local, and a site's own NAT64.
        [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x64, 0xff9b, 1, ..] => Class::Private,
        // Teredo and ISATAP tunnel to an IPv4 address of the sender's choice.
        [0x2001, 0, ..] | [_, _, _, _, 0 | 0x200, 0x5efe, ..] => Class::Reserved,
        [0x2000..=0x3fff, ..] => return None,
        _ => Class::Reserved,
    })
}

/// The addresses of the host's interfaces.
pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
        v4.or_else(|| Some(unwrap_ipv4(address.as_sockaddr_in6()?.ip().into())))
    });
    Ok(addresses.collect())
}
