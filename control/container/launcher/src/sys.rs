//! The calls that rustix lacks. All of the launcher's `unsafe` is here.

#![expect(unsafe_code, reason = "raw system calls")]

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use rustix::mount::MountAttrFlags;
use rustix::process::Pid;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

pub enum Forked {
    Parent(Pid),
    Child,
}

fn check(result: i64) -> io::Result<i64> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Closes what the host's process failed to mark close-on-exec, so that none of it gets inside.
/// It must be the first thing that the program does.
pub fn close_inherited_descriptors() -> io::Result<()> {
    // SAFETY: nothing owns a descriptor yet.
    check(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) }).map(drop)
}

/// Forks into a new user namespace and, if `isolated`, new ones of each other kind.
///
/// Starting in `cgroup` is far quicker than moving there, which waits for every CPU.
pub fn fork_into_namespaces(isolated: bool, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Forked> {
    let others = libc::CLONE_NEWIPC
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWUTS;
    let namespaces = libc::CLONE_NEWUSER | if isolated { others } else { 0 };
    // SAFETY: all zeroes is a valid `clone_args`.
    let mut args: libc::clone_args = unsafe { std::mem::zeroed() };
    args.flags = namespaces.cast_unsigned().into();
    args.exit_signal = libc::SIGCHLD.cast_unsigned().into();
    if let Some(cgroup) = cgroup {
        args.flags |= CLONE_INTO_CGROUP;
        args.cgroup = cgroup.as_raw_fd().cast_unsigned().into();
    }
    // SAFETY: with no stack and no shared memory this is `fork`, in a program with one thread.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone3, &args, size_of_val(&args)) })?;
    let pid = pid.try_into().map_err(io::Error::other)?;
    Ok(Pid::from_raw(pid).map_or(Forked::Child, Forked::Parent))
}

/// Makes `eth0` in this network namespace. Each frame on it has a 12-byte `virtio_net_hdr`.
pub fn create_tap() -> io::Result<File> {
    const HEADER_LEN: libc::c_int = 12;
    let tap = File::options().read(true).write(true).open(caged_launcher::TUN)?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..4].copy_from_slice(&b"eth0".map(u8::cast_signed));
    let flags = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR;
    request.ifr_ifru.ifru_flags = flags.try_into().map_err(io::Error::other)?;
    let (fd, checksums) = (tap.as_raw_fd(), libc::c_ulong::from(libc::TUN_F_CSUM));
    // SAFETY: these take an `ifreq` to read and write, an `int` to read, and a number.
    unsafe {
        check(libc::ioctl(fd, libc::TUNSETIFF, &mut request).into())?;
        check(libc::ioctl(fd, libc::TUNSETVNETHDRSZ, &HEADER_LEN).into())?;
        check(libc::ioctl(fd, libc::TUNSETOFFLOAD, checksums).into())?;
    }
    Ok(tap)
}

/// Ends a forked child, without running the parent's destructors.
pub fn exit() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

/// Sets `flags` on a mount and on those inside it, and cuts them off from the host's later mounts.
pub fn set_mount_attributes(
    tree: BorrowedFd<'_>,
    flags: MountAttrFlags,
    id_mapping: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: flags.bits().into(),
        attr_clr: 0,
        propagation: libc::MS_PRIVATE,
        userns_fd: id_mapping.map_or(0, |fd| fd.as_raw_fd().cast_unsigned().into()),
    };
    let (tree, whole) = (tree.as_raw_fd(), libc::AT_EMPTY_PATH | libc::AT_RECURSIVE);
    let size = size_of_val(&attributes);
    // SAFETY: the kernel reads a C string, and `size` bytes of `attributes`.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, tree, c"".as_ptr(), whole, &attributes, size)
    })
    .map(drop)
}

/// Makes the current control groups look like the root ones.
pub fn hide_cgroups() -> io::Result<()> {
    // SAFETY: a cgroup namespace changes nothing that Rust relies on.
    check(unsafe { libc::unshare(libc::CLONE_NEWCGROUP) }.into()).map(drop)
}

/// Replaces this process with `program`, which gets no environment. Returns only on failure.
pub fn execute(program: BorrowedFd<'_>, argv: &[&str]) -> io::Error {
    let Ok(argv) = argv.iter().copied().map(CString::new).collect::<Result<Vec<_>, _>>() else {
        return io::ErrorKind::InvalidInput.into();
    };
    let argv: Vec<_> = argv.iter().map(|arg| arg.as_ptr()).chain([ptr::null()]).collect();
    // SAFETY: both arrays hold C strings and end in a null pointer.
    unsafe { libc::fexecve(program.as_raw_fd(), argv.as_ptr(), [ptr::null()].as_ptr()) };
    io::Error::last_os_error()
}
