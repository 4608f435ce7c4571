//! The system calls that `std` does not wrap. The init is built without dependencies.

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;

pub const O_SYNC: c_int = 0o4010000;
pub const BLKDISCARD: c_ulong = 0x1277;
pub const BLKZEROOUT: c_ulong = 0x127f;

const AF_VSOCK: u32 = 40;
const SOCK_STREAM: c_int = 1;
const HOST_CID: u32 = 2;
const ANY_CID: u32 = u32::MAX;
const RB_AUTOBOOT: c_int = 0x0123_4567;

/// `struct sockaddr_vm`: family, port, CID and padding.
type Address = [u32; 4];

mod c {
    use super::*;

    // References stand for pointers wherever that makes a call safe.
    unsafe extern "C" {
        pub safe fn socket(family: u32, kind: c_int, protocol: c_int) -> c_int;
        pub safe fn listen(fd: c_int, backlog: c_int) -> c_int;
        pub safe fn accept(fd: c_int, address: Option<&mut ()>, len: Option<&mut ()>) -> c_int;
        pub safe fn reboot(command: c_int) -> c_int;
        pub safe fn sched_getcpu() -> c_int;
        pub fn connect(fd: c_int, address: &Address, len: u32) -> c_int;
        pub fn bind(fd: c_int, address: &Address, len: u32) -> c_int;
        pub fn sched_setaffinity(pid: c_int, len: usize, mask: &u64) -> c_int;
        pub fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
        pub fn mount(
            source: *const c_char,
            target: *const c_char,
            kind: *const c_char,
            flags: c_ulong,
            data: *const c_void,
        ) -> c_int;
    }
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn adopt(fd: c_int) -> io::Result<File> {
    // SAFETY: Callers pass what a call has just returned, so nobody else owns it.
    check(fd).map(|fd| unsafe { File::from_raw_fd(fd) })
}

pub fn connect(port: u32) -> io::Result<File> {
    let socket = adopt(c::socket(AF_VSOCK, SOCK_STREAM, 0))?;
    // SAFETY: The length is that of the address.
    check(unsafe { c::connect(socket.as_raw_fd(), &[AF_VSOCK, port, HOST_CID, 0], 16) })?;
    Ok(socket)
}

pub fn listen(port: u32) -> io::Result<File> {
    let socket = adopt(c::socket(AF_VSOCK, SOCK_STREAM, 0))?;
    // SAFETY: The length is that of the address.
    check(unsafe { c::bind(socket.as_raw_fd(), &[AF_VSOCK, port, ANY_CID, 0], 16) })?;
    check(c::listen(socket.as_raw_fd(), 16))?;
    Ok(socket)
}

pub fn accept_from(listener: &File) -> io::Result<File> {
    adopt(c::accept(listener.as_raw_fd(), None, None))
}

pub fn mount_new(source: &CStr, kind: &CStr, target: &CStr) -> io::Result<()> {
    fs::create_dir_all(&*target.to_string_lossy())?;
    // SAFETY: The strings end in NUL, and no data is passed.
    check(unsafe { c::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), 0, ptr::null()) })?;
    Ok(())
}

pub fn range_ioctl(disk: &File, request: c_ulong, range: [u64; 2]) -> io::Result<()> {
    // SAFETY: Both requests read a start and a length.
    check(unsafe { c::ioctl(disk.as_raw_fd(), request, range.as_ptr()) }).map(drop)
}

/// Returns the CPU on which the caller then runs.
pub fn move_to_cpu(cpu: u64) -> io::Result<c_int> {
    // SAFETY: The length is that of the mask.
    check(unsafe { c::sched_setaffinity(0, 8, &(1 << cpu)) })?;
    check(c::sched_getcpu())
}

pub fn restart() -> io::Result<()> {
    check(c::reboot(RB_AUTOBOOT)).map(drop)
}
