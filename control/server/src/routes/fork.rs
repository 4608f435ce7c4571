//! Makes sandboxes of another: as it is, or as it was at an event.

use axum::http::StatusCode;
use axum::response::Response;
use caged_api::{Fork, Rewind, Sandbox};
use caged_common::given;

use super::create;
use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::problem::{Refusal, Result};
use crate::updates::Updates;
use crate::wire;

/// Makes copies of a sandbox, which share what is left of its budget. On an error there are none.
///
/// A microVM's copies have its processes. Those of a container, or of a sandbox with mounts, have
/// only its files, and a notice says so.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/fork", tag = "snapshots", request_body = Fork,
    responses((status = 201, body = [Sandbox])))]
pub async fn fork(
    caller: Caller,
    updates: Updates,
    Path(id): Path<String>,
    Input(Fork { count }): Input<Fork>,
) -> Result<Response> {
    let parent = caller.sandbox(&id).await?;
    if !parent.info().mounts.is_empty() {
        caller.check_operator("fork a sandbox that has mounts")?;
    }
    caller.app.check_isolation(parent.isolation())?;
    let count = given(count).unwrap_or(1) as usize;
    let admission = caller.admit_new(count).await?;
    // A client that leaves must not leave copies that nobody holds, or counts.
    let forking = caller.app.clone().see_through(async move {
        let _admission = admission;
        let forks = parent.fork_to_keep(count).await?;
        for fork in &forks {
            tracing::info!(sandbox = fork.id(), member = caller.member.id, "forked");
            caller.app.hold(fork);
        }
        Ok::<Vec<_>, Refusal>(forks.iter().map(|fork| wire::sandbox(fork.info())).collect())
    });
    Ok(updates.answer(StatusCode::CREATED, forking).await)
}

/// Makes a sandbox of the newest checkpoint or snapshot at or before one of a session's events.
///
/// Its `forked_from` names that. All else is as for making a sandbox with `from_snapshot`.
#[utoipa::path(post, path = "/v1/sessions/{id}/fork", tag = "snapshots", request_body = Rewind,
    responses((status = 201, body = Sandbox)))]
pub async fn rewind(
    caller: Caller,
    updates: Updates,
    Path(id): Path<String>,
    Input(Rewind { sequence, mut settings }): Input<Rewind>,
) -> Result<Response> {
    let checkpoint = caller.engine.checkpoint_at(&id, sequence).await?;
    if given(settings.from_snapshot.replace(checkpoint.id)).is_some() {
        return Err(Refusal::invalid("the sequence chooses the snapshot; leave from_snapshot out"));
    }
    create::create_sandbox(caller, updates, Input(settings)).await
}
