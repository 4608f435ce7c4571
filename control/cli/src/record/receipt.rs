//! `caged receipt` and `caged verify`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use caged_api::narration::{counted, dollars, duration, trust};
use caged_api::{Totals, Verify};
use clap::Args;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::sessions_named;
use crate::client::{Client, problem_code, upload};
use crate::cost::{self, DECIMALS};
use crate::sandbox::list::describe_isolation;
use crate::text;

/// Far more than any receipt takes.
const MAX_RECEIPT_BYTES: u64 = 1 << 20;

#[derive(Args)]
pub struct ReceiptArgs {
    /// A session, or a sandbox for its newest one
    #[arg(default_value = "last")]
    id: String,
    /// Print the signed JSON, which `caged verify --receipt` takes
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct VerifyArgs {
    /// A session; a sandbox, for all of its own; or a file, or -, from `caged export --format jsonl`
    #[arg(default_value = "last", value_name = "ID|FILE")]
    id: String,
    /// The public key that must have signed the file [default: the server's]
    #[arg(long, requires = "id", conflicts_with = "receipt")]
    key: Option<String>,
    /// Check the session of a receipt that was saved with `caged receipt --json`
    #[arg(long, value_name = "FILE", conflicts_with = "id")]
    receipt: Option<PathBuf>,
}

/// What we show of a receipt. The signature covers more.
#[derive(Deserialize)]
pub struct Receipt {
    session_id: String,
    sandbox_id: String,
    isolation: String,
    pub status: String,
    started_at: String,
    ended_at: Option<String>,
    event_count: u64,
    head_hash: String,
    public_key: String,
    agent_type: Option<String>,
    model: Option<String>,
    #[serde(flatten)]
    totals: Totals,
    estimated_calls: u64,
    fallback_calls: u64,
    unmetered_hosts: Vec<String>,
    budget: Option<f64>,
    sandbox_cost: f64,
    trust_score: u8,
    trust_lowest: u8,
    trust_factors: BTreeMap<String, i64>,
}

impl Receipt {
    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        let took = self.ended_at.as_ref().and_then(|end| text::between(&self.started_at, end));
        let took = took.map(|took| format!(" after {}", duration(took))).unwrap_or_default();
        let mut lines = vec![
            ("receipt", self.session_id.clone()),
            ("  sandbox", self.sandbox_id.clone()),
            ("  isolation", describe_isolation(&self.isolation).to_owned()),
            ("  status", format!("{}{took}", self.status)),
        ];
        lines.extend(self.agent_type.clone().map(|agent| ("  agent", agent)));
        lines.extend(self.costs());
        lines.extend([
            ("  trust", self.trust()),
            ("  events", self.event_count.to_string()),
            ("  head", self.head_hash),
            ("  signed by", self.public_key),
        ]);
        let rows: Vec<_> = lines.into_iter().map(|(label, value)| [label.into(), value]).collect();
        text::write_table(out, &rows)
    }

    fn costs(&self) -> impl Iterator<Item = (&'static str, String)> {
        let Totals { llm_calls, llm_cost, compute_cost, total_cost, .. } = self.totals;
        let calls = |count| (count > 0).then(|| counted(count, "call"));
        let tokens = cost::tokens(self.totals.tokens_in, self.totals.tokens_out);
        let model = self.model.as_ref().map(|model| format!(" ({model})")).unwrap_or_default();
        let ran = duration(Duration::from_secs(self.totals.compute_seconds));
        let hosts = (!self.unmetered_hosts.is_empty()).then(|| self.unmetered_hosts.join(", "));
        let budget = self.budget.map(|budget| {
            let spent = cost::spent_of(self.sandbox_cost, Some(budget), DECIMALS);
            if self.sandbox_cost < budget { spent } else { format!("{spent}: exhausted") }
        });
        let lines = [
            // In full, so that it can be checked against a price list.
            (
                "  models",
                calls(llm_calls)
                    .map(|calls| format!("{} for {calls}{model}: {tokens}", dollars(llm_cost, 12))),
            ),
            (
                "  estimated",
                calls(self.estimated_calls)
                    .map(|calls| format!("{calls} gave no final count of tokens")),
            ),
            (
                "  unlisted",
                calls(self.fallback_calls)
                    .map(|calls| format!("{calls} had no listed price, and got the fallback")),
            ),
            (
                "  unmetered",
                hosts.map(|hosts| format!("{hosts}: what was spent there is not counted")),
            ),
            ("  compute", Some(format!("{} for {ran}", dollars(compute_cost, DECIMALS)))),
            ("  total", Some(dollars(total_cost, DECIMALS))),
            ("  budget", budget),
        ];
        lines.into_iter().filter_map(|(label, value)| Some((label, value?)))
    }

    fn trust(&self) -> String {
        let mut factors = Vec::from_iter(&self.trust_factors);
        factors.sort_by_key(|&(_, points)| points);
        let factors: Vec<_> =
            factors.iter().map(|(rule, points)| format!("{rule} {points:+}")).collect();
        let colon = if factors.is_empty() { "" } else { ": " };
        format!("{}{colon}{}", trust(self.trust_score, self.trust_lowest), factors.join(", "))
    }
}

pub async fn receipt(client: &Client, args: &ReceiptArgs, out: &mut impl Write) -> Result<()> {
    let request = client.get(&["sessions", &args.id, "receipt"]);
    if args.json {
        return Ok(text::write_json(out, &request.fetch::<Value>().await?)?);
    }
    Ok(request.fetch::<Receipt>().await?.write(out)?)
}

pub async fn verify(client: &Client, args: &VerifyArgs, out: &mut impl Write) -> Result<()> {
    if let Some(path) = &args.receipt {
        let (session, kept) =
            read(path).with_context(|| format!("cannot use {}", path.display()))?;
        return check(client, &session, Verify { receipt: Some(kept) }, out).await;
    }
    let path = Path::new(&args.id);
    if args.key.is_some() || args.id == "-" || args.id.contains(std::path::is_separator) {
        return check_export(client, path, args.key.as_deref(), out).await;
    }
    let is_file = path.exists() || path.extension().is_some_and(|it| it == "jsonl");
    // The record comes first, so that no file can stand in for the session that it is named after.
    let sessions = match sessions_named(client, &args.id).await {
        Err(error) if problem_code(&error) == Some("not_found") && is_file => {
            return check_export(client, path, None, out).await;
        }
        sessions => sessions?,
    };
    for session in sessions {
        check(client, &session.id, Verify::default(), out).await?;
    }
    Ok(())
}

async fn check(client: &Client, session: &str, what: Verify, out: &mut impl Write) -> Result<()> {
    let receipt = client.post(&["sessions", session, "verify"]).json(&what).fetch().await?;
    Ok(write_verdict(session, &receipt, out)?)
}

async fn check_export(
    client: &Client,
    path: &Path,
    key: Option<&str>,
    out: &mut impl Write,
) -> Result<()> {
    ensure!(!path.is_dir(), "{} is a folder; give the file of an export", path.display());
    let request = || client.post(&["exports", "verify"]).query("public_key", key);
    let receipt: Receipt = upload(path.into(), request, async |it| it.fetch().await).await?;
    Ok(write_verdict(&format!("the export of {}", receipt.session_id), &receipt, out)?)
}

fn write_verdict(what: &str, receipt: &Receipt, out: &mut impl Write) -> io::Result<()> {
    let count = receipt.event_count;
    let so_far = if receipt.ended_at.is_none() { " so far" } else { "" };
    let verdict = format!("{what} verifies: its {count} events{so_far} match the signed receipt");
    text::write_line(out, &verdict)?;
    out.flush()
}

/// A saved receipt, after the id of its session.
fn read(path: &Path) -> Result<(String, Map<String, Value>)> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_RECEIPT_BYTES).read_to_end(&mut bytes)?;
    let parse = || {
        let receipt: Map<_, _> = serde_json::from_str(&caged_notation::decode(&bytes)).ok()?;
        Some((receipt.get("session_id")?.as_str()?.to_owned(), receipt))
    };
    parse().context("it is not a receipt; save one with `caged receipt --json`")
}
