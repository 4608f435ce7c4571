//! Turns a bare kernel, or a bare container, into a system that programs expect.

use std::ffi::CStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use caged_protocol::{LOGIN_PATH, Mount, Settings, WORKSPACE};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, fsconfig_create, fsmount, fsopen,
    mount_move,
};
use rustix::process::{Resource, Rlimit, chdir, chroot, fchdir, getrlimit, setrlimit};

use crate::Isolation;
use crate::job::Layers;
use crate::user::User;

/// Where the image is mounted, in the initramfs.
pub const IMAGE: &str = "/image";

const OPEN_FILES: u64 = 65_536;

// fanotify can only watch an overlay whose file handles can be opened: hence `nfs_export`.
const OVERLAY_OPTIONS: &CStr = c"lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,\
    index=on,nfs_export=on,redirect_dir=on";

/// The file systems under a microVM's root, which no path leads to.
pub struct Disks {
    pub image: File,
    pub writable: File,
}

/// Joins a microVM's two disks into its root, and mounts the kernel's file systems in it.
pub fn mount_root() -> Result<(Disks, Layers)> {
    let plain = MountFlags::NOATIME;
    let data = MountFlags::NOSUID | MountFlags::NODEV;
    let special = data | MountFlags::NOEXEC;

    mount("devtmpfs", "/dev", "devtmpfs", MountFlags::NOSUID, c"")?;
    mount("/dev/vda", IMAGE, "erofs", MountFlags::RDONLY, c"")?;
    // The blank disk reads as zeroes already, so its inode tables need no wiping.
    mount("/dev/vdb", "/disk", "ext4", plain, c"noinit_itable,no_prefetch_block_bitmaps")?;
    fs::create_dir_all("/disk/upper")?;
    fs::create_dir_all("/disk/work")?;
    mount("overlay", "/new", "overlay", plain, OVERLAY_OPTIONS)?;
    let disks = Disks { image: File::open(IMAGE)?, writable: File::open("/disk")? };
    let hold = |path| File::open(path).map(File::into_raw_fd);
    let links = Some(hold("/disk/work/index")?);
    let layers = Layers { image: hold(IMAGE)?, upper: hold("/disk/upper")?, links };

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
    Ok((disks, layers))
}

fn mount(source: &str, target: &str, kind: &str, flags: MountFlags, options: &CStr) -> Result<()> {
    fs::create_dir_all(target).with_context(|| format!("cannot create {target}"))?;
    rustix::mount::mount(source, target, kind, flags, options)
        .with_context(|| format!("cannot mount {source} as {kind}; the kernel must support both"))
}

/// Mounts the folders that the host shares with a microVM.
pub fn mount_shared(mounts: &[Mount]) -> Result<()> {
    for Mount { tag, path, read_only } in mounts {
        let mut flags = MountFlags::NOSUID | MountFlags::NODEV;
        flags.set(MountFlags::RDONLY, *read_only);
        fs::create_dir_all(path)
            .with_context(|| format!("cannot mount at {path:?}; give another place"))?;
        rustix::mount::mount(tag, path, "virtiofs", flags, None)
            .with_context(|| format!("cannot mount at {path:?}; the kernel needs VIRTIO_FS"))?;
    }
    Ok(())
}

/// Whether something is mounted at `path`.
pub fn is_mount(path: &str) -> bool {
    let status = statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty());
    status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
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

/// Has the kernel read what most commands begin with, so that a template's clones share it: a
/// shell, the folders of `PATH`, the C library and the locale.
pub fn warm_up() {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "cat"]).env("LANG", "C.UTF-8").stdin(Stdio::null());
    // An image without these has nothing to gain.
    let _ = shell.status();
}

/// Gives the guest its name and its working folder.
pub fn configure(settings: &Settings) -> Result<()> {
    let name = &settings.hostname;
    rustix::system::sethostname(name.as_bytes()).context("cannot set the host name")?;
    if settings.first_boot {
        replace("/etc/hosts", &hosts(name)).context("cannot write /etc/hosts")?;
        replace("/etc/hostname", &format!("{name}\n")).context("cannot write /etc/hostname")?;
        keep_login_path().context("cannot write in /etc/profile.d")?;
        create_folders(settings)?;
    } else {
        keep_folders(settings);
    }

    symlink("/proc/self/fd", "/dev/fd")?;
    for (fd, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{fd}"), format!("/dev/{name}"))?;
    }

    // A container cannot raise the hard limit that it inherited.
    let limit = |files| Rlimit { current: files, maximum: files };
    setrlimit(Resource::Nofile, limit(Some(OPEN_FILES)))
        .or_else(|_| setrlimit(Resource::Nofile, limit(getrlimit(Resource::Nofile).maximum)))
        .context("cannot raise the limit on open files")
}

/// What a new guest has in `/etc/hosts`.
pub fn hosts(name: &str) -> String {
    format!("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n127.0.1.1\t{name}\n")
}

/// Has a login shell keep the `PATH` that its job was given.
pub fn keep_login_path() -> io::Result<()> {
    let script = format!("PATH=${{{LOGIN_PATH}:-$PATH}}\nunset {LOGIN_PATH}\n");
    replace("/etc/profile.d/00-caged.sh", &script)
}

/// Makes the working folder again if it has gone.
pub fn keep_folders(settings: &Settings) {
    if !Path::new(&settings.workdir).exists() {
        // A disk that is full must still boot.
        let _ = create_folders(settings);
    }
}

fn create_folders(settings: &Settings) -> Result<()> {
    let name = settings.user.as_deref();
    let user =
        User::find(name).with_context(|| format!("the image lacks its own user {name:?}"))?;
    let share = || {
        fs::create_dir_all(WORKSPACE)?;
        chown(WORKSPACE, Some(user.uid), Some(user.gid))?;
        fs::set_permissions(WORKSPACE, Permissions::from_mode(0o1777))
    };
    // The host's folder keeps its owner and its mode.
    if !is_mount(WORKSPACE) {
        share().context("cannot create the workspace")?;
    }
    user.create_folders(Path::new(&settings.workdir))
        .with_context(|| format!("cannot create the working folder {:?}", settings.workdir))
}

/// Writes a new file. An image may have a dangling link in its place, or lack its folder.
pub fn replace(path: &str, text: &str) -> io::Result<()> {
    Path::new(path).parent().map_or(Ok(()), fs::create_dir_all)?;
    // If it cannot be removed, it cannot be created either.
    let _ = fs::remove_file(path);
    File::create_new(path)?.write_all(text.as_bytes())
}
