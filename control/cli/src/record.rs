//! `caged sessions`, `caged receipt` and `caged verify`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use caged::{Engine, Isolation, Receipt, Session};

use crate::args::{ReceiptArgs, SessionsArgs, VerifyArgs};
use crate::text;

/// Far more than any receipt takes.
const MAX_RECEIPT_BYTES: u64 = 1 << 20;

pub async fn sessions(engine: &Engine, args: &SessionsArgs, out: &mut impl Write) -> Result<()> {
    let sessions = engine.sessions(0, args.limit).await?;
    if args.json {
        return Ok(text::write_json(out, &sessions)?);
    }
    if sessions.is_empty() {
        text::say("there are no sessions; start one with `caged run -- bash`");
        return Ok(());
    }
    let header = ["SESSION", "SANDBOX", "NAME", "ISOLATION", "STATUS", "STARTED", "TOOK", "EVENTS"];
    let rows: Vec<_> =
        [header.map(String::from)].into_iter().chain(sessions.into_iter().map(row)).collect();
    Ok(text::write_table(out, &rows)?)
}

fn row(session: Session) -> [String; 8] {
    let took = session.ended_at.and_then(|end| end.duration_since(session.started_at).ok());
    [
        session.id,
        session.sandbox_id,
        session.name.unwrap_or_else(|| "-".into()),
        session.isolation.to_string(),
        session.status.to_string(),
        text::local_time(session.started_at),
        took.map_or_else(|| "-".into(), text::duration),
        session.event_count.to_string(),
    ]
}

pub async fn receipt(engine: &Engine, args: &ReceiptArgs, out: &mut impl Write) -> Result<()> {
    let receipt = engine.receipt(&args.id).await?;
    Ok(if args.json { text::write_json(out, &receipt) } else { write_receipt(out, &receipt) }?)
}

pub fn write_receipt(out: &mut impl Write, receipt: &Receipt) -> io::Result<()> {
    let isolation = match receipt.isolation() {
        Isolation::Container => "container (shared kernel)",
        other => other.as_str(),
    };
    let took = receipt.ended_at().and_then(|end| end.duration_since(receipt.started_at()).ok());
    let took = took.map(|took| format!(" after {}", text::duration(took))).unwrap_or_default();
    let lines = [
        ("receipt", receipt.session_id().to_owned()),
        ("  sandbox", receipt.sandbox_id().to_owned()),
        ("  isolation", isolation.to_owned()),
        ("  status", format!("{}{took}", receipt.status())),
        ("  events", receipt.event_count().to_string()),
        ("  head", receipt.head_hash().to_owned()),
        ("  signed by", receipt.public_key().to_owned()),
    ];
    text::write_table(out, &lines.map(|(label, value)| [label.to_owned(), value]))
}

pub async fn verify(engine: &Engine, args: &VerifyArgs, out: &mut impl Write) -> Result<()> {
    let receipt = match &args.receipt {
        Some(path) => {
            let kept =
                read_receipt(path).with_context(|| format!("cannot use {}", path.display()))?;
            engine.verify_receipt(&kept).await?;
            kept
        }
        None => engine.verify(&args.id).await?,
    };
    let (session, count) = (receipt.session_id(), receipt.event_count());
    let so_far = if receipt.ended_at().is_none() { " so far" } else { "" };
    Ok(writeln!(out, "{session} verifies: its {count} events{so_far} match the signed receipt")?)
}

fn read_receipt(path: &Path) -> Result<Receipt> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_RECEIPT_BYTES).read_to_end(&mut bytes)?;
    Ok(Receipt::from_saved(&bytes)?)
}
