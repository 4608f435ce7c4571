//! The kernel's random number generator.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::check;

const RNDADDENTROPY: libc::Ioctl = 0x4008_5203;
const RNDRESEEDCRNG: libc::Ioctl = 0x5207;

/// `struct rand_pool_info`.
#[repr(C)]
struct Entropy {
    bits: libc::c_int,
    len: libc::c_int,
    bytes: [u8; 32],
}

/// Has every random byte from now on depend on `seed`. `device` is `/dev/urandom`.
pub fn reseed(device: &File, seed: [u8; 32]) -> io::Result<()> {
    let entropy = Entropy { bits: 256, len: 32, bytes: seed };
    // SAFETY: the first request reads `entropy`, which is as long as it says. The second reads nothing.
    unsafe {
        check(libc::ioctl(device.as_raw_fd(), RNDADDENTROPY, &entropy))?;
        check(libc::ioctl(device.as_raw_fd(), RNDRESEEDCRNG)).map(drop)
    }
}
