//! `caged list` and `caged status`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use caged_api::narration::{counted, duration, trust};
use caged_api::{Sandbox, Totals};
use clap::Args;

use crate::args::Target;
use crate::client::Client;
use crate::{cost, text};

#[derive(Args)]
pub struct ListArgs {
    /// Also list those that were destroyed
    #[arg(long, short)]
    all: bool,
    /// Print a JSON array
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// How to print them
    #[arg(long, default_value = "table", value_parser = ["table", "json"])]
    format: String,
}

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    sandbox: Target,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub async fn list(client: &Client, args: &ListArgs, out: &mut impl Write) -> Result<()> {
    let sandboxes: Vec<Sandbox> = client
        .get(&["sandboxes"])
        .query("all", args.all)
        .query("last_snapshots", true)
        .fetch()
        .await?;
    if args.json || args.format == "json" {
        return Ok(text::write_json(out, &sandboxes)?);
    }
    let header = [
        "SANDBOX",
        "NAME",
        "STATUS",
        "TEMPLATE",
        "ISOLATION",
        "NETWORK",
        "COST",
        "TRUST",
        "CREATED",
    ];
    let rows = sandboxes.into_iter().map(|sandbox| {
        [
            sandbox.id,
            text::or_dash(sandbox.name),
            match (sandbox.over_budget, sandbox.has_last_snapshot) {
                (true, _) => format!("{} (budget)", sandbox.status),
                (_, true) => format!("{} (files kept)", sandbox.status),
                _ if sandbox.paged_out => format!("{} (on disk)", sandbox.status),
                _ if sandbox.suspended.is_some() => format!("{} (suspended)", sandbox.status),
                _ => sandbox.status,
            },
            sandbox.template,
            sandbox.isolation,
            sandbox.network_mode,
            cost::spent_of(sandbox.totals.total_cost, sandbox.budget, 4),
            trust(sandbox.trust_score, sandbox.trust_lowest),
            text::local_time(&sandbox.created_at),
        ]
    });
    let when_empty = "there are no sandboxes; make one with `caged up` or `caged run`";
    Ok(text::write_list(out, header, rows, when_empty)?)
}

pub async fn status(client: &Client, args: &StatusArgs, out: &mut impl Write) -> Result<()> {
    let sandbox = client.sandbox(&args.sandbox.name(client).await?).await?;
    if args.json {
        return Ok(text::write_json(out, &sandbox)?);
    }
    let Sandbox { cpus, memory_mb, disk_gb, .. } = sandbox;
    let time = |time: &Option<String>| time.as_deref().map(text::local_time);
    let names = |names: &[String]| (!names.is_empty()).then(|| names.join(", "));
    let Totals { llm_calls, tokens_in, tokens_out, .. } = sandbox.totals;
    let calls = format!("{}, {}", counted(llm_calls, "call"), cost::tokens(tokens_in, tokens_out));
    let lines = [
        ("sandbox", Some(sandbox.id.clone())),
        ("name", sandbox.name.clone()),
        ("status", Some(describe_status(&sandbox))),
        ("made of", sandbox.forked_from.clone()),
        ("template", Some(sandbox.template.clone())),
        ("isolation", Some(describe_isolation(&sandbox.isolation).to_owned())),
        ("size", Some(format!("{cpus} CPU, {memory_mb} MiB of memory, {disk_gb} GiB of disk"))),
        ("network", Some(describe_network(&sandbox))),
        ("autonomy", Some(sandbox.autonomy.clone())),
        ("agents", names(&sandbox.agents)),
        ("secrets", names(&sandbox.secrets)),
        ("cost", Some(cost::budget::describe(&sandbox))),
        ("budget of", sandbox.shares_budget_of.as_ref().map(|id| format!("{id}, and its forks"))),
        ("models", (llm_calls > 0).then_some(calls)),
        ("trust", Some(trust(sandbox.trust_score, sandbox.trust_lowest))),
        ("workdir", Some(sandbox.workdir.clone())),
        ("repo", sandbox.repo_url.clone()),
        ("idle limit", sandbox.timeout.map(Duration::from_secs).map(duration)),
        ("created", Some(text::local_time(&sandbox.created_at))),
        ("started", time(&sandbox.started_at)),
        ("stopped", time(&sandbox.stopped_at)),
        ("expires", time(&sandbox.expires_at)),
        ("server", (!client.server().is_local()).then(|| client.server().to_string())),
    ];
    let notices = sandbox.notices.iter().map(|notice| ("notice", Some(notice.clone())));
    let mounts = sandbox.mounts.iter().map(|mount| ("mount", Some(mount.to_string())));
    Ok(text::write_fields(out, lines.into_iter().chain(mounts).chain(notices))?)
}

fn describe_status(sandbox: &Sandbox) -> String {
    let reason = sandbox.status_reason.as_ref().map(|reason| format!(": {reason}"));
    let next = match sandbox.status.as_str() {
        "destroyed" if sandbox.has_last_snapshot => " (`caged pull` and `caged cp` read its files)",
        "paused" if sandbox.over_budget => " (raising that limit lets it go on)",
        "paused" if sandbox.wakes_on_use => " (any use wakes it)",
        "paused" => " (`caged wake` resumes it)",
        "stopped" | "error" => " (`caged wake` starts it again)",
        _ => "",
    };
    let memory = if sandbox.paged_out { ", with its memory on the disk" } else { "" };
    format!("{}{memory}{}{next}", sandbox.status, reason.unwrap_or_default())
}

pub fn describe_isolation(isolation: &str) -> &str {
    if isolation == "container" { "container (shared kernel)" } else { isolation }
}

pub fn describe_network(sandbox: &Sandbox) -> String {
    match sandbox.network_mode.as_str() {
        "allowlist" => format!("allowlist: {}", sandbox.allowlist.join(", ")),
        mode => mode.to_owned(),
    }
}
