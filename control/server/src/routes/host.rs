//! The server itself.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use caged_api::Health;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::Query;
use crate::problem::{Refusal, Result};

#[derive(Deserialize, IntoParams)]
pub struct Stop {
    /// Stops it only if a client started it, and it runs no sandbox.
    #[serde(default)]
    if_idle: bool,
}

/// Says that the server answers.
#[utoipa::path(get, path = "/health", tag = "host", security(()),
    responses((status = 200, body = Health)))]
pub async fn health() -> Json<Health> {
    Json(Health { status: "ok".into(), version: env!("CARGO_PKG_VERSION").into() })
}

/// Gives Prometheus its metrics. A read-only key of the operator's will do.
#[utoipa::path(get, path = "/metrics", tag = "host", responses((status = 200, body = String)))]
pub async fn metrics(caller: Caller) -> Result<impl IntoResponse> {
    if !caller.owns_host() {
        return Err(Refusal::forbidden("only the operator may read the metrics"));
    }
    let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    let sandboxes = caller.app.engine.sandboxes().await?;
    Ok(([(header::CONTENT_TYPE, kind)], caller.app.metrics.render(&sandboxes)))
}

/// Has the server suspend its sandboxes, and exit. The connection may close before the answer.
#[utoipa::path(post, path = "/v1/server/stop", tag = "host", params(Stop), responses((status = 204)))]
pub async fn stop_server(
    caller: Caller,
    Query(Stop { if_idle }): Query<Stop>,
) -> Result<StatusCode> {
    caller.check_operator("stop the server")?;
    let app = &caller.app;
    let is_live = |info: &caged::SandboxInfo| info.state.is_live();
    let is_wanted = !app.on_demand || !app.runs_nothing();
    if if_idle && (is_wanted || app.engine.sandboxes().await?.iter().any(is_live)) {
        return Err(Refusal::new(StatusCode::CONFLICT, "wrong_state", "the server is in use"));
    }
    app.stop.notify_one();
    Ok(StatusCode::NO_CONTENT)
}
