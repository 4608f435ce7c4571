//! The runs of pipelines. Wherever a path has one's id, `last` works too.

use std::time::{Duration, SystemTime};

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use caged_api::{Artifact, AttemptOutput, Decide, Run, RunInput, RunStatus, SetState, StateEntry};
use serde::Deserialize;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::Result;

#[derive(Deserialize, IntoParams)]
pub struct Listing {
    /// Only the runs that stand so. Those that wait for a person are `paused`.
    #[param(inline)]
    status: Option<RunStatus>,
    /// How many to skip. A page has 100.
    #[serde(default)]
    offset: u32,
}

#[derive(Deserialize, IntoParams)]
pub struct Age {
    /// The seconds since a run's end.
    older_than: u32,
}

/// Starts a run, and answers once it is stored.
#[utoipa::path(post, path = "/v1/pipelines/{id}/runs", tag = "pipelines", request_body = RunInput,
    responses((status = 201, body = Run)))]
pub async fn start_run(
    caller: Caller,
    Path(id): Path<String>,
    Input(input): Input<RunInput>,
) -> Result<(StatusCode, Json<Run>)> {
    Ok((StatusCode::CREATED, Json(caller.pipelines().start(&id, input).await?)))
}

/// Lists a pipeline's runs, the newest first.
#[utoipa::path(get, path = "/v1/pipelines/{id}/runs", tag = "pipelines", params(Listing),
    responses((status = 200, body = [Run])))]
pub async fn list_runs(
    caller: Caller,
    Path(id): Path<String>,
    Query(listing): Query<Listing>,
) -> Result<Json<Vec<Run>>> {
    Ok(Json(caller.pipelines().runs(Some(&id), listing.status, listing.offset).await?))
}

/// Lists the runs of every pipeline, the newest first.
#[utoipa::path(get, path = "/v1/runs", tag = "pipelines", params(Listing), responses((status = 200, body = [Run])))]
pub async fn list_all_runs(
    caller: Caller,
    Query(listing): Query<Listing>,
) -> Result<Json<Vec<Run>>> {
    Ok(Json(caller.pipelines().runs(None, listing.status, listing.offset).await?))
}

/// Deletes the runs that ended so long ago, with their state and artifacts. It answers how many.
#[utoipa::path(delete, path = "/v1/runs", tag = "pipelines", params(Age), responses((status = 200, body = usize)))]
pub async fn prune_runs(
    caller: Caller,
    Query(Age { older_than }): Query<Age>,
) -> Result<Json<usize>> {
    let time = SystemTime::now() - Duration::from_secs(older_than.into());
    Ok(Json(caller.pipelines().delete_runs_before(time).await?))
}

/// Describes a run, with each stage and attempt.
#[utoipa::path(get, path = "/v1/pipelines/{id}/runs/{run}", tag = "pipelines",
    responses((status = 200, body = Run)))]
pub async fn get_run(caller: Caller, Path((id, run)): Path<(String, String)>) -> Result<Json<Run>> {
    Ok(Json(caller.pipelines().run(&id, &run).await?))
}

/// Ends a run, and answers once its sandboxes are destroyed.
#[utoipa::path(post, path = "/v1/pipelines/{id}/runs/{run}/cancel", tag = "pipelines",
    responses((status = 200, body = Run)))]
pub async fn cancel_run(
    caller: Caller,
    Path((id, run)): Path<(String, String)>,
) -> Result<Json<Run>> {
    Ok(Json(caller.pipelines().cancel(&id, &run, &caller.member.name).await?))
}

/// Lets a stage that waits for a person succeed. One that does not wait gets 409.
#[utoipa::path(post, path = "/v1/pipelines/{id}/runs/{run}/stages/{name}/approve", tag = "pipelines",
    request_body = Decide, responses((status = 200, body = Run)))]
pub async fn approve_stage(
    caller: Caller,
    Path((id, run, name)): Path<(String, String, String)>,
    Input(Decide { reason }): Input<Decide>,
) -> Result<Json<Run>> {
    Ok(Json(
        caller
            .pipelines()
            .approve((&id, &run, &name), &caller.member.name, reason.as_deref())
            .await?,
    ))
}

/// Has it fail.
#[utoipa::path(post, path = "/v1/pipelines/{id}/runs/{run}/stages/{name}/reject", tag = "pipelines",
    request_body = Decide, responses((status = 200, body = Run)))]
pub async fn reject_stage(
    caller: Caller,
    Path((id, run, name)): Path<(String, String, String)>,
    Input(Decide { reason }): Input<Decide>,
) -> Result<Json<Run>> {
    Ok(Json(
        caller
            .pipelines()
            .reject((&id, &run, &name), &caller.member.name, reason.as_deref())
            .await?,
    ))
}

/// Gives the end of what each ended attempt at a stage printed.
#[utoipa::path(get, path = "/v1/pipelines/{id}/runs/{run}/stages/{name}/output", tag = "pipelines",
    responses((status = 200, body = [AttemptOutput])))]
pub async fn stage_output(
    caller: Caller,
    Path((id, run, name)): Path<(String, String, String)>,
) -> Result<Json<Vec<AttemptOutput>>> {
    Ok(Json(caller.pipelines().output(&id, &run, &name).await?))
}

/// Lists a run's artifacts.
#[utoipa::path(get, path = "/v1/pipelines/{id}/runs/{run}/artifacts", tag = "pipelines",
    responses((status = 200, body = [Artifact])))]
pub async fn list_artifacts(
    caller: Caller,
    Path((id, run)): Path<(String, String)>,
) -> Result<Json<Vec<Artifact>>> {
    Ok(Json(caller.pipelines().artifacts(&id, &run).await?))
}

/// Gives an artifact, as the tar archive that its guest made.
#[utoipa::path(get, path = "/v1/pipelines/{id}/runs/{run}/artifacts/{name}", tag = "pipelines",
    responses((status = 200, content_type = "application/x-tar")))]
pub async fn get_artifact(
    caller: Caller,
    Path((id, run, name)): Path<(String, String, String)>,
) -> Result<impl IntoResponse> {
    let file = tokio::fs::File::from_std(caller.pipelines().artifact(&id, &run, &name).await?);
    let body = Body::from_stream(ReaderStream::with_capacity(file, 256 << 10));
    Ok(([(header::CONTENT_TYPE, "application/x-tar")], body))
}

/// Lists a run's state, by key.
#[utoipa::path(get, path = "/v1/pipelines/{id}/runs/{run}/state", tag = "pipelines",
    responses((status = 200, body = [StateEntry])))]
pub async fn list_state(
    caller: Caller,
    Path((id, run)): Path<(String, String)>,
) -> Result<Json<Vec<StateEntry>>> {
    Ok(Json(caller.pipelines().state(&id, &run).await?))
}

/// Gives one entry of that. Its key may have slashes.
#[utoipa::path(get, path = "/v1/pipelines/{id}/runs/{run}/state/{*key}", tag = "pipelines",
    responses((status = 200, body = StateEntry)))]
pub async fn get_state(
    caller: Caller,
    Path((id, run, key)): Path<(String, String, String)>,
) -> Result<Json<StateEntry>> {
    Ok(Json(caller.pipelines().get_state(&id, &run, &key).await?))
}

/// Sets one, for the stages that start from now on.
#[utoipa::path(put, path = "/v1/pipelines/{id}/runs/{run}/state/{*key}", tag = "pipelines",
    request_body = SetState, responses((status = 200, body = StateEntry)))]
pub async fn set_state(
    caller: Caller,
    Path((id, run, key)): Path<(String, String, String)>,
    Input(new): Input<SetState>,
) -> Result<Json<StateEntry>> {
    Ok(Json(caller.pipelines().set_state(&id, &run, &key, new).await?))
}

/// Removes one.
#[utoipa::path(delete, path = "/v1/pipelines/{id}/runs/{run}/state/{*key}", tag = "pipelines",
    responses((status = 204)))]
pub async fn delete_state(
    caller: Caller,
    Path((id, run, key)): Path<(String, String, String)>,
) -> Result<StatusCode> {
    caller.pipelines().delete_state(&id, &run, &key).await?;
    Ok(StatusCode::NO_CONTENT)
}
