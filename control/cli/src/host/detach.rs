//! Lets a child outlive us, our terminal and our caller's pipes.

#![expect(unsafe_code, reason = "only code between fork and exec can do this")]

use std::ffi::c_uint;
use std::os::unix::process::CommandExt;
use std::process::Command;

const FIRST_INHERITED: c_uint = 3;

pub fn detach(command: &mut Command) -> &mut Command {
    let in_child = || {
        rustix::process::setsid()?;
        // Whoever waits for a pipe or a lock that we inherited would wait for the child too.
        // A kernel before 5.11 refuses this, which is no reason to fail.
        // SAFETY: the call takes no pointer, and closes nothing before `execve`.
        unsafe {
            libc::syscall(
                libc::SYS_close_range,
                FIRST_INHERITED,
                c_uint::MAX,
                libc::CLOSE_RANGE_CLOEXEC,
            )
        };
        Ok(())
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(in_child) }
}
