//! What each kind of monitor thread may ask of the kernel.
//!
//! A refused call fails with `EPERM`. Killing the thread instead would leave its locks held, and
//! killing the process would end every other VM.

mod search;

use std::collections::BTreeMap;
use std::io;

use kvm_bindings::KVMIO;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, TargetArch,
};

use self::search::Verdict;
use crate::signals::kick_signal;

const REFUSE: SeccompAction = SeccompAction::Errno(libc::EPERM.cast_unsigned());
const KVM_RUN: u32 = KVMIO << 8 | 0x80;
const KVM_KVMCLOCK_CTRL: u32 = KVMIO << 8 | 0xad;

/// What the allocator, locks, clocks, a panic and the end of a thread need. Writes are for event
/// descriptors and a panic's message.
const RUNTIME: &[libc::c_long] = &[
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_exit,
    libc::SYS_futex,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_yield,
    libc::SYS_sigaltstack,
    libc::SYS_write,
];
const EVENT_LOOP: &[libc::c_long] =
    &[libc::SYS_epoll_ctl, libc::SYS_epoll_pwait, libc::SYS_epoll_wait];
const FILES: &[libc::c_long] = &[
    libc::SYS_fallocate,
    libc::SYS_fdatasync,
    libc::SYS_flock,
    libc::SYS_fstat,
    libc::SYS_preadv,
    libc::SYS_pwrite64,
    libc::SYS_pwritev,
];
const STREAMS_AND_ENTROPY: &[libc::c_long] = &[
    libc::SYS_getrandom,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_sendmsg,
    libc::SYS_sendto,
    libc::SYS_shutdown,
];

/// What a monitor thread does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Vcpu,
    Disk,
    /// The devices that never block, which is all but the disks.
    Io,
}

/// Confines the calling thread for the rest of its life.
pub(crate) fn confine(role: Role) -> io::Result<()> {
    let program = compile(role).map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(io::Error::other)
}

fn compile(role: Role) -> Result<BpfProgram, BackendError> {
    let own: &[&[libc::c_long]] = match role {
        // For the console's stream.
        Role::Vcpu => &[&[libc::SYS_sendto]],
        Role::Disk => &[EVENT_LOOP, FILES],
        Role::Io => &[EVENT_LOOP, STREAMS_AND_ENTROPY],
    };
    let rules = argument_rules(role)?;
    let allowed = own.iter().copied().flatten().chain(RUNTIME).map(|&call| (call, Verdict::Allow));
    let checked = rules.keys().map(|&call| (call, Verdict::CheckArguments));
    let mut calls: Vec<_> = allowed.chain(checked).collect();
    calls.sort_unstable_by_key(|&(call, _)| call);

    let checks = SeccompFilter::new(rules, REFUSE, SeccompAction::Allow, TargetArch::x86_64)?;
    Ok([search::compile(&calls, REFUSE), checks.try_into()?].concat())
}

/// The calls that are allowed only with certain arguments.
fn argument_rules(role: Role) -> Result<BTreeMap<libc::c_long, Vec<SeccompRule>>, BackendError> {
    let mut rules = BTreeMap::new();
    let not_executable = masked(2, libc::PROT_EXEC, 0)?;
    let anonymous = masked(3, libc::MAP_ANONYMOUS, libc::MAP_ANONYMOUS)?;
    rules.insert(libc::SYS_mmap, vec![SeccompRule::new(vec![not_executable.clone(), anonymous])?]);
    rules.insert(libc::SYS_mprotect, vec![SeccompRule::new(vec![not_executable])?]);
    // A debug build checks that a descriptor is open before it closes it.
    let check_open = equal(1, libc::F_GETFD.cast_unsigned())?;
    rules.insert(libc::SYS_fcntl, vec![SeccompRule::new(vec![check_open])?]);
    // Whichever thread ends the VM kicks its vCPUs.
    let kick = vec![equal(0, std::process::id())?, equal(2, kick_signal().cast_unsigned())?];
    rules.insert(libc::SYS_tgkill, vec![SeccompRule::new(kick)?]);
    if role == Role::Vcpu {
        let request = |number| SeccompRule::new(vec![equal(1, number)?]);
        rules.insert(libc::SYS_ioctl, vec![request(KVM_RUN)?, request(KVM_KVMCLOCK_CTRL)?]);
    }
    Ok(rules)
}

fn equal(argument: u8, value: u32) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value.into())
}

fn masked(argument: u8, mask: i32, value: i32) -> Result<SeccompCondition, BackendError> {
    let comparison = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
    SeccompCondition::new(
        argument,
        SeccompCmpArgLen::Dword,
        comparison,
        value.cast_unsigned().into(),
    )
}
