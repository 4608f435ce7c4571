//! Personas and their teams. Wherever a path has one's id, its name works too.

use axum::Json;
use axum::http::StatusCode;
use caged_api::{Persona, PersonaSettings};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::Result;

#[derive(Deserialize, IntoParams)]
pub struct Reach {
    /// In the list of personas, also the offboarded. In that of reports, also the indirect.
    #[serde(default)]
    all: bool,
}

/// Hires a persona. It needs a `name` and a `job_title`.
#[utoipa::path(post, path = "/v1/personas", tag = "workforce", request_body = PersonaSettings,
    responses((status = 201, body = Persona)))]
pub async fn hire(
    caller: Caller,
    Input(settings): Input<PersonaSettings>,
) -> Result<(StatusCode, Json<Persona>)> {
    Ok((StatusCode::CREATED, Json(caller.workforce().hire(settings).await?)))
}

/// Lists the account's personas, the oldest first.
#[utoipa::path(get, path = "/v1/personas", tag = "workforce", params(Reach), responses((status = 200, body = [Persona])))]
pub async fn list_personas(
    caller: Caller,
    Query(Reach { all }): Query<Reach>,
) -> Result<Json<Vec<Persona>>> {
    Ok(Json(caller.workforce().personas(all).await?))
}

/// Describes a persona, with its figures across its shifts.
#[utoipa::path(get, path = "/v1/personas/{id}", tag = "workforce", responses((status = 200, body = Persona)))]
pub async fn get_persona(caller: Caller, Path(id): Path<String>) -> Result<Json<Persona>> {
    Ok(Json(caller.workforce().persona(&id).await?))
}

/// Changes what the body gives. A new tier holds at once, and the rest from the next shift.
#[utoipa::path(put, path = "/v1/personas/{id}", tag = "workforce", request_body = PersonaSettings,
    responses((status = 200, body = Persona)))]
pub async fn change_persona(
    caller: Caller,
    Path(id): Path<String>,
    Input(settings): Input<PersonaSettings>,
) -> Result<Json<Persona>> {
    Ok(Json(caller.workforce().change(&id, settings).await?))
}

/// Ends a persona's shifts, and lets it start none until it is resumed.
#[utoipa::path(post, path = "/v1/personas/{id}/pause", tag = "workforce", responses((status = 200, body = Persona)))]
pub async fn pause_persona(caller: Caller, Path(id): Path<String>) -> Result<Json<Persona>> {
    Ok(Json(caller.workforce().pause(&id).await?))
}

/// Lets a persona work again.
#[utoipa::path(post, path = "/v1/personas/{id}/resume", tag = "workforce", responses((status = 200, body = Persona)))]
pub async fn resume_persona(caller: Caller, Path(id): Path<String>) -> Result<Json<Persona>> {
    Ok(Json(caller.workforce().resume(&id).await?))
}

/// Ends a persona's shifts, and its work for good. Its reports move up to its manager.
#[utoipa::path(post, path = "/v1/personas/{id}/offboard", tag = "workforce", responses((status = 200, body = Persona)))]
pub async fn offboard(caller: Caller, Path(id): Path<String>) -> Result<Json<Persona>> {
    Ok(Json(caller.workforce().offboard(&id).await?))
}

/// Lists those who report to a persona, the nearest first.
#[utoipa::path(get, path = "/v1/personas/{id}/reports", tag = "workforce", params(Reach),
    responses((status = 200, body = [Persona])))]
pub async fn reports(
    caller: Caller,
    Path(id): Path<String>,
    Query(Reach { all }): Query<Reach>,
) -> Result<Json<Vec<Persona>>> {
    Ok(Json(caller.workforce().reports(&id, all).await?))
}

/// Lists a persona's manager, and theirs, up to the top.
#[utoipa::path(get, path = "/v1/personas/{id}/chain", tag = "workforce", responses((status = 200, body = [Persona])))]
pub async fn chain(caller: Caller, Path(id): Path<String>) -> Result<Json<Vec<Persona>>> {
    Ok(Json(caller.workforce().chain(&id).await?))
}
