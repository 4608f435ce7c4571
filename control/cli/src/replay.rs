//! `caged replay`: a session's events, one to a line.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::SystemTime;

use anyhow::Result;
use caged::{Engine, Event, EventKind};
use serde_json::Value;

use crate::args::ReplayArgs;
use crate::text;

const PAGE: u32 = 1000;

/// How many of the latest commands can be named beside their ends and their files.
const MAX_NAMES: usize = 100_000;

pub async fn replay(engine: &Engine, args: &ReplayArgs, out: &mut impl Write) -> Result<()> {
    let session = engine.session(&args.id).await?;
    let mut listing = Listing {
        began: session.started_at,
        names: BTreeMap::new(),
        fold: !args.all,
        folded: None,
    };
    let mut after = 0;
    loop {
        let events = engine.events(&session.id, after, PAGE).await?;
        let Some(last) = events.last() else { return Ok(listing.unfold(out)?) };
        after = last.sequence;
        for event in events {
            if args.json { text::write_json(out, &event) } else { listing.write(out, event) }?;
        }
    }
}

struct Listing {
    began: SystemTime,
    /// The program of each command, by the number of its start.
    names: BTreeMap<u64, String>,
    fold: bool,
    /// A run of one command's changes in a `.git` folder: the first of them, the folder, the count.
    folded: Option<(Event, String, u64)>,
}

impl Listing {
    fn write(&mut self, out: &mut impl Write, event: Event) -> io::Result<()> {
        let git_folder = self.git_folder(&event).filter(|_| self.fold).map(str::to_owned);
        if let Some((first, folder, count)) = &mut self.folded
            && git_folder.as_ref() == Some(folder)
            && first.data["command"] == event.data["command"]
        {
            *count += 1;
            return Ok(());
        }
        self.unfold(out)?;
        if let Some(folder) = git_folder {
            self.folded = Some((event, folder, 1));
            return Ok(());
        }

        let data = &event.data;
        let (label, detail) = match event.kind {
            EventKind::Command if data["phase"] == "start" => ("run", self.start(&event)),
            EventKind::Command => ("end", self.end(&event)),
            EventKind::FileOp => (string(&data["operation"]), self.file(data)),
            // Most lookups come with a twin for IPv6, which is always answered empty.
            EventKind::Network if self.fold && data["query"] == "AAAA" => return Ok(()),
            EventKind::Network => network(&event),
            EventKind::Lifecycle => ("sandbox", lifecycle(data)),
            EventKind::Error => ("error", string(&data["message"]).to_owned()),
            other => (other.as_str(), data.to_string()),
        };
        self.line(out, &event, label, &detail)?;
        let mut console = data["console"].as_str().unwrap_or_default().lines();
        console.try_for_each(|line| writeln!(out, "{:26}| {}", "", text::printable(line)))
    }

    fn unfold(&mut self, out: &mut impl Write) -> io::Result<()> {
        let Some((first, folder, count)) = self.folded.take() else { return Ok(()) };
        let (folder, by) = (text::quoted(&folder), self.actor(&first.data));
        self.line(out, &first, "change", &format!("{folder}: {count} of git's own changes{by}"))
    }

    /// The `.git` folder that `git` changed a file in. A working hook is always worth its own line.
    fn git_folder<'a>(&self, event: &'a Event) -> Option<&'a str> {
        let data = &event.data;
        let path = data["path"].as_str().filter(|_| data["operation"] != "read")?;
        let folder = &path[..path.find("/.git/")? + "/.git".len()];
        let is_ordinary = |path: &str| {
            let is_hook = path.contains("/hooks/") && !path.ends_with(".sample");
            path.starts_with(folder) && !is_hook
        };
        let by_git = self.names.get(&data["command"].as_u64()?)? == "git";
        (by_git && is_ordinary(path) && data["to"].as_str().is_none_or(is_ordinary))
            .then_some(folder)
    }

    fn line(
        &self,
        out: &mut impl Write,
        event: &Event,
        label: &str,
        detail: &str,
    ) -> io::Result<()> {
        let offset = event.timestamp.duration_since(self.began).unwrap_or_default().as_secs_f64();
        let line = format!("{:>5} {offset:>8.3}s  {label:<8} {detail}", event.sequence);
        writeln!(out, "{}", text::printable(&line))
    }

    fn start(&mut self, event: &Event) -> String {
        let data = &event.data;
        let argv: Vec<_> = data["argv"].as_array().into_iter().flatten().map(string).collect();
        // A program chooses its own `argv[0]`, so it goes by the name of its file.
        let (called, file) =
            (argv.first().map(|path| base_name(path)), data["executable"].as_str());
        let program = file.map(base_name).or(called).unwrap_or("?");
        let alias = file.filter(|_| called != Some(program));
        let alias = alias.map(|file| format!("{}, ", text::quoted(file))).unwrap_or_default();
        self.names.insert(event.sequence, program.chars().take(40).collect());
        if self.names.len() > MAX_NAMES {
            self.names.pop_first();
        }
        let words: Vec<_> = argv.into_iter().map(text::quoted).collect();
        let line = if words.is_empty() { "(unknown)".into() } else { words.join(" ") };
        let cut = if data["truncated"] == true { " ..." } else { "" };
        format!("{line}{cut}  [{alias}in {}]", text::quoted(string(&data["cwd"])))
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
        let took = event.duration.map(text::duration).unwrap_or_default();
        format!("{}: {outcome}, {took}", self.name(&data["start"]).unwrap_or_default())
    }

    fn file(&self, data: &Value) -> String {
        let more = match data["operation"].as_str() {
            Some("rename") => format!(" -> {}", text::quoted(string(&data["to"]))),
            Some("summary") => {
                let counts = ["creates", "writes", "renames", "deletes"].into_iter();
                let counts = counts
                    .filter(|kind| data[kind] != 0)
                    .map(|kind| format!("{kind} {}", data[kind]));
                format!(": {}", counts.collect::<Vec<_>>().join(", "))
            }
            _ => String::new(),
        };
        format!("{}{more}{}", text::quoted(string(&data["path"])), self.actor(data))
    }

    fn actor(&self, data: &Value) -> String {
        self.name(&data["command"]).map(|name| format!("  [by {name}]")).unwrap_or_default()
    }

    fn name(&self, start: &Value) -> Option<String> {
        let start = start.as_u64()?;
        let program = self.names.get(&start).map_or("?", String::as_str);
        Some(format!("{} #{start}", text::quoted(program)))
    }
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
            let took = event.duration.map_or("still open".into(), text::duration);
            let error = error.map(|error| format!(", {error}")).unwrap_or_default();
            let (sent, received) = (&data["bytes_sent"], &data["bytes_received"]);
            (
                label,
                format!("{what}: {sent} bytes out, {received} in, {took}{error}  [at {address}]"),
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
    let details: Vec<_> = machine.into_iter().chain(network).collect();
    let colon = if details.is_empty() { "" } else { ": " };
    format!("{}{colon}{}", string(&data["state"]), details.join(", "))
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn string(value: &Value) -> &str {
    value.as_str().unwrap_or("?")
}
