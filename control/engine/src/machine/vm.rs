//! A sandbox as a microVM.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use caged_binaries::SealedFile;
use caged_images::Image;
use caged_monitor::{Blueprint, Order, Origin, Passed, Remains};
use caged_protocol::VSOCK_PORT;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair, sockopt};

use super::disk::Layers;
use super::jail::Cell;
use super::memory::Saves;
use super::monitor::Monitor;
use super::virtiofs::{self, Daemon};
use super::{Machine, OomCounter, PostMortem, last_lines};
use crate::Mount;
use crate::error::{Error, OnPath, Result};
use crate::guest::Link;
use crate::sandbox::Size;
use crate::snapshot::{Bundle, Kind};
use crate::util::lock;

static INITRAMFS: SealedFile = SealedFile::new("caged-initramfs");

/// How long an agent gets to hold its processes. The monitor pauses them with or without it.
const HOLD_PATIENCE: Duration = Duration::from_secs(2);

/// What a microVM is joined to, however it starts.
pub struct VmPlan<'a> {
    pub image: &'a Image,
    pub folder: &'a Path,
    pub socket: UnixStream,
    pub link: Arc<Link>,
    /// Where its monitor is to be jailed, if it is.
    pub cell: Option<Cell<'a>>,
}

pub struct VmMachine {
    pub(super) monitor: Monitor,
    pub(super) saves: Mutex<Saves>,
    /// Whether its agent held its processes for the last pause.
    pub(super) is_held: AtomicBool,
    link: Arc<Link>,
    frames: Option<OwnedFd>,
    _daemons: Vec<Daemon>,
}

pub fn open_kernel(path: &Path) -> Result<File> {
    let kernel = File::open(path).on("open the kernel", path)?;
    caged_vmm::check_kernel(&kernel)
        .map_err(|error| Error::Image(format!("{}: {error}", path.display()).into()))?;
    Ok(kernel)
}

impl VmPlan<'_> {
    pub fn boot(
        self,
        kernel: &Path,
        size: Size,
        disk: Layers,
        mounts: &[Mount],
    ) -> Result<VmMachine> {
        let initramfs = INITRAMFS
            .get(|| caged_images::initramfs(caged_binaries::AGENT))
            .and_then(File::try_clone)
            .map_err(Error::isolation)?;
        let (kernel, mut daemons, mut shared_folders) =
            (open_kernel(kernel)?, Vec::new(), Vec::new());
        for (index, mount) in mounts.iter().enumerate() {
            let (daemon, socket) = Daemon::start(mount, self.folder)?;
            shared_folders.push((virtiofs::tag(index), socket.into()));
            daemons.push(daemon);
        }
        let origin = Origin::Kernel {
            kernel: kernel.into(),
            initramfs: initramfs.into(),
            vcpus: size.cpus,
            memory_mib: size.memory_mib,
            shared_folders,
        };
        let memory = Bundle::empty(self.folder);
        self.start(origin, Saves::new(disk, memory), daemons)
    }

    /// The parts of `memory`, and `disk`, are in the plan's folder.
    pub fn restore(self, memory: Bundle, disk: Layers) -> Result<VmMachine> {
        let origin = Origin::Snapshot(Passed::all(memory.open(Kind::Memory)?));
        self.start(origin, Saves::new(disk, memory), Vec::new())
    }

    fn start(self, origin: Origin, saves: Saves, daemons: Vec<Daemon>) -> Result<VmMachine> {
        let (frames, wire) = frame_sockets().map_err(Error::isolation)?;
        let (image, (base, frozen, live)) = (self.image.erofs(), saves.disk.open()?);
        let blueprint = Blueprint {
            origin,
            image: File::open(image).on("open the image", image)?.into(),
            base,
            frozen,
            live,
            agent: (VSOCK_PORT, self.socket.into()),
            network: (wire.into(), caged_egress::MTU),
        };
        let monitor = Monitor::start(blueprint, self.cell.as_ref());
        Ok(VmMachine {
            monitor: monitor.map_err(|error| virtiofs::explain(&daemons, error))?,
            saves: Mutex::new(saves),
            link: self.link,
            frames: Some(frames),
            is_held: AtomicBool::new(false),
            _daemons: daemons,
        })
    }
}

fn frame_sockets() -> rustix::io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    for socket in [&ours, &theirs] {
        // The host may grant less. The default holds only three full frames.
        sockopt::set_socket_send_buffer_size(socket, 1 << 20)?;
    }
    Ok((ours, theirs))
}

impl VmMachine {
    pub fn notices(&self) -> Vec<String> {
        self.monitor.notices()
    }

    /// The agent holds its processes first, so that a copy can be told who it is before they run.
    pub(super) fn pause_within(&self, patience: Duration) -> Result<()> {
        self.is_held.store(self.link.hold(patience), Ordering::Relaxed);
        self.monitor.order(Order::Pause).inspect_err(|_| self.link.release())
    }
}

impl Machine for VmMachine {
    fn take_frames(&mut self) -> Option<OwnedFd> {
        self.frames.take()
    }

    fn pause(&self) -> Result<()> {
        self.pause_within(HOLD_PATIENCE)
    }

    fn resume(&self) -> Result<()> {
        self.monitor.order(Order::Resume).map(|()| self.link.release())
    }

    fn as_vm(&self) -> Option<&Self> {
        Some(self)
    }

    fn post_mortem(&self, patience: Duration) -> PostMortem {
        let Remains { exit, console } = self.monitor.remains(patience);
        let console = last_lines(&String::from_utf8_lossy(&console));
        let says = |marker| console.lines().find_map(|line| line.get(line.find(marker)?..));
        let last_words = says("caged-agent: ").or_else(|| says("Kernel panic"));
        let cause = exit.map(|exit| match last_words {
            Some(words) => format!("{exit}, after printing {words:?}"),
            None => exit,
        });
        PostMortem { cause, console }
    }

    fn oom_counter(&self) -> OomCounter {
        Box::new(|| 0)
    }

    fn stop(&self, keep_disk: bool) {
        if !keep_disk {
            lock(&self.saves).disk.discard();
        }
        self.monitor.stop();
    }
}
