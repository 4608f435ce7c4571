//! Decides on a new sandbox's network link, and starts the stack behind it.

use std::fs::OpenOptions;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use caged_egress::{Egress, GATEWAY, GUEST, MTU, Policy, Setup};
use caged_protocol::Interface;

use super::SandboxBuilder;
use crate::error::{Error, OnPath, Result};
use crate::network::EventSink;
use crate::record::Log;
use crate::{Isolation, Network};

pub struct Uplink {
    pub policy: Policy,
    /// `None` for a container that cannot have one.
    pub interface: Option<Interface>,
    pub notice: Option<String>,
}

impl Uplink {
    pub fn new(builder: &SandboxBuilder, isolation: Isolation) -> Result<Self> {
        let policy = builder.network.clone().unwrap_or_default().policy()?;
        builder.engine.0.operator.permit(&policy)?;
        let tap =
            if isolation == Isolation::Container { caged_container::check_tap() } else { Ok(()) };
        let notice = match (tap, &builder.network, &builder.pcap) {
            (Ok(()), ..) => {
                let interface = Interface {
                    address: GUEST.addr(),
                    netmask: GUEST.netmask(),
                    gateway: GATEWAY,
                    mtu: MTU,
                };
                return Ok(Self { policy, interface: Some(interface), notice: None });
            }
            (Err(_), Some(Network::None), None) => None,
            (Err(error), None, None) => Some(format!("it has no network, as {error}")),
            (Err(error), ..) => return Err(Error::isolation(error)),
        };
        Ok(Self { policy: Policy::None, interface: None, notice })
    }

    /// This comes last in a start, so that one that fails leaves no capture, and spoils no old one.
    pub fn start(
        self,
        builder: &SandboxBuilder,
        hostname: String,
        frames: OwnedFd,
        log: &Arc<Log>,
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
            settings: Arc::clone(&builder.engine.0.operator.settings),
            capture: builder.pcap.as_deref().map(create).transpose()?,
            sink: Arc::new(EventSink(Arc::clone(log))),
        };
        Egress::start(setup).map_err(Error::isolation)
    }
}
