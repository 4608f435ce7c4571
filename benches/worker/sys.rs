//! The system calls that `std` does not wrap. The worker is built without dependencies.

use std::ffi::{CStr, c_char, c_int, c_ulong};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};

pub const O_DIRECT: c_int = 0o40000;
pub const MS_RDONLY: c_ulong = 1;
pub const MS_NOATIME: c_ulong = 1 << 10;

const AF_VSOCK: u32 = 40;
const SOCK_STREAM: c_int = 1;
const ANY_CID: u32 = u32::MAX;

mod c {
    use super::*;

    unsafe extern "C" {
        pub safe fn socket(family: u32, kind: c_int, protocol: c_int) -> c_int;
        pub safe fn listen(fd: c_int, backlog: c_int) -> c_int;
        pub safe fn accept(fd: c_int, address: Option<&mut ()>, len: Option<&mut ()>) -> c_int;
        pub fn bind(fd: c_int, address: &[u32; 4], len: u32) -> c_int;
        pub fn mount(
            source: *const c_char,
            target: *const c_char,
            kind: *const c_char,
            flags: c_ulong,
            data: *const c_char,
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

pub struct VsockListener(File);

impl VsockListener {
    pub fn bind(port: u32) -> io::Result<Self> {
        let socket = adopt(c::socket(AF_VSOCK, SOCK_STREAM, 0))?;
        // SAFETY: The length is that of the array, which is a `struct sockaddr_vm`.
        check(unsafe { c::bind(socket.as_raw_fd(), &[AF_VSOCK, port, ANY_CID, 0], 16) })?;
        check(c::listen(socket.as_raw_fd(), 1)).map(|_| Self(socket))
    }

    pub fn accept(&self) -> io::Result<File> {
        adopt(c::accept(self.0.as_raw_fd(), None, None))
    }
}

pub fn mount(from: &CStr, on: &CStr, kind: &CStr, flags: c_ulong, data: &CStr) -> io::Result<()> {
    fs::create_dir_all(&*on.to_string_lossy())?;
    // SAFETY: The strings end in NUL.
    check(unsafe { c::mount(from.as_ptr(), on.as_ptr(), kind.as_ptr(), flags, data.as_ptr()) })
        .map(drop)
}
