//! Sessions, their events and their receipts.

use std::time::SystemTime;

use axum::Json;
use caged::{EventKind, Receipt};
use caged_api::narration::trust_band;
use caged_api::{
    Conversation, Pagination, ReplayPage, ReplaySummary, Session, SessionPage, Trust, Verify,
};
use caged_common::clock::rfc3339;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::{Refusal, Result};
use crate::wire;

const MAX_PAGE: u32 = 1000;

#[derive(Deserialize, IntoParams)]
pub struct Paging {
    /// From 1.
    page: Option<u32>,
    /// The default is 20, and the most 1000.
    per_page: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
pub struct Window {
    /// The number of the last event that the caller has.
    after_seq: Option<u64>,
    /// The default, and the most, is 1000.
    limit: Option<u32>,
    /// Only events of this type.
    #[serde(rename = "type")]
    kind: Option<String>,
}

/// Lists sessions, the newest first.
#[utoipa::path(get, path = "/v1/sessions", tag = "record", params(Paging),
    responses((status = 200, body = SessionPage)))]
pub async fn list_sessions(
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<SessionPage>> {
    let engine = &caller.engine;
    let page = paging.page.unwrap_or(1).max(1);
    let per_page = paging.per_page.filter(|&count| count > 0).unwrap_or(20).min(MAX_PAGE);
    let sessions = engine.sessions(u64::from(page - 1) * u64::from(per_page), per_page).await?;
    let total = engine.session_count().await?;
    let pagination =
        Pagination { page, per_page, total, total_pages: total.div_ceil(per_page.into()) };
    Ok(Json(SessionPage { data: describe(&caller, sessions).await?, pagination }))
}

/// Lists a sandbox's sessions, the oldest first.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/sessions", tag = "record",
    responses((status = 200, body = [Session])))]
pub async fn sessions_of(caller: Caller, Path(id): Path<String>) -> Result<Json<Vec<Session>>> {
    describe(&caller, caller.engine.sessions_of(&id).await?).await.map(Json)
}

/// Describes a session.
#[utoipa::path(get, path = "/v1/sessions/{id}", tag = "record",
    responses((status = 200, body = Session)))]
pub async fn get_session(caller: Caller, Path(id): Path<String>) -> Result<Json<Session>> {
    Ok(Json(describe(&caller, vec![caller.engine.session(&id).await?]).await?.remove(0)))
}

pub async fn describe(caller: &Caller, sessions: Vec<caged::Session>) -> Result<Vec<Session>> {
    let personas = caller.workforce().personas_of(&sessions).await?;
    Ok(sessions.into_iter().zip(personas).map(wire::session).collect())
}

/// Gives a page of a session's events.
#[utoipa::path(get, path = "/v1/sessions/{id}/replay", tag = "record", params(Window),
    responses((status = 200, body = ReplayPage)))]
pub async fn replay(
    Caller { engine, .. }: Caller,
    Path(id): Path<String>,
    Query(window): Query<Window>,
) -> Result<Json<ReplayPage>> {
    let id = engine.session(&id).await?.id;
    let kind = window.kind.filter(|kind| !kind.is_empty()).map(|kind| kind.parse()).transpose()?;
    let limit = window.limit.filter(|&limit| limit > 0).unwrap_or(MAX_PAGE).min(MAX_PAGE);
    let read = async |after, limit| match kind {
        Some(kind) => engine.events_of_kind(&id, kind, after, limit).await,
        None => engine.events(&id, after, limit).await,
    };
    let after = window.after_seq.unwrap_or(0);
    let events = read(after, limit).await?;
    let next_seq = events.last().map_or(after, |event| event.sequence);
    let has_more = !read(next_seq, 1).await?.is_empty();
    let counts = engine.event_counts(&id).await?;
    let is_counted = |of: &EventKind| kind.is_none_or(|kind| kind == *of);
    let total = counts.into_iter().filter(|(of, _)| is_counted(of)).map(|(_, count)| count).sum();
    let events = events.into_iter().map(wire::event).collect();
    Ok(Json(ReplayPage { events, has_more, next_seq, total }))
}

/// Sums a session up.
#[utoipa::path(get, path = "/v1/sessions/{id}/replay/summary", tag = "record",
    responses((status = 200, body = ReplaySummary)))]
pub async fn summary(
    Caller { engine, .. }: Caller,
    Path(id): Path<String>,
) -> Result<Json<ReplaySummary>> {
    let session = engine.session(&id).await?;
    let counts = engine.event_counts(&session.id).await?;
    let end = session.ended_at.unwrap_or_else(SystemTime::now);
    Ok(Json(ReplaySummary {
        session_id: session.id,
        event_count: counts.values().sum(),
        start_time: rfc3339(session.started_at),
        end_time: rfc3339(end),
        duration_ms: end.duration_since(session.started_at).unwrap_or_default().as_secs_f64() * 1e3,
        types: counts.into_iter().map(|(kind, count)| (kind.to_string(), count)).collect(),
        totals: wire::totals(session.usage),
        trust_score: session.trust_score,
    }))
}

/// Gives the file contents or terminal output that one of the session's events names.
#[utoipa::path(get, path = "/v1/sessions/{id}/blobs/{hash}", tag = "record",
    responses((status = 200, content_type = "application/octet-stream")))]
pub async fn blob(caller: Caller, Path((id, hash)): Path<(String, String)>) -> Result<Vec<u8>> {
    Ok(caller.engine.blob(&id, &hash).await?)
}

/// Gives the prompt and the reply of the `llm_call` event with this number.
#[utoipa::path(get, path = "/v1/sessions/{id}/calls/{sequence}", tag = "record",
    responses((status = 200, body = Conversation)))]
pub async fn conversation(
    caller: Caller,
    Path((id, sequence)): Path<(String, u64)>,
) -> Result<Json<Conversation>> {
    let caged::Conversation { prompt, reply, .. } =
        caller.engine.conversation(&id, sequence).await?;
    Ok(Json(Conversation { prompt, reply }))
}

/// Gives the trust score of each of a sandbox's sessions, the oldest first.
#[utoipa::path(get, path = "/v1/trust/sandboxes/{id}", tag = "record",
    responses((status = 200, body = [Trust])))]
pub async fn trust(caller: Caller, Path(id): Path<String>) -> Result<Json<Vec<Trust>>> {
    let trust = |session: caged::Session| Trust {
        session_id: session.id,
        sandbox_id: session.sandbox_id,
        score: session.trust_score,
        band: trust_band(session.trust_score).into(),
        lowest: session.trust_lowest,
        factors: session.trust_factors,
        updated_at: rfc3339(session.ended_at.unwrap_or_else(SystemTime::now)),
    };
    Ok(Json(caller.engine.sessions_of(&id).await?.into_iter().map(trust).collect()))
}

/// Gives a session's signed receipt.
#[utoipa::path(get, path = "/v1/sessions/{id}/receipt", tag = "record",
    responses((status = 200, body = Object)))]
pub async fn receipt(caller: Caller, Path(id): Path<String>) -> Result<Json<Receipt>> {
    Ok(Json(caller.engine.receipt(&id).await?))
}

/// Checks a session's events against a receipt, and gives that back. A difference is a 409.
#[utoipa::path(post, path = "/v1/sessions/{id}/verify", tag = "record", request_body = Verify,
    responses((status = 200, body = Object)))]
pub async fn verify(
    Caller { engine, .. }: Caller,
    Path(id): Path<String>,
    Input(Verify { receipt }): Input<Verify>,
) -> Result<Json<Receipt>> {
    let Some(receipt) = receipt else { return Ok(Json(engine.verify(&id).await?)) };
    let kept: Receipt = serde_json::Value::from(receipt).to_string().parse()?;
    // Its own id is not looked up, since a session that is gone must show as tampered with.
    if kept.session_id() != id && kept.session_id() != engine.session(&id).await?.id {
        return Err(Refusal::invalid("the receipt is another session's; put its id in the path"));
    }
    engine.verify_receipt(&kept).await?;
    Ok(Json(kept))
}
