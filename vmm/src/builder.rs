//! A VM's settings, and their checks.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::attachments::Attachments;
use crate::boot::{Kernel, Plan};
use crate::error::require;
use crate::layout::{self, MEMORY_MIB, MIB, VCPUS};
use crate::{Disk, Error, Host, Vm};

/// The kernel command line that a VM starts from.
///
/// It puts the console on the serial port, makes a reboot or a panic end the VM, and skips probes
/// and checks that a microVM does not need. It may change between releases.
pub const DEFAULT_KERNEL_ARGS: &str = concat!(
    "console=ttyS0 quiet",
    // A reboot goes to the keyboard controller. After a panic it comes at once, and is marked.
    " reboot=k,panic_warm panic=-1",
    // Devices reach all of memory, so no bounce buffer is needed above 4 GiB.
    " swiotlb=noforce",
    // The TSC's watchdog would take a busy host, or a pause, for a broken clock.
    " tsc=reliable",
    " cryptomgr.notests rcupdate.rcu_expedited=1",
    // Filling /sys/kernel/slab, under either name, is a twentieth of the boot.
    " initcall_blacklist=slab_late_init,slab_sysfs_init",
);

/// The settings of a [`Vm`] that has not booted yet. [`boot`](Self::boot) checks them all.
#[derive(Debug)]
#[must_use]
pub struct VmBuilder {
    kernel: File,
    initramfs: Option<File>,
    base_args: String,
    extra_args: Vec<String>,
    vcpus: u8,
    memory_mib: u32,
    attachments: Attachments,
    host: Host,
}

impl VmBuilder {
    pub(crate) fn new(kernel: File) -> Self {
        Self {
            kernel,
            initramfs: None,
            base_args: DEFAULT_KERNEL_ARGS.to_owned(),
            extra_args: Vec::new(),
            vcpus: *VCPUS.start(),
            memory_mib: *MEMORY_MIB.start(),
            attachments: Attachments::default(),
            host: Host::default(),
        }
    }

    /// Sets the number of vCPUs, from 1 (the default) to 8.
    pub fn vcpus(mut self, count: u8) -> Self {
        self.vcpus = count;
        self
    }

    /// Sets the guest's memory, from 128 MiB (the default) to 8,192 MiB.
    pub fn memory_mib(mut self, mib: u32) -> Self {
        self.memory_mib = mib;
        self
    }

    /// Gives the kernel an initramfs. The file's position is not used, so VMs can share it.
    pub fn initramfs(mut self, archive: File) -> Self {
        self.initramfs = Some(archive);
        self
    }

    /// Adds to the end of the kernel command line.
    pub fn kernel_args(mut self, args: impl Into<String>) -> Self {
        self.extra_args.push(args.into());
        self
    }

    /// Starts the kernel command line from `args` instead of [`DEFAULT_KERNEL_ARGS`].
    pub fn base_kernel_args(mut self, args: impl Into<String>) -> Self {
        self.base_args = args.into();
        self
    }

    /// Adds a disk, up to 16. The guest sees `vda`, `vdb` and so on, in this order.
    pub fn disk(mut self, disk: Disk) -> Self {
        self.attachments.disks.push(disk);
        self
    }

    /// Joins the guest's first vsock connection to the host (CID 2) on `port` to `stream`.
    ///
    /// Later connections to that port are reset, as are all to other ports. So a stream that the
    /// guest's init has taken cannot be taken over. The stream is closed when the VM ends.
    pub fn vsock_accept(mut self, port: u32, stream: UnixStream) -> Self {
        self.attachments.accept.push((port, stream));
        self
    }

    /// Sends the guest's console output to `stream` as it comes, until the VM ends.
    ///
    /// What the stream has no room for is left out. [`Vm::console`] is not affected.
    pub fn console_stream(mut self, stream: UnixStream) -> Self {
        self.attachments.console = Some(stream);
        self
    }

    /// Gives the guest an Ethernet interface, whose frames pass through `socket`.
    ///
    /// That is one end of a `SOCK_SEQPACKET` pair. Each message is a 12-byte `virtio_net_hdr` and a
    /// frame with up to `mtu` bytes of payload. Checksums may be left unfinished in both directions.
    pub fn network(mut self, socket: OwnedFd, mtu: u16) -> Self {
        self.attachments.network = Some((socket, mtu));
        self
    }

    /// Offers the guest a virtio-fs file system named `tag`, of 1 to 36 bytes. A VM can have 8.
    ///
    /// `socket` is connected to a `virtiofsd` that you run, and which gets to read and write all of
    /// the guest's memory. Such a VM cannot be [saved](Vm::save). It ends if the daemon does, so
    /// stop it first. [`boot`](Self::boot) waits up to 30 seconds for the daemon's first answer.
    pub fn shared_folder(mut self, tag: impl Into<String>, socket: UnixStream) -> Self {
        self.attachments.folders.push((tag.into(), socket));
        self
    }

    /// Has the VM use files that are open already, as it must in a jail.
    pub fn host(mut self, host: Host) -> Self {
        self.host = host;
        self
    }

    /// Starts the VM, and returns once its vCPUs run. This blocks for some milliseconds.
    ///
    /// Call [`probe`](crate::probe) first: a KVM without hardware support starts a VM, but cannot
    /// get Linux to boot in it.
    pub fn boot(self) -> Result<Vm, Error> {
        self.check_sizes()?;
        self.attachments.check()?;
        let virtio_devices = self.attachments.virtio_devices();
        let plan = Plan {
            command_line: self.command_line(virtio_devices)?,
            kernel: Kernel::inspect(&self.kernel)?,
            initramfs: self.initramfs.as_ref(),
            ram_size: u64::from(self.memory_mib) * MIB,
            vcpus: self.vcpus,
            virtio_devices,
        };
        Vm::boot(&plan, self.attachments, self.host)
    }

    fn check_sizes(&self) -> Result<(), Error> {
        let (vcpus, mib) = (self.vcpus, self.memory_mib);
        require(VCPUS.contains(&vcpus), || format!("a VM cannot have {vcpus} vCPUs: use 1 to 8"))?;
        require(MEMORY_MIB.contains(&mib), || {
            format!("a VM cannot have {mib} MiB of memory: use 128 to 8192")
        })
    }

    /// The caller's additions come last, because they may override ours or start init's own.
    fn command_line(&self, virtio_devices: usize) -> Result<String, Error> {
        let mut words = vec![self.base_args.clone()];
        let slots = layout::virtio_slots().take(virtio_devices);
        words.extend(slots.map(|(window, irq)| format!("virtio_mmio.device=4K@{window:#x}:{irq}")));
        words.extend_from_slice(&self.extra_args);
        let line = words.join(" ");
        require(!line.contains('\0'), || "the kernel arguments hold a NUL byte: remove it".into())?;
        let excess = (line.len() + 1).saturating_sub(layout::COMMAND_LINE_CAPACITY);
        require(excess == 0, || format!("the kernel arguments are too long: cut {excess} bytes"))?;
        Ok(line)
    }
}
