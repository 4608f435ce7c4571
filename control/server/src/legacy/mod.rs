//! The dialect of the 0.2 SDKs, which were written from a description of the API. They are known by
//! their user agent, and their answers are rewritten on the way out.

mod alerts;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{MatchedPath, RawPathParams, Request};
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use caged::{Engine, EventKind};
use caged_api::{TerminalReport, TerminalRequest};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::caller::Caller;
use crate::problem::{Refusal, Result};
use crate::sockets::terminal::{next_request, show};
use crate::sockets::{Gone, Socket, chunks};
use crate::wire;

const USER_AGENTS: [&str; 3] = ["caged-python/0.2.0", "caged-python/0.1.0", "@caged-dev/sdk/0.1.0"];

/// The subprotocol that they offer on every socket.
pub const PROTOCOL: &str = "mcp";

const PAGE: u32 = 1000;

/// The most tools, and files, that a summary names.
const MAX_NAMED: usize = 1000;

pub fn is_spoken(headers: &HeaderMap) -> bool {
    headers.get(header::USER_AGENT).is_some_and(|agent| USER_AGENTS.iter().any(|old| agent == old))
}

pub async fn translate(
    Extension(caller): Extension<Caller>,
    route: MatchedPath,
    params: Result<RawPathParams, axum::extract::rejection::RawPathParamsRejection>,
    request: Request,
    next: Next,
) -> Result<Response> {
    if !is_spoken(request.headers()) {
        return Ok(next.run(request).await);
    }
    let engine = caller.engine.clone();
    let id = params.iter().flatten().next().map(|(_, id)| id.to_owned()).unwrap_or_default();
    let rewrite: fn(Value) -> Value = match (request.method().as_str(), route.as_str()) {
        ("GET", "/v1/sessions/{id}/replay") => return whole_replay(engine, &id).await,
        ("GET", "/v1/alerts") => return alerts::all_alerts(&caller),
        ("GET", "/v1/notifications") => return alerts::all_notifications(&caller),
        ("GET", "/v1/alerts/{id}") => alerts::alert,
        ("GET", "/v1/alerts/rules") => |rules| each(&rules, alerts::rule),
        ("PUT", "/v1/alerts/rules/{id}") => |rule| alerts::rule(&rule),
        ("GET", "/v1/notifications/unread-count") => alerts::unread_count,
        ("GET" | "PUT", "/v1/notifications/config") => alerts::config,
        ("GET", "/v1/sessions/{id}/replay/summary") => summary,
        ("GET", "/v1/sandboxes/{id}/files/content") => |text| text,
        ("GET", "/v1/sandboxes/{id}/files") => |files| each(&files, file),
        ("GET", "/v1/sandboxes/{id}/git/diff") => |changes| diff(&changes),
        ("GET", "/v1/sandboxes/{id}/ports") => |ports| each(&ports, port),
        ("GET", "/v1/trust/sandboxes/{id}") => |scores| each(&scores, trust),
        ("GET", "/v1/account/keys") => |keys| each(&keys, key),
        ("GET", "/v1/account/sessions") => |logins| each(&logins, login),
        ("POST", "/v1/account/keys") => |new| merged(key(&new["info"]), new),
        ("GET", "/v1/billing/subscription") => |it| merged(json!({ "plan": it["tier"] }), it),
        _ => return Ok(next.run(request).await),
    };

    let (parts, body) = next.run(request).await.into_parts();
    if !parts.status.is_success() {
        return Ok(Response::from_parts(parts, body));
    }
    let bytes = to_bytes(body, usize::MAX).await.map_err(|error| Refusal::internal(&error))?;
    let mut answer = rewrite(match parts.headers.get(header::CONTENT_TYPE) {
        Some(kind) if kind == "application/json" => {
            serde_json::from_slice(&bytes).map_err(|error| Refusal::internal(&error))?
        }
        _ => String::from_utf8_lossy(&bytes).into(),
    });
    if route.as_str().ends_with("/summary") {
        answer["tools_used"] = named(&engine, &id, EventKind::ToolCall, "tool").await?;
        answer["files_modified"] = named(&engine, &id, EventKind::FileOp, "path").await?;
    }
    Ok((parts.status, Json(answer)).into_response())
}

fn each(list: &Value, rewrite: fn(&Value) -> Value) -> Value {
    list.as_array().into_iter().flatten().map(rewrite).collect()
}

fn merged(extra: Value, object: Value) -> Value {
    let fields =
        |object| if let Value::Object(fields) = object { fields } else { Default::default() };
    fields(object).into_iter().chain(fields(extra)).collect()
}

fn file(it: &Value) -> Value {
    let kind = if it["type"] == "directory" { "dir" } else { "file" };
    json!({
        "name": it["name"], "path": it["path"], "type": kind, "size": it["size"],
        "modified": it["mod_time"],
    })
}

fn diff(it: &Value) -> Value {
    [&it["staged_diff"], &it["diff"]]
        .into_iter()
        .filter_map(Value::as_str)
        .collect::<String>()
        .into()
}

fn port(it: &Value) -> Value {
    json!({ "port": it["port"], "protocol": it["protocol"], "state": "open", "url": it["preview_url"] })
}

fn key(it: &Value) -> Value {
    json!({
        "id": it["id"], "name": it["name"], "prefix": it["prefix"], "created_at": it["created_at"],
        "last_used_at": it["last_used"],
    })
}

fn login(it: &Value) -> Value {
    json!({
        "id": it["id"], "user_agent": it["user_agent"], "ip_address": it["ip"],
        "created_at": it["created_at"], "last_active_at": it["last_active_at"],
    })
}

fn trust(it: &Value) -> Value {
    json!({
        "session_id": it["session_id"], "sandbox_id": it["sandbox_id"], "score": it["score"],
        "factors": it["factors"], "updated_at": it["updated_at"],
    })
}

fn summary(it: Value) -> Value {
    merged(json!({ "total_events": it["event_count"], "cost_usd": it["total_cost"] }), it)
}

/// The values of one field in a session's events of one kind. A file that was only read is left out.
async fn named(engine: &Engine, session: &str, kind: EventKind, field: &str) -> Result<Value> {
    let (mut names, mut after) = (BTreeSet::new(), 0);
    while names.len() < MAX_NAMED {
        let page = engine.events_of_kind(session, kind, after, PAGE).await?;
        let Some(last) = page.last() else { break };
        after = last.sequence;
        let changes = page.iter().filter(|event| event.data["operation"] != "read");
        names.extend(changes.filter_map(|event| event.data[field].as_str().map(str::to_owned)));
    }
    Ok(names.into_iter().take(MAX_NAMED).collect())
}

/// They send no paging, and expect every event in one array.
async fn whole_replay(engine: Engine, which: &str) -> Result<Response> {
    let session = engine.session(which).await?.id;
    let pages = stream::try_unfold((engine, session, 0), |(engine, session, after)| async move {
        let page = engine.events(&session, after, PAGE).await?;
        let Some(last) = page.last().map(|event| event.sequence) else { return Ok(None) };
        let events: Vec<_> =
            page.into_iter().map(|it| json!(wire::event(it)).to_string()).collect();
        let comma = if after == 0 { "" } else { "," };
        Ok::<_, caged::Error>(Some((
            format!("{comma}{}", events.join(",")),
            (engine, session, last),
        )))
    });
    let [open, close] = ["[", "]"].map(|bracket| stream::iter([Ok(bracket.to_owned())]));
    let body = Body::from_stream(open.chain(pages).chain(close));
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

/// Their way to stream a command: a terminal with no size, whose first input is the command.
pub async fn stream_command(socket: Arc<Socket>) -> Result<(), Gone> {
    let command = loop {
        if let TerminalRequest::Input { data } = next_request(&socket).await? {
            break data;
        }
    };
    let mut process = match socket.sandbox.shell(command.trim_end()).merge_stderr().spawn().await {
        Ok(process) => process.kill_on_drop(),
        Err(error) => {
            return socket.say(&TerminalReport::Error { message: error.to_string() }).await;
        }
    };
    let output = chunks(process.stdout.take());
    process.stdin = None;
    tokio::select! {
        ended = show(&socket, output, process.wait()) => ended,
        () = async { while next_request(&socket).await.is_ok() {} } => Err(Gone),
    }
}
