//! Sets up the guest's interfaces, its name server and the certificates that it trusts.

use std::collections::HashSet;
use std::{fs, io};

use anyhow::{Context, Result};
use caged_protocol::{Interface, Settings, TRUST_STORE};

use crate::boot::replace;
use crate::sys::socket::Interfaces;

const LINK: &str = "eth0";

/// `update-ca-certificates` rebuilds the store, and keeps only what is in this folder.
const LOCAL_ROOTS: &str = "/usr/local/share/ca-certificates";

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
        add_roots(&settings.roots)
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

/// Adds those that the image lacks, such as a company's own.
fn add_roots(roots: &[String]) -> io::Result<()> {
    if roots.is_empty() {
        return Ok(());
    }
    let store = match fs::read_to_string(TRUST_STORE) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        store => store?,
    };
    let known: HashSet<_> = store.split_inclusive("-----END CERTIFICATE-----\n").collect();
    let extra: String =
        roots.iter().map(String::as_str).filter(|root| !known.contains(root)).collect();
    if !extra.is_empty() {
        replace(&format!("{LOCAL_ROOTS}/caged-host.crt"), &extra)?;
        replace(TRUST_STORE, &(store + &extra))?;
    }
    Ok(())
}
