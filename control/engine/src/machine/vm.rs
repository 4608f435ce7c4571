//! A sandbox as a microVM.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use caged_binaries::SealedFile;
use caged_images::Image;
use caged_protocol::VSOCK_PORT;
use caged_vmm::{Disk, Vm};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair, sockopt};

use super::{Machine, OomCounter, PostMortem, disk, last_lines};
use crate::engine::State;
use crate::error::{Error, OnPath, Result};
use crate::home::SandboxFolder;
use crate::sandbox::Size;

static INITRAMFS: SealedFile = SealedFile::new("caged-initramfs");

/// What a microVM needs that outlasts it.
pub struct VmPlan {
    kernel: File,
    image: File,
    blank_disk: PathBuf,
}

impl VmPlan {
    pub fn prepare(state: &State, kernel: &Path, image: &Image, size: Size) -> Result<Self> {
        Ok(Self {
            kernel: Self::open_kernel(kernel)?,
            image: File::open(image.erofs()).on("open the image", image.erofs())?,
            blank_disk: disk::blank(state.home.path(), size.disk_gib)?,
        })
    }

    pub fn open_kernel(path: &Path) -> Result<File> {
        let kernel = File::open(path).on("open the kernel", path)?;
        caged_vmm::check_kernel(&kernel)
            .map_err(|error| Error::Image(format!("{}: {error}", path.display()).into()))?;
        Ok(kernel)
    }
}

pub struct VmMachine {
    vm: Vm,
    disk: PathBuf,
    frames: Option<OwnedFd>,
}

impl VmMachine {
    pub fn start(
        plan: VmPlan,
        size: Size,
        folder: &SandboxFolder,
        socket: UnixStream,
    ) -> Result<Self> {
        let initramfs = INITRAMFS
            .get(|| caged_images::initramfs(caged_binaries::AGENT))
            .and_then(File::try_clone)
            .map_err(Error::isolation)?;
        let (frames, link) = frame_sockets().map_err(Error::isolation)?;
        // The agent expects the image as the first disk, and the writable one as the second.
        Vm::builder(plan.kernel)
            .vcpus(size.cpus)
            .memory_mib(size.memory_mib)
            .initramfs(initramfs)
            .disk(Disk::read_only(plan.image).map_err(Error::isolation)?)
            .disk(disk::open(&plan.blank_disk, &folder.disk())?)
            .vsock_accept(VSOCK_PORT, socket)
            .network(link, caged_egress::MTU)
            .boot()
            .map(|vm| Self { vm, disk: folder.disk(), frames: Some(frames) })
            .map_err(Error::isolation)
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

impl Machine for VmMachine {
    fn take_frames(&mut self) -> Option<OwnedFd> {
        self.frames.take()
    }

    fn pause(&self) -> Result<()> {
        self.vm.pause().map_err(Error::isolation)
    }

    fn resume(&self) -> Result<()> {
        self.vm.resume().map_err(Error::isolation)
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
            disk::discard(&self.disk);
        }
        self.vm.stop();
    }
}
