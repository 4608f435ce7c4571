//! The end of a sandbox's record, in words.

use axum::Json;
use caged::{Engine, Session};
use caged_api::narration::{Narrator, is_minor, printable};
use caged_api::{Event, LogEntry};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Path, Query};
use crate::problem::Result;
use crate::wire;

const MAX_TAIL: usize = 10_000;
const MAX_MESSAGE_CHARS: usize = 2000;

/// Events are read backwards this many at a time, which no page is too short for.
const STEP: u32 = 16;

/// The most events of one session that are looked at, since most may be minor.
const MAX_SCANNED: u64 = 100_000;

#[derive(Deserialize, IntoParams)]
pub struct Tail {
    /// How many entries. The default is 100, and the most 10,000.
    tail: Option<usize>,
}

/// Gives a sandbox's last events in words, the oldest first.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/logs", tag = "record", params(Tail),
    responses((status = 200, body = [LogEntry])))]
pub async fn logs(
    Caller { engine, .. }: Caller,
    Path(id): Path<String>,
    Query(Tail { tail }): Query<Tail>,
) -> Result<Json<Vec<LogEntry>>> {
    let wanted = tail.filter(|&tail| tail > 0).unwrap_or(100).min(MAX_TAIL);
    let mut entries = Vec::new();
    for session in engine.sessions_of(&id).await?.iter().rev() {
        add_backwards(&engine, session, wanted, &mut entries).await?;
    }
    entries.truncate(wanted);
    entries.reverse();
    Ok(Json(entries))
}

async fn add_backwards(
    engine: &Engine,
    session: &Session,
    wanted: usize,
    entries: &mut Vec<LogEntry>,
) -> Result<()> {
    let (mut narrator, mut end) = (Narrator::default(), session.event_count);
    while entries.len() < wanted && end > session.event_count.saturating_sub(MAX_SCANNED) {
        let after = end.saturating_sub(STEP.into());
        let page = engine.events(&session.id, after, STEP).await?.into_iter().map(wire::event);
        for event in page.rev().filter(|event| event.sequence <= end && !is_minor(event)) {
            // An entry must read the same whichever others come with it.
            for start in [&event.data["start"], &event.data["command"]] {
                if let (None, Some(number @ 1..)) = (narrator.program(start), start.as_u64()) {
                    for start in engine.events(&session.id, number - 1, 1).await? {
                        narrator.describe(&wire::event(start));
                    }
                }
            }
            entries.push(entry(&mut narrator, event));
        }
        end = after;
    }
    Ok(())
}

fn entry(narrator: &mut Narrator, event: Event) -> LogEntry {
    let (label, detail) = narrator.describe(&event);
    let detail: String = detail.chars().take(MAX_MESSAGE_CHARS).collect();
    let message = printable(&format!("#{} {label} {detail}", event.sequence));
    LogEntry { timestamp: event.timestamp, kind: event.kind, message }
}
