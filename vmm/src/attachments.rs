//! The host's ends of a VM's devices, and the bus that is built from them.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use caged_devices::Transport;
use caged_devices::balloon::Balloon;
use caged_devices::block::Block;
use caged_devices::entropy::Entropy;
use caged_devices::fs::{Daemon, MAX_TAG_LEN, SharedFolder};
use caged_devices::net::Net;
use caged_devices::vsock::{Dialler, Vsock};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use crate::bus::Bus;
use crate::console::{Console, ConsoleState};
use crate::error::{Context, require};
use crate::machine::Machine;
use crate::{Disk, Error, layout};

const MAX_DISKS: usize = 16;
const MAX_FOLDERS: usize = 8;
const DAEMON_PATIENCE: Duration = Duration::from_secs(30);
const MIN_MTU: u16 = 68;
/// Vsock, entropy and the balloon.
const FIXED_DEVICES: usize = 3;

#[derive(Debug, Default)]
pub(crate) struct Attachments {
    pub(crate) disks: Vec<Disk>,
    pub(crate) accept: Vec<(u32, UnixStream)>,
    pub(crate) console: Option<UnixStream>,
    pub(crate) network: Option<(OwnedFd, u16)>,
    pub(crate) folders: Vec<(String, UnixStream)>,
}

/// A VM's devices, joined to KVM but not yet served.
pub(crate) struct Devices {
    pub(crate) bus: Bus,
    pub(crate) dialler: Dialler,
    pub(crate) disks: usize,
}

impl Attachments {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let mtu = self.network.as_ref().map_or(MIN_MTU, |&(_, mtu)| mtu);
        require(mtu >= MIN_MTU, || {
            format!("a network cannot have an MTU of {mtu}: use 68 or more")
        })?;
        let disks = self.disks.len();
        require(disks <= MAX_DISKS, || format!("a VM cannot have {disks} disks: use at most 16"))?;
        self.check_folders()?;
        let mut ports = BTreeSet::new();
        self.accept.iter().try_for_each(|(port, _)| {
            require(ports.insert(port), || {
                format!("vsock port {port} is given twice: use two ports")
            })
        })
    }

    fn check_folders(&self) -> Result<(), Error> {
        let count = self.folders.len();
        require(count <= MAX_FOLDERS, || {
            format!("a VM cannot have {count} shared folders: use at most 8")
        })?;
        let mut tags = BTreeSet::new();
        self.folders.iter().try_for_each(|(tag, _)| {
            let is_valid =
                (1..=MAX_TAG_LEN).contains(&tag.len()) && !tag.contains(char::is_control);
            require(is_valid, || {
                format!("{tag:?} cannot be a folder's tag: use 1 to 36 printable bytes")
            })?;
            require(tags.insert(tag), || format!("the tag {tag:?} is given twice: use two tags"))
        })
    }

    pub(crate) fn virtio_devices(&self) -> usize {
        self.disks.len() + FIXED_DEVICES + usize::from(self.network.is_some()) + self.folders.len()
    }

    /// The disks come first, then vsock, entropy, the balloon, the network and the folders.
    pub(crate) fn attach(self, machine: &Machine, uart: &ConsoleState) -> Result<Devices, Error> {
        let memory = || machine.ram().memory().clone();
        let disks = self.disks.len();
        let (vsock, dialler) = Vsock::new(self.accept.into_iter().collect());
        let mut virtio = Vec::new();
        virtio.extend(self.disks.into_iter().map(|d| Transport::new(Block::new(d.0), memory())));
        virtio.push(Transport::new(vsock, memory()));
        virtio.push(Transport::new(Entropy, memory()));
        virtio.push(Transport::new(Balloon::new(machine.ram().releaser()), memory()));
        virtio.extend(self.network.map(|(end, mtu)| Transport::new(Net::new(end, mtu), memory())));
        for (tag, socket) in self.folders {
            let ram = machine.ram().file().ok_or(io::ErrorKind::Unsupported);
            let daemon = Daemon::greet(
                socket,
                &memory(),
                ram.to("share the guest's memory")?,
                DAEMON_PATIENCE,
            );
            let daemon = daemon.to("use a shared folder's virtiofsd")?;
            virtio.push(Transport::new(SharedFolder::new(tag, daemon), memory()));
        }
        let virtio = virtio.into_iter().collect::<io::Result<Vec<_>>>().to("create a device")?;
        for (device, (window, irq)) in virtio.iter().zip(layout::virtio_slots()) {
            machine.connect(device, window, irq)?;
        }

        let serial_line = EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK).to("create the serial port")?;
        machine.connect_interrupt(&serial_line, layout::SERIAL_IRQ)?;
        let console = Console::new(uart, serial_line, self.console).to("create the serial port")?;
        Ok(Devices { bus: Bus { console, virtio, memory: memory() }, dialler, disks })
    }
}
