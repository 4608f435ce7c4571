//! `caged receipt` and `caged verify`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use caged_api::Verify;
use caged_api::narration::duration;
use clap::Args;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::sessions_named;
use crate::client::Client;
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
    /// A session, or a sandbox for all of its own
    #[arg(default_value = "last")]
    id: String,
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
}

impl Receipt {
    pub fn write(self, out: &mut impl Write) -> io::Result<()> {
        let took = self.ended_at.and_then(|end| text::between(&self.started_at, &end));
        let took = took.map(|took| format!(" after {}", duration(took))).unwrap_or_default();
        let lines = [
            ("receipt", self.session_id),
            ("  sandbox", self.sandbox_id),
            ("  isolation", describe_isolation(&self.isolation).to_owned()),
            ("  status", format!("{}{took}", self.status)),
            ("  events", self.event_count.to_string()),
            ("  head", self.head_hash),
            ("  signed by", self.public_key),
        ];
        text::write_table(out, &lines.map(|(label, value)| [label.to_owned(), value]))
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
    for session in sessions_named(client, &args.id).await? {
        check(client, &session.id, Verify::default(), out).await?;
    }
    Ok(())
}

async fn check(client: &Client, session: &str, what: Verify, out: &mut impl Write) -> Result<()> {
    let receipt: Receipt =
        client.post(&["sessions", session, "verify"]).json(&what).fetch().await?;
    let count = receipt.event_count;
    let so_far = if receipt.ended_at.is_none() { " so far" } else { "" };
    let verdict =
        format!("{session} verifies: its {count} events{so_far} match the signed receipt");
    text::write_line(out, &verdict)?;
    Ok(out.flush()?)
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
