//! A sandbox's budget, and the disk that it leaves when that destroys it.

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use caged::SandboxInfo;
use caged_api::{Sandbox, SetBudget};

use super::lease;
use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::problem::Result;
use crate::updates::Updates;
use crate::wire;

/// Changes a sandbox's budget. One that is paused for having spent the old one wakes.
#[utoipa::path(put, path = "/v1/sandboxes/{id}/budget", tag = "sandboxes", request_body = SetBudget,
    responses((status = 200, body = Sandbox)))]
pub async fn set_budget(
    caller: Caller,
    Path(id): Path<String>,
    Input(SetBudget { budget }): Input<SetBudget>,
) -> Result<Json<Sandbox>> {
    let sandbox = caller.sandbox(&id).await?;
    caller.check_off_shift(&sandbox, "budget")?;
    let SandboxInfo { is_over_budget, suspended, isolation, .. } = sandbox.info();
    let mut _admission = None;
    if is_over_budget && suspended.is_some() {
        caller.app.check_isolation(isolation)?;
        _admission = caller.admit_again().await?;
    }
    sandbox.set_budget(wire::money("budget", budget)?).await?;
    Ok(Json(wire::sandbox(sandbox.info())))
}

/// Starts a sandbox on the last snapshot of one that its budget destroyed, to copy work out.
///
/// It has no network and lasts 15 minutes at most; destroy it when done. With
/// `Accept: application/x-ndjson` it is destroyed when the connection closes.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/last-snapshot", tag = "sandboxes",
    responses((status = 201, body = Sandbox)))]
pub async fn read_last_snapshot(
    caller: Caller,
    updates: Updates,
    Path(id): Path<String>,
) -> Result<Response> {
    let of = caller.engine.sandbox_info(&id).await?;
    caller.app.check_isolation(of.isolation)?;
    // A day's last sandbox must not lose its work for want of one more.
    let admission = caller.admit_again().await?;
    let work = async move {
        let _admission = admission;
        let reader = caller.engine.read_last_snapshot(&of.id).await?;
        caller.app.hold(&reader);
        Ok(reader)
    };
    let is_leased = updates.are_wanted();
    Ok(lease::answer(updates, is_leased, work).await)
}

/// Frees that snapshot.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}/last-snapshot", tag = "sandboxes",
    responses((status = 204)))]
pub async fn delete_last_snapshot(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.engine.delete_last_snapshot(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
