//! Lends the link to smoltcp.

use etherparse::EtherType;
use smoltcp::phy::{self, Checksum, DeviceCapabilities, Medium};
use smoltcp::time::Instant;

use super::link::Link;
use crate::MTU;

/// The link as smoltcp sees it, for one call.
pub struct Wire<'a> {
    link: &'a Link,
    arrived: Option<&'a [u8]>,
    urgent: bool,
}

impl<'a> Wire<'a> {
    pub fn new(link: &'a Link, arrived: Option<&'a [u8]>) -> Self {
        Self { link, arrived, urgent: false }
    }

    /// A wire that takes frames even while the link is busy.
    pub fn urgent(link: &'a Link) -> Self {
        Self { link, arrived: None, urgent: true }
    }
}

pub struct Arrived<'a>(&'a [u8]);
pub struct Leaving<'a>(&'a Link);

impl phy::Device for Wire<'_> {
    type RxToken<'t>
        = Arrived<'t>
    where
        Self: 't;
    type TxToken<'t>
        = Leaving<'t>
    where
        Self: 't;

    fn receive(&mut self, _: Instant) -> Option<(Arrived<'_>, Leaving<'_>)> {
        Some((Arrived(self.arrived.take()?), Leaving(self.link)))
    }

    fn transmit(&mut self, _: Instant) -> Option<Leaving<'_>> {
        (self.urgent || !self.link.is_busy()).then_some(Leaving(self.link))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = MTU.into();
        capabilities.checksum.tcp = Checksum::None;
        capabilities
    }
}

impl phy::RxToken for Arrived<'_> {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for Leaving<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        self.0.send_with(EtherType::IPV4, len, fill)
    }
}
