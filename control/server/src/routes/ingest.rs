//! Takes events that clients saw.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use caged::{ClientEvent, EventKind, SessionStatus};
use caged_api::{Ingest, Ingested};
use jiff::Timestamp;
use serde_json::Value;

use crate::caller::Caller;
use crate::extract::Input;
use crate::problem::{Refusal, Result};

const MAX_EVENTS: usize = 1000;

/// As long as an event of the guest's may be.
const MAX_EVENT_BYTES: usize = 1 << 20;

/// A sandbox, a session, or both.
type Target = (Option<String>, Option<String>);

/// Adds events to running sandboxes' sessions, marked as a client's.
#[utoipa::path(post, path = "/v1/events/ingest", tag = "record", request_body = Ingest,
    responses((status = 200, body = Ingested)))]
pub async fn ingest(
    caller: Caller,
    Input(Ingest { events }): Input<Ingest>,
) -> Result<Json<Ingested>> {
    let total = events.len();
    if total > MAX_EVENTS {
        return Err(Refusal::invalid(format!("send at most {MAX_EVENTS} events, not {total}")));
    }
    let mut batches = BTreeMap::<_, Vec<_>>::new();
    for (target, event) in events.into_iter().filter_map(parse) {
        batches.entry(target).or_default().push(event);
    }
    let mut accepted = 0;
    for (target, batch) in batches {
        match store(&caller, target, &batch).await {
            Ok(()) => accepted += batch.len(),
            // The contract's answer has no room for the reason.
            Err(refusal) => tracing::warn!(why = refusal.detail, "events were not ingested"),
        }
    }
    Ok(Json(Ingested { accepted, errors: total - accepted }))
}

fn parse(json: Value) -> Option<(Target, ClientEvent)> {
    let short = json.to_string().len() <= MAX_EVENT_BYTES;
    let mut sent: caged_api::ClientEvent = serde_json::from_value(json).ok().filter(|_| short)?;
    if !sent.meta.is_empty() {
        sent.payload.insert("meta".into(), Value::from_iter(sent.meta));
    }
    let mut event = ClientEvent::new(sent.kind.parse().unwrap_or(EventKind::Other), sent.payload);
    if let Some(time) = sent.timestamp {
        event.timestamp = Some(time.parse::<Timestamp>().ok()?.try_into().ok()?);
    }
    event.duration = sent.duration_ns.map(Duration::from_nanos);
    let named = |id: Option<String>| id.filter(|id| !id.is_empty());
    Some(((named(sent.sandbox_id), named(sent.session_id)), event))
}

async fn store(caller: &Caller, (sandbox, session): Target, events: &[ClientEvent]) -> Result<()> {
    let sandbox = match session {
        Some(session) => {
            let session = caller.engine.session(&session).await?;
            (session.status == SessionStatus::Active).then_some(session.sandbox_id)
        }
        None => sandbox,
    };
    let sandbox =
        sandbox.ok_or_else(|| Refusal::invalid("they name no sandbox or open session"))?;
    Ok(caller.sandbox(&sandbox).await?.report(events).await?)
}
