//! The seccomp filters of a container, which shares the host's kernel.
//!
//! Each filter has one verdict, and the kernel applies the strictest. Calls through the 32-bit
//! entry point kill the process.

use std::collections::BTreeMap;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// System calls by number. One with no rules always matches; otherwise any rule may.
pub type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// `mseal`, the last call that was judged for this list. Later ones look unimplemented.
const NEWEST_KNOWN: i64 = 462;

/// These look unimplemented too, so that programs fall back to calls that a filter can judge.
const HIDDEN: &[i64] = &[
    // Its flags are in memory, where seccomp cannot see them.
    libc::SYS_clone3,
    // Its operations bypass both the filters and the recorder.
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    libc::SYS_io_uring_setup,
];

/// Calls that reach state which namespaces do not divide, or parts of the kernel with a history of
/// escapes. Most others that matter need a capability that the workload lacks.
const REFUSED: &[i64] = &[
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_fanotify_init,
    libc::SYS_fsmount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_keyctl,
    libc::SYS_modify_ldt,
    libc::SYS_mount,
    libc::SYS_move_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    libc::SYS_perf_event_open,
    libc::SYS_pivot_root,
    libc::SYS_quotactl,
    libc::SYS_request_key,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_uselib,
    libc::SYS_userfaultfd,
];

/// The socket families that a network namespace confines. `AF_VSOCK` is not one.
const SOCKET_FAMILIES: [i32; 5] =
    [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK, libc::AF_PACKET];

/// The filters that hold for everything in a container.
pub fn container_filters() -> Result<[BpfProgram; 2]> {
    let errno = |code: i32| SeccompAction::Errno(code.cast_unsigned());
    let known = (0..=NEWEST_KNOWN).filter(|call| !HIDDEN.contains(call));

    let mut refused = always(REFUSED.iter().copied());
    let other_family = SOCKET_FAMILIES.map(|family| argument(0, SeccompCmpOp::Ne, family.into()));
    let other_family = SeccompRule::new(other_family.into_iter().collect::<Result<_>>()?)?;
    refused.insert(libc::SYS_socket, vec![other_family.clone()]);
    refused.insert(libc::SYS_socketpair, vec![other_family]);
    // A new user namespace would give back every capability, and an untraced child is unrecorded.
    let new_user = bits_are(0, libc::CLONE_NEWUSER, libc::CLONE_NEWUSER)?;
    let untraced = bits_are(0, libc::CLONE_UNTRACED, libc::CLONE_UNTRACED)?;
    refused.insert(libc::SYS_unshare, vec![new_user.clone()]);
    refused.insert(libc::SYS_clone, vec![new_user, untraced]);
    // A listener's verdict outranks the recorder's, and can let a call through unseen.
    let listener = i32::try_from(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?;
    refused.insert(libc::SYS_seccomp, vec![bits_are(1, listener, listener)?]);

    Ok([
        compile(always(known), SeccompAction::Allow, errno(libc::ENOSYS))?,
        compile(refused, errno(libc::EPERM), SeccompAction::Allow)?,
    ])
}

/// What the agent needs itself, and hides from jobs: `openat2` has its flags in memory too.
pub fn job_filter() -> Result<BpfProgram> {
    let unimplemented = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
    compile(always([libc::SYS_openat2]), unimplemented, SeccompAction::Allow)
}

/// Rules that match these calls, whatever their arguments.
pub fn always(calls: impl IntoIterator<Item = i64>) -> Rules {
    calls.into_iter().map(|call| (call, Vec::new())).collect()
}

/// Matches when the bits of `mask` in an argument equal `value`.
pub fn bits_are(index: u8, mask: i32, value: i32) -> Result<SeccompRule> {
    let operator = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
    Ok(SeccompRule::new(vec![argument(index, operator, value.into())?])?)
}

// The kernel ignores the upper half of these arguments, so the filter must as well.
fn argument(index: u8, operator: SeccompCmpOp, value: i64) -> Result<SeccompCondition> {
    Ok(SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, value.cast_unsigned())?)
}

pub fn compile(rules: Rules, matched: SeccompAction, other: SeccompAction) -> Result<BpfProgram> {
    Ok(SeccompFilter::new(rules, other, matched, TargetArch::x86_64)?.try_into()?)
}
