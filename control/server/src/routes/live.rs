//! Events as they happen, as server-sent events.

use axum::http::HeaderMap;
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
pub struct Resume {
    /// The session to start in. The default is the path's, or the sandbox's first.
    session: Option<String>,
    /// The number of the last of its events that the caller has.
    after_seq: Option<u64>,
}

impl Resume {
    /// A browser that reconnects repeats its first address, so the header wins.
    fn position(self, headers: &HeaderMap) -> Result<(Option<String>, u64)> {
        let Some(last) = headers.get("last-event-id") else {
            return Ok((self.session, self.after_seq.unwrap_or(0)));
        };
        let last = last.to_str().unwrap_or_default();
        let (session, after) = last
            .split_once(':')
            .map_or((self.session, last), |(session, after)| (Some(session.to_owned()), after));
        let after =
            after.parse().map_err(|_| Refusal::invalid("give Last-Event-ID as it was sent"));
        Ok((session, after?))
    }
}

/// Follows a session. An event named `end` comes last. `Last-Event-ID` resumes it.
#[utoipa::path(get, path = "/v1/sessions/{id}/events", tag = "record", params(Resume),
    responses((status = 200, body = Event, content_type = "text/event-stream")))]
pub async fn follow_session(
    caller: Caller,
    Path(id): Path<String>,
    Query(resume): Query<Resume>,
    headers: HeaderMap,
) -> Result<Response> {
    let (session, after) = resume.position(&headers)?;
    let events = caller.engine.follow(&session.unwrap_or(id), after).await?;
    Ok(send(events))
}

/// Follows a sandbox through its sessions, until it is destroyed.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/events", tag = "record", params(Resume),
    responses((status = 200, body = Event, content_type = "text/event-stream")))]
pub async fn follow_sandbox(
    caller: Caller,
    Path(id): Path<String>,
    Query(resume): Query<Resume>,
    headers: HeaderMap,
) -> Result<Response> {
    let (session, after) = resume.position(&headers)?;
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
