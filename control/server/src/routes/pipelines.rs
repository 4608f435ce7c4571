//! Pipelines. Wherever a path has one's id, its name works too.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use caged_api::{Pipeline, PipelineDefinition, Time};

use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::problem::Result;

/// Checks a pipeline, and saves it. A refusal names each fault.
#[utoipa::path(post, path = "/v1/pipelines", tag = "pipelines", request_body = PipelineDefinition,
    responses((status = 201, body = Pipeline)))]
pub async fn create_pipeline(
    caller: Caller,
    headers: HeaderMap,
    Input(definition): Input<PipelineDefinition>,
) -> Result<(StatusCode, Json<Pipeline>)> {
    Ok((StatusCode::CREATED, Json(suit(&headers, caller.pipelines().create(definition).await?))))
}

/// Lists the account's pipelines, by name.
#[utoipa::path(get, path = "/v1/pipelines", tag = "pipelines", responses((status = 200, body = [Pipeline])))]
pub async fn list_pipelines(caller: Caller, headers: HeaderMap) -> Result<Json<Vec<Pipeline>>> {
    Ok(Json(caller.pipelines().list().await?.into_iter().map(|it| suit(&headers, it)).collect()))
}

/// Describes a pipeline.
#[utoipa::path(get, path = "/v1/pipelines/{id}", tag = "pipelines", responses((status = 200, body = Pipeline)))]
pub async fn get_pipeline(
    caller: Caller,
    headers: HeaderMap,
    Path(id): Path<String>,
) -> Result<Json<Pipeline>> {
    Ok(Json(suit(&headers, caller.pipelines().get(&id).await?)))
}

/// Gives a pipeline its next version. The runs under way keep theirs.
#[utoipa::path(put, path = "/v1/pipelines/{id}", tag = "pipelines", request_body = PipelineDefinition,
    responses((status = 200, body = Pipeline)))]
pub async fn update_pipeline(
    caller: Caller,
    Path(id): Path<String>,
    Input(definition): Input<PipelineDefinition>,
) -> Result<Json<Pipeline>> {
    Ok(Json(caller.pipelines().update(&id, definition).await?))
}

/// Archives a pipeline, which frees its name. Its runs go on, and stay under its id.
#[utoipa::path(delete, path = "/v1/pipelines/{id}", tag = "pipelines", responses((status = 204)))]
pub async fn delete_pipeline(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.pipelines().delete(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// `caged-mcp` reads a timeout only as text. Every other client gets the form that was given.
fn suit(headers: &HeaderMap, mut pipeline: Pipeline) -> Pipeline {
    if headers.get(header::USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"caged-mcp")) {
        let stages = pipeline.stages.iter_mut().map(|stage| &mut stage.timeout);
        for time in stages.chain([&mut pipeline.defaults.timeout]).flatten() {
            if let Time::Nanoseconds(count) = *time {
                *time = Time::Text(format!("{}s", count as f64 / 1e9));
            }
        }
    }
    pipeline
}
