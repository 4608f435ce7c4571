//! Decides on a guest's network link, and starts the stack behind it.

use std::fs::OpenOptions;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use caged_egress::{Egress, GATEWAY, GUEST, Interception, MTU, Policy, Setup};
use caged_protocol::Interface;

use super::warden::Warden;
use crate::error::{Error, OnPath, Result};
use crate::network::{EventSink, Tls};
use crate::operator::Operator;
use crate::record::Log;
use crate::{Isolation, Network};

pub struct Uplink {
    pub policy: Policy,
    /// `None` for a container that cannot have one.
    pub interface: Option<Interface>,
    pcap: Option<PathBuf>,
}

impl Uplink {
    pub fn new(
        operator: &Operator,
        network: &Network,
        isolation: Isolation,
        pcap: Option<PathBuf>,
    ) -> Result<Self> {
        let policy = operator.confine(network.policy()?)?;
        let tap =
            if isolation == Isolation::Container { caged_container::check_tap() } else { Ok(()) };
        let (address, netmask) = (GUEST.addr(), GUEST.netmask());
        let interface = match tap {
            Ok(()) => Some(Interface { address, netmask, gateway: GATEWAY, mtu: MTU }),
            Err(_) if policy == Policy::None && pcap.is_none() => None,
            Err(error) => return Err(Error::isolation(error)),
        };
        Ok(Self { policy, interface, pcap })
    }

    /// This comes last in a start, so that one that fails leaves no capture, and spoils no old one.
    pub fn start(
        self,
        operator: &Operator,
        hostname: String,
        frames: OwnedFd,
        log: &Arc<Log>,
        warden: &Arc<Warden>,
        tls: Tls,
    ) -> Result<Egress> {
        // A capture holds whatever the guest sent in the clear.
        let create = |path| {
            OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(path)
                .on("create", path)
        };
        let setup = Setup {
            frames,
            hostname,
            policy: self.policy,
            settings: Arc::clone(&operator.settings),
            interception: Interception {
                warden: Arc::clone(warden) as _,
                authority: tls.authority,
                roots: tls.roots,
                model_hosts: Arc::clone(&operator.model_hosts),
                prices: Arc::clone(&operator.prices),
                keep_prompts: warden.keep_prompts,
            },
            capture: self.pcap.as_deref().map(create).transpose()?,
            sink: Arc::new(EventSink(Arc::clone(log))),
        };
        Egress::start(setup).map_err(Error::isolation)
    }
}
