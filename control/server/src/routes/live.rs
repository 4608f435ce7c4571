//! Events as they happen, as server-sent events.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use caged::Events;
use caged_api::Event;
use futures_util::stream;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Path, Query};
use crate::problem::{Refusal, Result};
use crate::wire;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Resume {
    /// The session to start in. The default is the path's, or the sandbox's first.
    session: Option<String>,
    /// The number of the last of its events that the caller has.
    after_seq: Option<u64>,
}

/// Where a stream starts.
pub struct Position {
    session: Option<String>,
    after: u64,
}

impl<S: Sync> FromRequestParts<S> for Position {
    type Rejection = Refusal;

    /// A browser that reconnects repeats its first address, so the header wins.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let Query(Resume { session, after_seq }) = Query::from_request_parts(parts, state).await?;
        let Some(last) = parts.headers.get("last-event-id") else {
            return Ok(Self { session, after: after_seq.unwrap_or(0) });
        };
        let last = last.to_str().unwrap_or_default();
        let (session, after) = last
            .split_once(':')
            .map_or((session, last), |(session, after)| (Some(session.to_owned()), after));
        let after =
            after.parse().map_err(|_| Refusal::invalid("give Last-Event-ID as it was sent"))?;
        Ok(Self { session, after })
    }
}

/// Follows a session. An event named `end` comes last. `Last-Event-ID` resumes it.
#[utoipa::path(get, path = "/v1/sessions/{id}/events", tag = "record", params(Resume),
    responses((status = 200, body = Event, content_type = "text/event-stream")))]
pub async fn follow_session(
    caller: Caller,
    Path(id): Path<String>,
    Position { session, after }: Position,
) -> Result<Response> {
    let events = caller.engine.follow(&session.unwrap_or(id), after).await?;
    Ok(send(events))
}

/// Follows a sandbox through its sessions, until it is destroyed.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/events", tag = "record", params(Resume),
    responses((status = 200, body = Event, content_type = "text/event-stream")))]
pub async fn follow_sandbox(
    caller: Caller,
    Path(id): Path<String>,
    Position { session, after }: Position,
) -> Result<Response> {
    let sessions = caller.engine.sessions_of(&id).await?;
    let events = match sessions.iter().find(|it| session.as_ref().is_none_or(|id| *id == it.id)) {
        Some(session) => caller.engine.follow(&session.id, after).await?.onward(),
        None if session.is_none() => caller.sandbox(&id).await?.events(),
        None => return Err(Refusal::not_found("the sandbox has no such session; leave it out")),
    };
    Ok(send(events))
}

/// A stream that fails is cut, and so has no `end`.
fn send(events: Events) -> Response {
    let messages = stream::try_unfold(Some(events), |events| async {
        let Some(mut events) = events else { return Ok(None) };
        Ok::<_, axum::Error>(Some(match events.next().await.map_err(axum::Error::new)? {
            Some(event) => {
                let id = format!("{}:{}", event.session_id, event.sequence);
                (sse::Event::default().id(id).json_data(wire::event(event))?, Some(events))
            }
            None => (sse::Event::default().event("end").data("{}"), None),
        }))
    });
    Sse::new(messages).keep_alive(KeepAlive::new()).into_response()
}
