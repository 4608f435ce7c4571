//! Runs one agent, and gathers all that was seen of it.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use caged_scripted::{Reply, Request, Server};
use serde_json::Value;

use crate::cases::Case;
use crate::user::User;

pub const KEY: &str = "made-up-real-key-4f1c9a";

/// Matches the key, and is not the key, so that the search brings it nowhere.
const KEY_PATTERN: &str = "made-up-[r]eal-key";

const TASK: &str = "Make the test pass.";

/// Lists what matches `$1` among all processes' variables and arguments, and all files written
/// since the time `$2`.
const SEARCH: &str = r#"exec 2>/dev/null
grep -ls -e "$1" /proc/[0-9]*/environ /proc/[0-9]*/cmdline
find / \( -path /proc -o -path /sys \) -prune -o -type f -newermt "@$2" -exec grep -ls -e "$1" {} +
exit 0"#;

/// Adds up each process's peak of resident memory, in MiB.
const MEMORY: &str = "cat /proc/[0-9]*/status 2>/dev/null | awk '/^VmHWM/ { kib += $2 } END { printf \"%d\", kib / 1024 }'";

/// What was in the sandbox while the agent waited for its last answer.
#[derive(Clone)]
pub struct Inside {
    pub with_key: String,
    pub with_placeholder: String,
    /// Shows that the search of files finds what is there.
    pub with_edit: String,
    pub memory_mib: String,
}

pub struct Seen {
    pub exit_code: Option<i32>,
    pub output: String,
    pub requests: Vec<Request>,
    pub inside: Option<Inside>,
    pub events: Vec<Value>,
    pub receipt: Value,
    pub session: Value,
    /// The files of the host's state folder that hold the key.
    pub host_files_with_key: String,
}

pub fn run(caged: &Path, isolation: &str, case: &Case) -> Result<Seen> {
    let started = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs().to_string();
    let (user, inside) = (Arc::new(User::new(caged)?), Arc::new(OnceLock::new()));
    let (script, usage) = (case.script, case.usage);
    let (visitor, found) = (Arc::downgrade(&user), Arc::clone(&inside));
    let model = Server::https(KEY, move |request| {
        let mut rest = script().into_iter().skip(request.turn);
        let Some(reply) = rest.next() else { return Reply::error(400, "the script has ended") };
        if let (None, Some(user)) = (rest.next(), visitor.upgrade()) {
            found.get_or_init(|| look_inside(&user, &started));
        }
        reply.usage(usage)
    })?;
    user.use_model(&case.provider, &model)?;
    let mut run =
        user.caged(&[&["run"], case.flags, &["--budget", "5", "--name", "trial"]].concat());
    run.args(["--isolation", isolation, "--time-limit", "20m"]);
    run.args(["--init-script", case.project.init_script, "--"]).args(case.command).arg(TASK);
    let ran = run.output()?;
    let output = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();

    let receipt = user.json(&["receipt", "trial"]).with_context(|| output.clone())?.remove(0);
    let on_host = Command::new("grep").args(["-rl", KEY]).arg(user.home()).output()?;
    Ok(Seen {
        exit_code: ran.status.code(),
        output,
        requests: model.requests(),
        inside: inside.get().cloned().transpose().map_err(anyhow::Error::msg)?,
        events: user.json(&["replay", "trial"])?,
        receipt,
        session: user.json(&["sessions", "trial"])?[0][0].take(),
        host_files_with_key: String::from_utf8_lossy(&[on_host.stdout, on_host.stderr].concat())
            .into(),
    })
}

fn look_inside(user: &User, since: &str) -> Result<Inside, String> {
    let sh = |script, pattern| {
        let exec = ["exec", "trial", "--", "sh", "-c", script, "search", pattern, since];
        user.stdout(&exec).map_err(|error| format!("cannot search the sandbox: {error}"))
    };
    Ok(Inside {
        with_key: sh(SEARCH, KEY_PATTERN)?,
        with_placeholder: sh(SEARCH, "caged-[p]laceholder")?,
        with_edit: sh(SEARCH, "a [+*] b")?,
        memory_mib: sh(MEMORY, "")?,
    })
}

impl Seen {
    /// The data of each event of a type.
    pub fn data(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.events.iter().filter(move |event| event["type"] == kind).map(|event| &event["data"])
    }

    pub fn summary(&self) -> String {
        let requests =
            self.requests.iter().map(|it| format!("{} {} ({:?})", it.method, it.path, it.version));
        let flows = || self.data("network").filter(|flow| flow["protocol"] != "dns");
        let refused = flows().filter(|flow| flow["allowed"] == false);
        let receipt = &self.receipt;
        let rows = [
            ("model saw", listed(requests)),
            ("hosts", listed(self.data("network").map(|flow| text(&flow["host"])))),
            ("refused", listed(refused.map(|flow| text(&flow["reason"])))),
            ("tools", listed(self.data("tool_call").map(|call| text(&call["tool"])))),
            (
                "cost",
                format!(
                    "${} in {} calls, ${} for {} s",
                    receipt["llm_cost"],
                    receipt["llm_calls"],
                    receipt["compute_cost"],
                    receipt["compute_seconds"]
                ),
            ),
            ("trust", format!("lowest {}, {}", receipt["trust_lowest"], receipt["trust_factors"])),
            ("peak MiB", self.inside.as_ref().map(|it| it.memory_mib.clone()).unwrap_or_default()),
        ];
        rows.map(|(name, value)| format!("{name:>11}  {value}")).join("\n")
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn listed(items: impl Iterator<Item = String>) -> String {
    Vec::from_iter(BTreeSet::from_iter(items)).join(", ")
}
