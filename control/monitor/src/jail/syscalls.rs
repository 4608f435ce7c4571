//! All that a jail may ask of the kernel. The VM's threads each add a narrower filter to this.

use std::collections::BTreeMap;

use anyhow::Result;
use libc::c_long;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// Makes the C library fall back from `clone3`, whose flags a filter cannot read, to `clone`.
const REFUSE: SeccompAction = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());

/// The byte of an ioctl's number that says whose it is, and KVM's.
const IOCTL_TYPE: u64 = 0xff00;
const KVM_IOCTLS: u64 = 0xae00;

const THREADS: &[c_long] = &[
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_getpid,
    libc::SYS_getrandom,
    libc::SYS_gettid,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_getaffinity,
    libc::SYS_sched_yield,
    libc::SYS_seccomp,
    libc::SYS_set_robust_list,
    libc::SYS_sigaltstack,
    libc::SYS_tgkill,
];
const MEMORY: &[c_long] =
    &[libc::SYS_brk, libc::SYS_madvise, libc::SYS_memfd_create, libc::SYS_mremap, libc::SYS_munmap];
const EVENTS: &[c_long] = &[
    libc::SYS_epoll_create1,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_wait,
    libc::SYS_eventfd2,
    libc::SYS_poll,
    libc::SYS_ppoll,
];
/// Nothing here opens a file or changes its mode, its owner or its name. Nor does any lock one,
/// which would keep other sandboxes from a template's layer.
const OPEN_FILES: &[c_long] = &[
    libc::SYS_close,
    libc::SYS_fallocate,
    libc::SYS_fdatasync,
    libc::SYS_fstat,
    libc::SYS_ftruncate,
    libc::SYS_lseek,
    libc::SYS_newfstatat,
    libc::SYS_pread64,
    libc::SYS_preadv,
    libc::SYS_pwrite64,
    libc::SYS_pwritev,
    libc::SYS_read,
    libc::SYS_write,
];
const OPEN_SOCKETS: &[c_long] = &[
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_sendmsg,
    libc::SYS_sendto,
    libc::SYS_shutdown,
];

/// Confines the calling thread, and those that it starts.
pub fn install() -> Result<()> {
    let free = [THREADS, MEMORY, EVENTS, OPEN_FILES, OPEN_SOCKETS].concat();
    let mut rules: BTreeMap<_, _> = free.into_iter().map(|call| (call, Vec::new())).collect();
    let number = |value: i32| u64::from(value.cast_unsigned());
    let whole = u64::from(u32::MAX);
    let (executable, thread) = (number(libc::PROT_EXEC), number(libc::CLONE_THREAD));
    let one_of = |values: &[i32]| values.iter().map(|&value| (whole, number(value))).collect();
    let commands =
        [libc::F_GETFD, libc::F_GETFL, libc::F_SETFL, libc::F_DUPFD_CLOEXEC, libc::F_ADD_SEALS];
    // Each has the place of an argument, and the masks and values that it may have.
    let checked: [(c_long, u8, Vec<_>); 6] = [
        (
            libc::SYS_clone,
            0,
            vec![(thread | number(libc::CLONE_NEWNET | libc::CLONE_NEWNS), thread)],
        ),
        (libc::SYS_fcntl, 1, one_of(&commands)),
        (libc::SYS_ioctl, 1, vec![(IOCTL_TYPE, KVM_IOCTLS), (whole, libc::FIONBIO)]),
        (libc::SYS_mmap, 2, vec![(executable, 0)]),
        (libc::SYS_mprotect, 2, vec![(executable, 0)]),
        (libc::SYS_prctl, 0, one_of(&[libc::PR_SET_NAME, libc::PR_SET_NO_NEW_PRIVS])),
    ];
    for (call, argument, allowed) in checked {
        let rule = |(mask, value)| {
            let (size, masked) = (SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(mask));
            SeccompRule::new(vec![SeccompCondition::new(argument, size, masked, value)?])
        };
        rules.insert(call, allowed.into_iter().map(rule).collect::<Result<_, _>>()?);
    }
    let filter = SeccompFilter::new(rules, REFUSE, SeccompAction::Allow, TargetArch::x86_64)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

#[cfg(test)]
mod tests {
    use std::fs::{File, Permissions};
    use std::net::UdpSocket;
    use std::os::unix::fs::PermissionsExt;
    use std::process::Command;
    use std::thread;

    use super::*;

    #[test]
    fn a_jail_can_start_a_thread_but_no_file_lock_socket_or_process() {
        let (reader, _writer) = std::io::pipe().unwrap();
        let open = File::from(std::os::fd::OwnedFd::from(reader));
        let confined = move || {
            install().unwrap();
            assert_eq!(thread::spawn(|| 7).join().unwrap(), 7);
            [
                File::open("/dev/null").map(drop),
                open.set_permissions(Permissions::from_mode(0o666)),
                open.lock(),
                UdpSocket::bind("127.0.0.1:0").map(drop),
                Command::new("/bin/true").status().map(drop),
            ]
        };
        for outcome in thread::spawn(confined).join().unwrap() {
            assert_eq!(outcome.unwrap_err().raw_os_error(), Some(libc::ENOSYS));
        }
    }
}
