//! Sets up the guest's interfaces, its name server and the certificates that it trusts.

use std::{fs, io};

use anyhow::{Context, Result};
use caged_protocol::{Interface, Settings};

use crate::boot::replace;
use crate::roots;
use crate::sys::socket::Interfaces;

const LINK: &str = "eth0";

pub fn configure(settings: &Settings) -> Result<()> {
    let interfaces = Interfaces::open()?;
    interfaces.raise("lo").context("cannot bring up the loopback interface")?;
    if let Some(link) = settings.interface {
        raise_link(&interfaces, link).context("cannot set up eth0; the kernel needs VIRTIO_NET")?;
    }
    let files = || {
        if let Some(link) = settings.interface {
            replace("/etc/resolv.conf", &format!("nameserver {}\n", link.gateway))?;
        }
        roots::add(&settings.roots)
    };
    // A disk that is full, or that the workload has rearranged, must still boot.
    let written = files().or_else(|error| if settings.first_boot { Err(error) } else { Ok(()) });
    written.context("cannot set the name server and the host's certificates")
}

fn raise_link(interfaces: &Interfaces, link: Interface) -> io::Result<()> {
    // The link carries IPv4 only. A kernel without IPv6 has no such setting.
    let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{LINK}/disable_ipv6"), "1");
    interfaces.set_mtu(LINK, link.mtu)?;
    interfaces.set_address(LINK, link.address, link.netmask)?;
    interfaces.raise(LINK)?;
    interfaces.add_default_route(link.gateway)
}
