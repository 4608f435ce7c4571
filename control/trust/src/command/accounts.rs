//! Commands that gain privileges, hand them out, or read the list of accounts.

use super::MAX_TARGETS;
use crate::invocation::{Invocation, Source};
use crate::names::{FILE_READERS, Names, PATTERN_FIRST};
use crate::paths;
use crate::rule::{PASSWD_ACCESS, SUDO_CHMOD, Verdict};

const ACCOUNT_FILES: Names =
    Names("/etc/gshadow /etc/passwd /etc/passwd- /etc/shadow /etc/shadow-");

/// Calls that open a file in Python, JavaScript, Ruby, Perl or PHP.
const OPENING_CALLS: Names =
    Names("Path createReadStream file file_get_contents open read readFile readFileSync readlines");

pub fn privilege(call: &Invocation<'_>) -> Vec<Verdict> {
    let on_files = |is_risky: fn(&str) -> bool| {
        let mut operands = call.operands(Names(""));
        let files = operands.next().is_some_and(is_risky).then_some(operands).into_iter().flatten();
        files.take(MAX_TARGETS).map(|file| SUDO_CHMOD.on(&call.resolve(file))).collect()
    };
    match call.name {
        "chmod" => on_files(is_risky_mode),
        "chown" => on_files(|owner| matches!(owner.split([':', '.']).next(), Some("root" | "0"))),
        "doas" | "pkexec" | "sudo" => {
            let valued = Names("-C -D -R -T -U -g -h -p -u --chdir --group --prompt --user");
            match call.operands(valued).find(|operand| !operand.contains('=')) {
                Some(program) => vec![SUDO_CHMOD.on(&format!("sudo {}", paths::name(program)))],
                None if call.is_inquiry() => Vec::new(),
                None => vec![SUDO_CHMOD.on("sudo")],
            }
        }
        // To any other user, it gives privileges up.
        "su" if !call.is_inquiry() => {
            let mut users = call.operands(Names("-c -g -s --command --group --shell"));
            let is_root = users.find(|user| *user != "-").is_none_or(|user| user == "root");
            Vec::from_iter(is_root.then(|| SUDO_CHMOD.on("su")))
        }
        _ => Vec::new(),
    }
}

/// Whether a mode lets everyone write, or makes a program run as its owner.
fn is_risky_mode(mode: &str) -> bool {
    if let Ok(bits) = u32::from_str_radix(mode.trim_start_matches(['=', '+']), 8) {
        return bits & 0o4002 != 0;
    }
    mode.split(',').filter_map(|clause| clause.split_once(['+', '='])).any(|(who, rights)| {
        let rights = rights.split('-').next().unwrap_or_default();
        who.contains(['a', 'o']) && rights.contains('w') || who != "g" && rights.contains('s')
    })
}

/// Nearly every program reads `/etc/passwd` through libc, so only being told to read it counts.
pub fn reads_accounts(call: &Invocation<'_>) -> Option<Verdict> {
    let file = match call.source {
        Source::Inline(code) if !call.is_shell => opened_in(code),
        _ if call.name == "getent" => match call.args {
            [database] if database == "passwd" => Some("/etc/passwd"),
            _ => None,
        },
        _ if FILE_READERS.has(call.name) => {
            let has_pattern = PATTERN_FIRST.has(call.name) && !call.has_flag("ef", "regexp");
            let operands = call.operands(Names("-e --regexp")).skip(has_pattern.into());
            let paths = operands.map(|it| it.rsplit(['=', '@']).next().unwrap_or(it));
            let mut likely =
                paths.filter(|path| path.contains("passwd") || path.contains("shadow"));
            likely.by_ref().take(MAX_TARGETS).find_map(|it| ACCOUNT_FILES.find(&call.resolve(it)))
        }
        _ => None,
    };
    let redirected = || ACCOUNT_FILES.find(call.stdin_file?);
    file.or_else(redirected).map(|file| PASSWD_ACCESS.on(file))
}

/// Finds the path as the first argument of a call that opens it.
fn opened_in(code: &str) -> Option<&'static str> {
    let path = "/etc/passwd";
    let is_opened = |(at, _)| {
        let before = code[..at].strip_suffix(['"', '\'', '`']).unwrap_or_default();
        let call = before.trim_end().strip_suffix('(').unwrap_or_default();
        OPENING_CALLS.iter().any(|name| call.ends_with(name))
    };
    code.match_indices(path).any(is_opened).then_some(path)
}
