//! Turns a bare kernel, or a bare container, into a system that programs expect.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::unix::fs::symlink;

use anyhow::{Context, Result};
use caged_protocol::Settings;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, fsconfig_create, fsmount, fsopen,
    mount_move,
};
use rustix::process::{Resource, Rlimit, chdir, chroot, fchdir, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_settime};

use crate::Isolation;

/// Where the image is mounted, in the initramfs.
pub const IMAGE: &str = "/image";

const OPEN_FILES: u64 = 65_536;

// fanotify can only watch an overlay whose file handles can be opened: hence `nfs_export`.
const OVERLAY_OPTIONS: &CStr = c"lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,\
    index=on,nfs_export=on,redirect_dir=on";

/// Joins a microVM's two disks into its root, and mounts the kernel's file systems in it.
/// Returns the image's own root, which no path leads to afterwards.
pub fn mount_root() -> Result<File> {
    let plain = MountFlags::NOATIME;
    let data = MountFlags::NOSUID | MountFlags::NODEV;
    let special = data | MountFlags::NOEXEC;

    mount("devtmpfs", "/dev", "devtmpfs", MountFlags::NOSUID, c"")?;
    mount("/dev/vda", IMAGE, "erofs", MountFlags::RDONLY, c"")?;
    let image = File::open(IMAGE)?;
    // The blank disk reads as zeroes already, so its inode tables need no wiping.
    mount("/dev/vdb", "/disk", "ext4", plain, c"noinit_itable,no_prefetch_block_bitmaps")?;
    fs::create_dir_all("/disk/upper")?;
    fs::create_dir_all("/disk/work")?;
    mount("overlay", "/new", "overlay", plain, OVERLAY_OPTIONS)?;

    // The initramfs cannot be unmounted or pivoted away from, only covered.
    fs::create_dir_all("/new/dev")?;
    mount_move("/dev", "/new/dev")?;
    chdir("/new")?;
    mount_move(".", "/")?;
    chroot(".")?;

    mount("proc", "/proc", "proc", special, c"")?;
    mount("sysfs", "/sys", "sysfs", special, c"")?;
    mount("cgroup2", "/sys/fs/cgroup", "cgroup2", special, c"")?;
    mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID, c"gid=5,mode=620,ptmxmode=666")?;
    mount("shm", "/dev/shm", "tmpfs", data, c"mode=1777")?;
    Ok(image)
}

fn mount(source: &str, target: &str, kind: &str, flags: MountFlags, options: &CStr) -> Result<()> {
    fs::create_dir_all(target).with_context(|| format!("cannot create {target}"))?;
    rustix::mount::mount(source, target, kind, flags, options)
        .with_context(|| format!("cannot mount {source} as {kind}; the kernel must support both"))
}

/// Makes procfs the working folder. In a microVM root can mount over `/proc`, and so make up what
/// the recorder reads there, but it cannot reach a mount that is attached nowhere.
pub fn enter_procfs(isolation: Isolation) -> Result<()> {
    let enter_detached = || {
        let context = fsopen("proc", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        fchdir(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
    };
    let entered = if isolation == Isolation::Vm { enter_detached() } else { chdir("/proc") };
    entered.context("cannot open procfs")
}

/// A kernel that boots on a busy host misses ticks, and starts behind.
pub fn set_clock(settings: &Settings) -> Result<()> {
    clock_settime(ClockId::Realtime, settings.time.try_into()?).context("cannot set the clock")
}

/// Gives the guest its name and its working folder.
pub fn configure(settings: &Settings) -> Result<()> {
    let name = &settings.hostname;
    rustix::system::sethostname(name.as_bytes()).context("cannot set the host name")?;
    let hosts = format!("127.0.0.1\tlocalhost\n127.0.1.1\t{name}\n::1\tlocalhost ip6-localhost\n");
    fs::write("/etc/hosts", hosts).context("cannot write /etc/hosts")?;
    fs::write("/etc/hostname", format!("{name}\n")).context("cannot write /etc/hostname")?;

    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }
    fs::create_dir_all(&settings.workdir)
        .with_context(|| format!("cannot create the working folder {:?}", settings.workdir))?;

    // A container cannot raise the hard limit that it inherited.
    let limit = |files| Rlimit { current: files, maximum: files };
    setrlimit(Resource::Nofile, limit(Some(OPEN_FILES)))
        .or_else(|_| setrlimit(Resource::Nofile, limit(getrlimit(Resource::Nofile).maximum)))
        .context("cannot raise the limit on open files")
}
