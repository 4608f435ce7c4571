//! The settings of a VM that carries on from a snapshot.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::attachments::Attachments;
use crate::snapshot::Chain;
use crate::{Disk, Error, Host, Vm};

/// A snapshot, and the host's ends of its devices. They must be the devices that were saved.
#[derive(Debug)]
#[must_use]
pub struct VmRestorer {
    chain: Vec<File>,
    attachments: Attachments,
    host: Host,
}

impl VmRestorer {
    pub(crate) fn new(chain: Vec<File>) -> Self {
        Self { chain, attachments: Attachments::default(), host: Host::default() }
    }

    /// Adds the next disk. It must hold what the saved one held at the save, which is not checked.
    pub fn disk(mut self, disk: Disk) -> Self {
        self.attachments.disks.push(disk);
        self
    }

    /// As [`VmBuilder::vsock_accept`](crate::VmBuilder::vsock_accept), for the first connection
    /// after the restore. The guest is told that all earlier ones have been reset.
    pub fn vsock_accept(mut self, port: u32, stream: UnixStream) -> Self {
        self.attachments.accept.push((port, stream));
        self
    }

    /// As [`VmBuilder::console_stream`](crate::VmBuilder::console_stream).
    pub fn console_stream(mut self, stream: UnixStream) -> Self {
        self.attachments.console = Some(stream);
        self
    }

    /// As [`VmBuilder::network`](crate::VmBuilder::network), with the MTU that was saved.
    pub fn network(mut self, socket: OwnedFd, mtu: u16) -> Self {
        self.attachments.network = Some((socket, mtu));
        self
    }

    /// As [`VmBuilder::host`](crate::VmBuilder::host).
    pub fn host(mut self, host: Host) -> Self {
        self.host = host;
        self
    }

    /// Starts the VM, and returns once its vCPUs run. Memory is read as the guest touches it.
    ///
    /// The guest's clocks go on from the save, so its wall clock is behind. Its random number
    /// generator is in the same state as that of every other VM restored from this snapshot.
    pub fn restore(self) -> Result<Vm, Error> {
        self.attachments.check()?;
        Vm::restore(&Chain::open(&self.chain)?, self.attachments, self.host)
    }
}
