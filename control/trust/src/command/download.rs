//! Commands that fetch something, and those that would run it.

use url::Url;

use crate::invocation::{Invocation, Source};
use crate::names::{Names, WRAPPERS};
use crate::pipes::Role;

const MAX_HOST_LEN: usize = 253;

/// The flags of curl and wget whose value could pass for an address.
const VALUED: Names = Names(
    "-A -F -H -O -T -X -b -d -e -m -o -u -x --cacert --connect-timeout --data --header --max-time
     --output --output-document --proto --proxy --referer --resolve --retry --user --user-agent",
);

/// The host that a downloader is sent to.
pub fn contacted_host(call: &Invocation<'_>) -> Option<String> {
    if !matches!(call.name, "curl" | "wget") {
        return None;
    }
    // For curl, `-O` takes no value.
    let operands = || call.operands(VALUED).chain(call.args.last().map(String::as_str));
    let full = operands().find(|operand| operand.contains("://"));
    let bare = || operands().find(|operand| operand.contains(['.', ':']));
    host_of(full.or_else(bare)?)
}

/// The host of an address, which may lack its scheme.
pub(super) fn host_of(address: &str) -> Option<String> {
    let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
    let url = Url::parse(&format!("http://{}", rest.split('/').next()?)).ok()?;
    let host = url.host_str()?.trim_end_matches('.');
    (host.len() <= MAX_HOST_LEN).then(|| host.to_owned())
}

/// `host` is its [`contacted_host`].
pub fn pipe_role(call: &Invocation<'_>, host: Option<&str>) -> Role {
    match (host, call.source) {
        (Some(host), _) if prints_download(call) => Role::Downloads(host.to_owned()),
        (_, Source::Input) => Role::RunsInput,
        (_, Source::Descriptor) => Role::RunsDescriptor,
        (_, Source::Inline(code)) if code.starts_with("#!") => Role::RunsScriptText,
        _ if WRAPPERS.has(call.name) && call.name != "xargs" => Role::Wraps,
        _ => Role::Filters,
    }
}

fn prints_download(call: &Invocation<'_>) -> bool {
    let is_output = |arg: &String| {
        ["-", "/dev/stdout"].iter().any(|name| {
            arg.strip_suffix(name).is_some_and(|it| it.is_empty() || it.ends_with(['o', 'O', '=']))
        })
    };
    let saves = call.name == "wget" || call.has_flag("oO", "output");
    !saves || call.args.iter().any(is_output)
}
