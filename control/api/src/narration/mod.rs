//! Puts events in words, for logs and listings.

mod figures;
mod spending;
mod tools;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

pub use self::figures::{count, counted, dollars, trust, trust_band};
use crate::{Event, Mount};

/// How many of the latest commands can be named beside their ends and their files.
const MAX_NAMES: usize = 100_000;

/// Describes one session's events, in order.
#[derive(Default)]
pub struct Narrator {
    /// The program of each command, by the number of its start.
    names: BTreeMap<u64, String>,
}

impl Narrator {
    /// A short label and the details. They hold the guest's text: see [`printable`].
    pub fn describe<'a>(&mut self, event: &'a Event) -> (&'a str, String) {
        let (label, details) = self.describe_action(event);
        let Some(verdict) = verdict(event) else { return (label, details) };
        let (rule, score) = (string(&verdict["rule"]), &verdict["score"]);
        let points = verdict["points"].as_i64().unwrap_or(0);
        (label, format!("{details}  [trust {points:+} {rule}, now {score}]"))
    }

    fn describe_action<'a>(&mut self, event: &'a Event) -> (&'a str, String) {
        let data = &event.data;
        match (event.kind.as_str(), string(&data["phase"])) {
            // A client's data has whatever shape it likes, and must not pass for the host's.
            (kind, _) if event.source == "client" => ("client", format!("{kind} {data}")),
            ("command", "start") => ("run", self.start(event)),
            ("command", "end") => ("end", self.end(event)),
            ("command", _) => ("terminal", self.terminal(data)),
            ("file_op", _) => (string(&data["operation"]), self.file(data)),
            ("network", _) => network(event),
            ("llm_call", _) => ("model", spending::call(event)),
            ("tool_call", _) if data["via"].is_string() => ("tool", tools::used(event)),
            ("tool_call", _) => ("tool", tools::asked(data)),
            ("desktop", _) => ("screen", tools::screen(data)),
            ("lifecycle", _) if data["budget"].is_object() => {
                ("budget", spending::budget(&data["budget"]))
            }
            ("lifecycle", _) if data["restored"].is_string() => {
                ("restore", format!("its files are now those of {}", string(&data["restored"])))
            }
            ("lifecycle", _) => ("sandbox", lifecycle(data)),
            ("error", _) => ("error", string(&data["message"]).to_owned()),
            (kind, _) => (kind, data.to_string()),
        }
    }

    /// The name of the program that started in the event with this number.
    pub fn program(&self, start: &Value) -> Option<&str> {
        self.names.get(&start.as_u64()?).map(String::as_str)
    }

    /// Names the command that changed a file, after two spaces.
    pub fn actor(&self, data: &Value) -> String {
        self.name(&data["command"]).map(|name| format!("  [by {name}]")).unwrap_or_default()
    }

    fn name(&self, start: &Value) -> Option<String> {
        Some(format!("{} #{}", quoted(self.program(start).unwrap_or("?")), start.as_u64()?))
    }

    fn start(&mut self, event: &Event) -> String {
        let data = &event.data;
        let argv: Vec<_> = data["argv"].as_array().into_iter().flatten().map(string).collect();
        // A program chooses its own `argv[0]`, so it goes by the name of its file.
        let (called, file) =
            (argv.first().map(|path| base_name(path)), data["executable"].as_str());
        let program = file.map(base_name).or(called).unwrap_or("?");
        let alias = file.filter(|_| called != Some(program));
        let alias = alias.map(|file| format!("{}, ", quoted(file))).unwrap_or_default();
        self.names.insert(event.sequence, program.chars().take(40).collect());
        if self.names.len() > MAX_NAMES {
            self.names.pop_first();
        }
        let words: Vec<_> = argv.into_iter().map(quoted).collect();
        let line = if words.is_empty() { "(unknown)".into() } else { words.join(" ") };
        let cut = if data["truncated"] == true { " ..." } else { "" };
        let since = if data["resumed"] == true { ", since an earlier session" } else { "" };
        format!("{line}{cut}  [{alias}in {}{since}]", quoted(string(&data["cwd"])))
    }

    fn end(&self, event: &Event) -> String {
        let data = &event.data;
        let outcome = match (data["error"].as_str(), data["signal"].as_i64(), &data["exit_code"]) {
            (Some(error), ..) => format!("did not start: {error}"),
            _ if data["timed_out"] == true => "timed out".into(),
            (_, Some(signal), _) => format!("killed by signal {signal}"),
            (_, _, Value::Null) => "not seen to end".into(),
            (_, _, code) => format!("exit {code}"),
        };
        let took = took(event).unwrap_or_default();
        format!("{}: {outcome}, {took}", self.name(&data["start"]).unwrap_or_default())
    }

    fn terminal(&self, data: &Value) -> String {
        let (size, rows, cols) = (&data["size"], &data["rows"], &data["cols"]);
        format!("{size} bytes shown on {rows} by {cols}{}", self.actor(data))
    }

    fn file(&self, data: &Value) -> String {
        let more = match data["operation"].as_str() {
            Some("rename") => format!(" -> {}", quoted(string(&data["to"]))),
            Some("content") => format!(": {} bytes kept", data["size"]),
            Some("summary") => {
                let counts = ["creates", "writes", "renames", "deletes"].into_iter();
                let counts = counts
                    .filter(|kind| data[kind] != 0)
                    .map(|kind| format!("{kind} {}", data[kind]));
                format!(": {}", counts.collect::<Vec<_>>().join(", "))
            }
            _ => String::new(),
        };
        format!("{}{more}{}", quoted(string(&data["path"])), self.actor(data))
    }
}

/// Whether a short listing leaves it out: kept contents, terminal output, and the IPv6 twin that
/// most lookups have, which is always answered empty.
pub fn is_minor(event: &Event) -> bool {
    let data = &event.data;
    event.source != "client"
        && verdict(event).is_none()
        && (data["query"] == "AAAA" || data["phase"] == "output" || data["operation"] == "content")
}

/// What a trust rule made of the event, if one did.
pub fn verdict(event: &Event) -> Option<&Value> {
    event.data.get("trust").filter(|verdict| verdict.is_object() && event.source != "client")
}

fn network(event: &Event) -> (&'static str, String) {
    let data = &event.data;
    let (protocol, host) = (string(&data["protocol"]), string(&data["host"]));
    let what = match (data["query"].as_str(), data["port"].as_u64()) {
        (Some(query), _) => format!("{host} {query}"),
        (None, Some(port)) => format!("{protocol} {host}:{port}"),
        (None, None) => host.to_owned(),
    };
    let label = if protocol == "dns" { "lookup" } else { "connect" };
    match (data["reason"].as_str(), data["error"].as_str(), data["address"].as_str()) {
        (Some(reason), ..) => {
            ("denied", format!("{what}: {reason} (rule: {})", string(&data["rule"])))
        }
        (_, error, Some(address)) => {
            let took = took(event).unwrap_or_else(|| "still open".into());
            let error = error.map(|error| format!(", {error}")).unwrap_or_default();
            let unmetered = if data["unmetered"] == true { ", not metered" } else { "" };
            let (sent, received) = (&data["bytes_sent"], &data["bytes_received"]);
            (
                label,
                format!(
                    "{what}: {sent} bytes out, {received} in, {took}{unmetered}{error}  [at {address}]"
                ),
            )
        }
        (_, Some(error), _) => (label, format!("{what}: {error}")),
        _ => (label, what),
    }
}

fn lifecycle(data: &Value) -> String {
    let machine = data["isolation"].as_str().map(|isolation| {
        let (template, cpus, memory) =
            (string(&data["template"]), &data["cpus"], &data["memory_mb"]);
        format!("{isolation}, {template}, {cpus} CPU, {memory} MiB")
    });
    let network = data["network_mode"].as_str().map(|mode| {
        let entries = data["allowlist"].as_array().into_iter().flatten().map(string);
        ["network", mode].into_iter().chain(entries).collect::<Vec<_>>().join(" ")
    });
    let [agents, secrets] = ["agents", "secrets"].map(|key| {
        let names = data[key].as_array().filter(|names| !names.is_empty())?;
        Some([key].into_iter().chain(names.iter().map(string)).collect::<Vec<_>>().join(" "))
    });
    let tier = data["autonomy"].as_str().filter(|&tier| machine.is_none() || tier != "trusted");
    let tier = tier.map(|tier| format!("autonomy {tier}"));
    let origin = data["forked_from"].as_str().map(|origin| format!("from {origin}"));
    let mounts = data["mounts"].as_array().into_iter().flatten();
    let mounts =
        mounts.filter_map(|mount| Some(format!("mount {}", Mount::deserialize(mount).ok()?)));
    let reason = data["reason"].as_str().map(str::to_owned);
    let settings = [origin, machine, network, tier, agents, secrets].into_iter().flatten();
    let details: Vec<_> = settings.chain(mounts).chain(reason).collect();
    let colon = if details.is_empty() { "" } else { ": " };
    format!("{}{colon}{}", string(&data["state"]), details.join(", "))
}

fn took(event: &Event) -> Option<String> {
    Duration::try_from_secs_f64(event.duration_ms? / 1000.0).ok().map(duration)
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or("?")
}

/// A time, in the one or two units that suit it.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// A word as a shell would take it.
pub fn quoted(word: &str) -> Cow<'_, str> {
    // Only a NUL cannot be quoted, and `printable` shows it.
    shlex::try_quote(word).unwrap_or(Cow::Borrowed(word))
}

/// Spells out every character that [`is_unprintable`].
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for char in text.chars() {
        if is_unprintable(char) {
            printable.extend(char.escape_default());
        } else {
            printable.push(char);
        }
    }
    printable
}

/// Whether a character moves a terminal's cursor, reorders text or hides.
///
/// Those are the controls, the separators of lines, the marks of annotations, and all that Unicode
/// ignores by default but the two selectors that ordinary emoji have.
pub fn is_unprintable(char: char) -> bool {
    char.is_control()
        || matches!(char,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0d}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}'
        )
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn escape_codes_and_direction_marks_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n\u{9b}\u{202e}'"), r"é\u{1b}[2J\n\u{9b}\u{202e}'");
    }

    #[test]
    fn text_cannot_hide_in_tags_or_fillers() {
        assert_eq!(printable("a\u{e0041}\u{3164}\u{ad}"), r"a\u{e0041}\u{3164}\u{ad}");
        assert_eq!(printable("日本 مرحبا ✔\u{fe0f}"), "日本 مرحبا ✔\u{fe0f}");
    }
}
