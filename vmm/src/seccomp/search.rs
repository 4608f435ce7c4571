//! A binary search on the system call's number, which goes in front of a `seccompiler` program.
//!
//! `seccompiler` tries its rules one by one, with five instructions each. When a filter is
//! installed, the kernel compiles it and then runs it for every number there is, so that length
//! would be most of the cost of starting a thread.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_long};
use seccompiler::{BpfProgram, SeccompAction, sock_filter};

const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const CALLS_PER_LEAF: usize = 3;

/// Where the search can end, in the order in which these follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Refuse,
    Allow,
    CheckArguments,
}

/// Returns the program to put before the one that checks arguments. `calls` must be sorted.
pub(super) fn compile(calls: &[(c_long, Verdict)], refuse: SeccompAction) -> BpfProgram {
    let search = search(calls, 0);
    let to_refusal = 1 + search.len() + Verdict::Refuse as usize;
    let mut program = vec![
        statement(BPF_LD | BPF_W | BPF_ABS, ARCH),
        jump(BPF_JEQ, AUDIT_ARCH_X86_64, 0, to_refusal),
        statement(BPF_LD | BPF_W | BPF_ABS, NUMBER),
    ];
    program.extend(search);
    program.extend([refuse, SeccompAction::Allow].map(|action| statement(BPF_RET, action.into())));
    program
}

/// `after` is the number of instructions between this part and the verdicts.
fn search(calls: &[(c_long, Verdict)], after: usize) -> BpfProgram {
    let number = |call| u32::try_from(call).expect("system call numbers are small");
    if calls.len() <= CALLS_PER_LEAF {
        let test = |(&(call, verdict), later): (&(c_long, Verdict), usize)| {
            let otherwise = if later == 0 { after + Verdict::Refuse as usize } else { 0 };
            jump(BPF_JEQ, number(call), later + after + verdict as usize, otherwise)
        };
        return calls.iter().zip((0..calls.len()).rev()).map(test).collect();
    }
    let (low, high) = calls.split_at(calls.len() / 2);
    let high_part = search(high, after);
    let low_part = search(low, high_part.len() + after);
    [vec![jump(BPF_JGE, number(high[0].0), low_part.len(), 0)], low_part, high_part].concat()
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code.try_into().expect("opcodes have 16 bits"), jt: 0, jf: 0, k }
}

fn jump(test: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    let [jt, jf] = [if_true, if_false].map(|skip| skip.try_into().expect("the lists are short"));
    sock_filter { jt, jf, ..statement(BPF_JMP | test, k) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(program: &[sock_filter], arch: u32, number: u32) -> Verdict {
        let (mut next, mut value) = (0, 0);
        while let Some(&sock_filter { code, jt, jf, k }) = program.get(next) {
            next += 1;
            match code {
                0x20 => value = if k == ARCH { arch } else { number },
                0x15 => next += usize::from(if value == k { jt } else { jf }),
                0x35 => next += usize::from(if value >= k { jt } else { jf }),
                0x06 if k == libc::SECCOMP_RET_ALLOW => return Verdict::Allow,
                0x06 => return Verdict::Refuse,
                _ => panic!("unknown opcode {code:#x}"),
            }
        }
        assert_eq!(next, program.len());
        Verdict::CheckArguments
    }

    #[test]
    fn every_number_gets_its_own_verdict_in_lists_of_any_length() {
        const X32: u32 = 1 << 30;
        const AUDIT_ARCH_I386: u32 = 0x4000_0003;
        let verdict = |call| if call % 3 == 0 { Verdict::CheckArguments } else { Verdict::Allow };
        for len in 0..64 {
            let calls: Vec<_> = (0..len).map(|i| i * i / 8 + i).map(|n| (n, verdict(n))).collect();
            let program = compile(&calls, SeccompAction::Errno(1));
            for number in 0..600 {
                let listed = calls.iter().find(|(call, _)| *call == c_long::from(number));
                let expected = listed.map_or(Verdict::Refuse, |&(_, verdict)| verdict);
                assert_eq!(run(&program, AUDIT_ARCH_X86_64, number), expected);
                assert_eq!(run(&program, AUDIT_ARCH_X86_64, number | X32), Verdict::Refuse);
                assert_eq!(run(&program, AUDIT_ARCH_I386, number), Verdict::Refuse);
            }
        }
    }
}
