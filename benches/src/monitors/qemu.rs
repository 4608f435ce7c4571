//! QEMU's `microvm` machine on KVM, with all that a boot does not need switched off.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::Guest;
use super::peer::{Process, Program};
use crate::race::Sample;

const BINARY: &str = "qemu-system-x86_64";
const MACHINE: &str = "microvm,acpi=off,x-option-roms=off,pit=off,pic=off,rtc=off";

pub struct Qemu {
    program: Program,
    version: String,
    /// Directories, one on each line.
    firmware: String,
}

impl Qemu {
    pub fn new() -> Result<Self> {
        let search = env::var_os("PATH").unwrap_or_default();
        let path = env::split_paths(&search).map(|dir| dir.join(BINARY)).find(|p| p.is_file());
        let path = path.context("QEMU is missing: install qemu-system-x86, or pass --no-qemu")?;
        let program = Program::stage(&path)?;
        // The copy would look for its firmware beside itself.
        let firmware = Command::new(path).args(["-L", "help"]).output()?.stdout;
        Ok(Self { version: program.version()?, program, firmware: String::from_utf8(firmware)? })
    }

    pub fn label(&self) -> String {
        format!("QEMU {} microvm", self.version)
    }

    /// It gets no vsock device, which in QEMU needs the host's vhost driver or a daemon.
    pub fn boot(&self, guest: &Guest) -> Result<Sample> {
        let mut command = self.program.command();
        command
            .args(["-machine", MACHINE, "-accel", "kvm", "-cpu", "host", "-no-reboot"])
            .args(["-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio"])
            .args(self.firmware.lines().flat_map(|directory| ["-L", directory]))
            .args(["-m", &guest.memory_mib.to_string(), "-append", guest.kernel_args])
            .args(["-kernel".as_ref(), guest.kernel.as_os_str()])
            .args(["-initrd".as_ref(), guest.initramfs.as_os_str()])
            .args(["-global", "virtio-mmio.force-legacy=false", "-device", "virtio-rng-device"])
            .args(["-device", "virtio-balloon-device,free-page-reporting=on"])
            .args(disk("a", &guest.read_only_disk, "on"))
            .args(disk("b", &guest.writable_disk, "off"));
        let mut process = Process::spawn(command)?;
        process.measure(process.launched)
    }
}

fn disk(id: &str, image: &Path, read_only: &str) -> [String; 4] {
    let file = image.to_string_lossy().replace(',', ",,");
    [
        "-drive".into(),
        format!("id={id},if=none,format=raw,readonly={read_only},file={file}"),
        "-device".into(),
        format!("virtio-blk-device,drive={id}"),
    ]
}
