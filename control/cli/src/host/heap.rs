//! Gives the host back the memory that sandboxes have stopped using.
//!
//! glibc keeps the freed pages of each thread's arena, so a server would stay as large as all of
//! their peaks together.

#![expect(unsafe_code, reason = "glibc's allocator has no safe controls")]

use std::ffi::c_int;
use std::time::Duration;
use std::{io, thread};

const INTERVAL: Duration = Duration::from_secs(10);

/// Above the buffers that each request takes. Unless they are set, both thresholds keep rising.
const THRESHOLD: c_int = 1 << 20;

/// Call it before there are other threads.
pub fn trim_from_now_on() -> io::Result<()> {
    for setting in [libc::M_TRIM_THRESHOLD, libc::M_MMAP_THRESHOLD] {
        // SAFETY: It only stores a number, which no other thread reads yet.
        unsafe { libc::mallopt(setting, THRESHOLD) };
    }
    let trim = || {
        loop {
            thread::sleep(INTERVAL);
            // SAFETY: It takes no pointer, touches only free chunks, and locks each arena itself.
            unsafe { libc::malloc_trim(0) };
        }
    };
    thread::Builder::new().name("caged-heap".into()).spawn(trim).map(drop)
}
