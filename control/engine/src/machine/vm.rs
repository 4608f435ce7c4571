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
use caged_protocol::VSOCK_PORT;
use caged_vmm::{Disk, Vm};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair, sockopt};

use super::disk::Layers;
use super::memory::Saves;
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
}

pub struct VmMachine {
    pub(super) vm: Vm,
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
        let (frames, wire) = frame_sockets().map_err(Error::isolation)?;
        // The agent expects the image as the first disk, and the writable one as the second.
        let mut builder = Vm::builder(open_kernel(kernel)?)
            .vcpus(size.cpus)
            .memory_mib(size.memory_mib)
            .initramfs(initramfs)
            .disk(self.image_disk()?)
            .disk(disk.open()?)
            .vsock_accept(VSOCK_PORT, self.socket)
            .network(wire, caged_egress::MTU);
        let mut daemons = Vec::new();
        for (index, mount) in mounts.iter().enumerate() {
            let (daemon, socket) = Daemon::start(mount, self.folder)?;
            builder = builder.shared_folder(virtiofs::tag(index), socket);
            daemons.push(daemon);
        }
        Ok(VmMachine {
            vm: builder.boot().map_err(|error| virtiofs::explain(&daemons, error))?,
            saves: Mutex::new(Saves::new(disk, Bundle::empty(self.folder))),
            link: self.link,
            frames: Some(frames),
            is_held: AtomicBool::new(false),
            _daemons: daemons,
        })
    }

    /// The parts of `memory`, and `disk`, are in the plan's folder.
    pub fn restore(self, memory: Bundle, disk: Layers) -> Result<VmMachine> {
        let (frames, wire) = frame_sockets().map_err(Error::isolation)?;
        let restorer = Vm::restorer(memory.open(Kind::Memory)?)
            .disk(self.image_disk()?)
            .disk(disk.open()?)
            .vsock_accept(VSOCK_PORT, self.socket)
            .network(wire, caged_egress::MTU);
        Ok(VmMachine {
            vm: restorer.restore().map_err(Error::monitor)?,
            saves: Mutex::new(Saves::new(disk, memory)),
            link: self.link,
            frames: Some(frames),
            is_held: AtomicBool::new(false),
            _daemons: Vec::new(),
        })
    }

    fn image_disk(&self) -> Result<Disk> {
        let path = self.image.erofs();
        Disk::read_only(File::open(path).on("open the image", path)?).map_err(Error::isolation)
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
    /// The agent holds its processes first, so that a copy can be told who it is before they run.
    pub(super) fn pause_within(&self, patience: Duration) -> Result<()> {
        self.is_held.store(self.link.hold(patience), Ordering::Relaxed);
        self.vm.pause().map_err(Error::isolation).inspect_err(|_| self.link.release())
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
        self.vm.resume().map_err(Error::isolation).map(|()| self.link.release())
    }

    fn as_vm(&self) -> Option<&Self> {
        Some(self)
    }

    fn post_mortem(&self, patience: Duration) -> PostMortem {
        // A dying agent hangs up before the kernel has printed its panic.
        let ended = &mut [PollFd::from_borrowed_fd(self.vm.ended(), PollFlags::IN)];
        let _ = poll(ended, Some(&Timespec::try_from(patience).unwrap_or_default()));
        let console = last_lines(&String::from_utf8_lossy(&self.vm.console()));
        let says = |marker| console.lines().find_map(|line| line.get(line.find(marker)?..));
        let last_words = says("caged-agent: ").or_else(|| says("Kernel panic"));
        let cause = self.vm.exit().map(|exit| match last_words {
            Some(words) => format!("{exit}, after printing {words:?}"),
            None => exit.to_string(),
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
        self.vm.stop();
    }
}
