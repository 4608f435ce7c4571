//! Finds sandboxes, and changes their states.

use std::cmp::Reverse;

use axum::Json;
use axum::http::StatusCode;
use caged::{SandboxInfo, SandboxState};
use caged_api::{Sandbox, SetNetwork};
use caged_common::settings;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::{Refusal, Result};
use crate::wire;

const MAX_LISTED: u32 = 1000;

#[derive(Deserialize, IntoParams)]
pub struct Listing {
    /// Lists destroyed ones too, and then only the newest 1000.
    #[serde(default)]
    all: bool,
    /// Adds those of the newest 1000 that have left a last snapshot.
    #[serde(default)]
    last_snapshots: bool,
}

/// Lists the sandboxes that are not destroyed, the newest first.
#[utoipa::path(get, path = "/v1/sandboxes", tag = "sandboxes", params(Listing),
    responses((status = 200, body = [Sandbox])))]
pub async fn list_sandboxes(
    Caller { engine, app, .. }: Caller,
    Query(Listing { all, last_snapshots }): Query<Listing>,
) -> Result<Json<Vec<Sandbox>>> {
    let mut found =
        if all { engine.all_sandboxes(0, MAX_LISTED).await } else { engine.sandboxes().await }?;
    if last_snapshots && !all {
        let newest = engine.all_sandboxes(0, MAX_LISTED).await?.into_iter();
        let is_kept =
            |it: &SandboxInfo| it.has_last_snapshot && it.state == SandboxState::Destroyed;
        found.retain(|it| !it.has_last_snapshot);
        found.extend(newest.filter(is_kept));
        found.sort_by_key(|it| Reverse(it.created_at));
    }
    Ok(Json(found.into_iter().map(|info| wire::sandbox(app.revivals.explain(info))).collect()))
}

/// Describes a sandbox, also one that is destroyed.
#[utoipa::path(get, path = "/v1/sandboxes/{id}", tag = "sandboxes",
    responses((status = 200, body = Sandbox)))]
pub async fn get_sandbox(caller: Caller, Path(id): Path<String>) -> Result<Json<Sandbox>> {
    let Caller { engine, app, .. } = caller;
    let mut info = engine.sandbox_info(&id).await?;
    if app.revivals.is_due(&info.id) {
        app.revivals.wait_for(&info.id).await;
        info = engine.sandbox_info(&info.id).await?;
    }
    Ok(Json(wire::sandbox(app.revivals.explain(info))))
}

/// Destroys a sandbox. Its record stays. Doing so twice is no error.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}", tag = "sandboxes", responses((status = 204)))]
pub async fn destroy(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    let info = caller.engine.sandbox_info(&id).await?;
    if info.state != SandboxState::Destroyed {
        match caller.sandbox(&info.id).await?.destroy().await {
            // One that never booted has no receipt.
            Ok(_) | Err(caged::Error::NotFound(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Takes a snapshot of a sandbox, puts it to sleep until it is resumed, and closes its session.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/pause", tag = "sandboxes", responses((status = 204)))]
pub async fn pause(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.sandbox(&id).await?.sleep().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Wakes a paused sandbox, or boots one that is stopped or has failed.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/resume", tag = "sandboxes",
    responses((status = 204)))]
pub async fn resume(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    let sandbox = caller.sandbox(&id).await?;
    if !matches!(sandbox.state(), SandboxState::Stopped | SandboxState::Error) {
        sandbox.resume().await?;
        return Ok(StatusCode::NO_CONTENT);
    }
    caller.app.check_isolation(sandbox.isolation())?;
    let admission = caller.admit_again().await?;
    // It counts only once it runs, so the admission must outlast a client that leaves.
    let boot = async move {
        let _admission = admission;
        Ok(sandbox.wake().await?)
    };
    caller.app.see_through(boot).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ends a sandbox's processes and frees its memory. Its disk stays.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/stop", tag = "sandboxes", responses((status = 204)))]
pub async fn stop(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.sandbox(&id).await?.stop().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Changes what a sandbox may reach. Connections that are no longer allowed are reset.
#[utoipa::path(put, path = "/v1/sandboxes/{id}/network", tag = "sandboxes",
    request_body = SetNetwork, responses((status = 200, body = Sandbox)))]
pub async fn set_network(
    caller: Caller,
    Path(id): Path<String>,
    Input(new): Input<SetNetwork>,
) -> Result<Json<Sandbox>> {
    let sandbox = caller.sandbox(&id).await?;
    let unset = || Refusal::invalid("give network_mode as full, allowlist or none");
    let network = settings::network(Some(&new.network_mode), new.allowlist)?.ok_or_else(unset)?;
    sandbox.set_network(network).await?;
    Ok(Json(wire::sandbox(sandbox.info())))
}
