//! Takes snapshots, finds them, and moves them in and out.

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use caged::{SnapshotBuilder, SnapshotInfo};
use caged_api::{CreateSnapshot, Download, Restore, Restored, Snapshot};
use caged_common::{given, set};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::{Refusal, Result};
use crate::{legacy, transfer, wire};

/// What the contract's clients expect to be told.
const LINK_SECONDS: u32 = 3600;

#[derive(Deserialize, IntoParams)]
pub struct Renamed {
    /// The default is the name that it had.
    name: Option<String>,
}

fn listing(found: Vec<SnapshotInfo>) -> Json<Vec<Snapshot>> {
    Json(found.into_iter().map(wire::snapshot).collect())
}

/// Saves what a sandbox has changed in its image. The snapshot outlasts the sandbox.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/snapshots", tag = "snapshots",
    request_body = CreateSnapshot, responses((status = 201, body = Snapshot)))]
pub async fn create_snapshot(
    caller: Caller,
    Path(id): Path<String>,
    Input(CreateSnapshot { name, description, memory }): Input<CreateSnapshot>,
) -> Result<(StatusCode, Json<Snapshot>)> {
    let new = caller.sandbox(&id).await?.snapshot().memory(memory);
    let new = set(new, given(name), SnapshotBuilder::name);
    let new = set(new, given(description), SnapshotBuilder::description);
    Ok((StatusCode::CREATED, Json(wire::snapshot(new.create().await?))))
}

/// Lists a sandbox's snapshots, the newest first.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/snapshots", tag = "snapshots",
    responses((status = 200, body = [Snapshot])))]
pub async fn snapshots_of(caller: Caller, Path(id): Path<String>) -> Result<Json<Vec<Snapshot>>> {
    Ok(listing(caller.engine.snapshots_of(&id).await?))
}

/// Lists all snapshots, the newest first. Checkpoints are left out.
#[utoipa::path(get, path = "/v1/snapshots", tag = "snapshots",
    responses((status = 200, body = [Snapshot])))]
pub async fn list_snapshots(caller: Caller) -> Result<Json<Vec<Snapshot>>> {
    Ok(listing(caller.engine.snapshots().await?))
}

/// Lists the checkpoints of a session's sandbox, the newest first.
#[utoipa::path(get, path = "/v1/sessions/{id}/checkpoints", tag = "snapshots",
    responses((status = 200, body = [Snapshot])))]
pub async fn checkpoints(caller: Caller, Path(id): Path<String>) -> Result<Json<Vec<Snapshot>>> {
    Ok(listing(caller.engine.checkpoints(&id).await?))
}

/// Describes a snapshot or a checkpoint. Its name, or `last`, works wherever its id does.
#[utoipa::path(get, path = "/v1/snapshots/{id}", tag = "snapshots",
    responses((status = 200, body = Snapshot)))]
pub async fn get_snapshot(caller: Caller, Path(id): Path<String>) -> Result<Json<Snapshot>> {
    Ok(Json(wire::snapshot(caller.engine.snapshot_info(&id).await?)))
}

/// Deletes a snapshot. The sandboxes and snapshots that came of it go on.
#[utoipa::path(delete, path = "/v1/snapshots/{id}", tag = "snapshots", responses((status = 204)))]
pub async fn delete_snapshot(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.engine.delete_snapshot(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Makes a running sandbox's files those of a snapshot. Its processes and its mounts stay.
#[utoipa::path(post, path = "/v1/snapshots/{id}/restore", tag = "snapshots",
    request_body = Restore, responses((status = 200, body = Restored)))]
pub async fn restore(
    caller: Caller,
    Path(id): Path<String>,
    headers: HeaderMap,
    Input(request): Input<Restore>,
) -> Result<Json<Restored>> {
    let snapshot = caller.engine.snapshot_info(&id).await?;
    let own = snapshot.sandbox_id.filter(|_| legacy::is_spoken(&headers));
    let target = given(request.target_sandbox_id).or(given(request.sandbox_id)).or(own);
    let target = target.ok_or_else(|| {
        Refusal::invalid("no sandbox is named to restore into; give target_sandbox_id")
    })?;
    caller.engine.restore_snapshot(&snapshot.id, &caller.sandbox(&target).await?).await?;
    Ok(Json(Restored { status: "restored".into() }))
}

/// Says where a snapshot's archive is.
#[utoipa::path(get, path = "/v1/snapshots/{id}/download", tag = "snapshots",
    responses((status = 200, body = Download)))]
pub async fn download_link(caller: Caller, Path(id): Path<String>) -> Result<Json<Download>> {
    let id = caller.engine.snapshot_info(&id).await?.id;
    let url = format!("/v1/snapshots/{id}/download/content");
    Ok(Json(Download { url, expires_in_seconds: LINK_SECONDS }))
}

/// Sends a snapshot's files as a `.tar.gz`. Its memory and its sandbox's settings stay here.
#[utoipa::path(get, path = "/v1/snapshots/{id}/download/content", tag = "snapshots",
    responses((status = 200, content_type = "application/gzip")))]
pub async fn download(caller: Caller, Path(id): Path<String>) -> Result<impl IntoResponse> {
    // The file is named after the id, so no user's text gets into a header.
    let id = caller.engine.snapshot_info(&id).await?.id;
    let headers = [
        (header::CONTENT_TYPE, "application/gzip".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{id}.tar.gz\"")),
    ];
    let turn = caller.app.transfers.turn(&caller.account.id).await?;
    let export = |out| async move { caller.engine.export_snapshot(&id, out).await };
    Ok((headers, transfer::send(turn, export).await?))
}

/// Makes a snapshot of the body: a download, or any tar whose paths lead from the root.
#[utoipa::path(post, path = "/v1/snapshots", tag = "snapshots", params(Renamed),
    request_body(content_type = "application/octet-stream"),
    responses((status = 201, body = Snapshot)))]
pub async fn import_snapshot(
    caller: Caller,
    Query(Renamed { name }): Query<Renamed>,
    body: Body,
) -> Result<(StatusCode, Json<Snapshot>)> {
    let (name, turn) = (given(name), caller.app.transfers.turn(&caller.account.id).await?);
    let import = |archive| caller.engine.import_snapshot(archive, name.as_deref());
    Ok((StatusCode::CREATED, Json(wire::snapshot(transfer::receive(turn, body, import).await?))))
}
