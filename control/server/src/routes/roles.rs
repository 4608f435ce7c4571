//! Role templates. Wherever a path has one's id, the name of your own or of a shipped one works too.

use axum::Json;
use axum::http::StatusCode;
use caged_api::{
    ForkRole, Persona, PersonaSettings, RateRole, Role, RoleDefinition, RoleSearch, SetVisibility,
};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::Result;

#[derive(Deserialize, IntoParams)]
pub struct Pin {
    /// The default is the newest.
    version: Option<u32>,
}

/// Publishes the next version of your role of that name, or the first of a private one.
#[utoipa::path(post, path = "/v1/roles", tag = "roles", request_body = RoleDefinition, responses((status = 201, body = Role)))]
pub async fn publish_role(
    caller: Caller,
    Input(definition): Input<RoleDefinition>,
) -> Result<(StatusCode, Json<Role>)> {
    Ok((StatusCode::CREATED, Json(caller.workforce().publish(definition).await?)))
}

/// Lists the account's own roles and the public ones, each at its newest version.
#[utoipa::path(get, path = "/v1/roles", tag = "roles", params(RoleSearch), responses((status = 200, body = [Role])))]
pub async fn search_roles(
    caller: Caller,
    Query(search): Query<RoleSearch>,
) -> Result<Json<Vec<Role>>> {
    Ok(Json(caller.workforce().roles(search).await?))
}

/// Describes a version of a role.
#[utoipa::path(get, path = "/v1/roles/{id}", tag = "roles", params(Pin), responses((status = 200, body = Role)))]
pub async fn get_role(
    caller: Caller,
    Path(id): Path<String>,
    Query(Pin { version }): Query<Pin>,
) -> Result<Json<Role>> {
    Ok(Json(caller.workforce().role(&id, version).await?))
}

/// Hires a persona from a version of a role, with the body's settings on top.
#[utoipa::path(post, path = "/v1/roles/{id}/install", tag = "roles", params(Pin), request_body = PersonaSettings,
    responses((status = 201, body = Persona)))]
pub async fn install_role(
    caller: Caller,
    Path(id): Path<String>,
    Query(Pin { version }): Query<Pin>,
    Input(settings): Input<PersonaSettings>,
) -> Result<(StatusCode, Json<Persona>)> {
    Ok((StatusCode::CREATED, Json(caller.workforce().install(&id, version, settings).await?)))
}

/// Copies a version of a role into the account, and notes where it came from.
#[utoipa::path(post, path = "/v1/roles/{id}/fork", tag = "roles", params(Pin), request_body = ForkRole,
    responses((status = 201, body = Role)))]
pub async fn fork_role(
    caller: Caller,
    Path(id): Path<String>,
    Query(Pin { version }): Query<Pin>,
    Input(ForkRole { name }): Input<ForkRole>,
) -> Result<(StatusCode, Json<Role>)> {
    Ok((StatusCode::CREATED, Json(caller.workforce().fork(&id, version, &name).await?)))
}

/// Rates a role that is not your own.
#[utoipa::path(put, path = "/v1/roles/{id}/rating", tag = "roles", request_body = RateRole, responses((status = 200, body = Role)))]
pub async fn rate_role(
    caller: Caller,
    Path(id): Path<String>,
    Input(RateRole { stars }): Input<RateRole>,
) -> Result<Json<Role>> {
    Ok(Json(caller.workforce().rate(&id, stars).await?))
}

/// Shows all of a role's versions to every account, or to its own alone.
#[utoipa::path(put, path = "/v1/roles/{id}/visibility", tag = "roles", request_body = SetVisibility,
    responses((status = 200, body = Role)))]
pub async fn set_visibility(
    caller: Caller,
    Path(id): Path<String>,
    Input(new): Input<SetVisibility>,
) -> Result<Json<Role>> {
    Ok(Json(caller.workforce().set_visibility(&id, new.visibility).await?))
}

/// Gives one version the verified badge. Only a curator may, and never for a role of their own.
#[utoipa::path(put, path = "/v1/roles/{id}/versions/{version}/verified", tag = "roles", responses((status = 200, body = Role)))]
pub async fn verify_role(
    caller: Caller,
    Path((id, version)): Path<(String, u32)>,
) -> Result<Json<Role>> {
    Ok(Json(caller.workforce().set_verified(&id, version, true).await?))
}

/// Takes that away.
#[utoipa::path(delete, path = "/v1/roles/{id}/versions/{version}/verified", tag = "roles", responses((status = 200, body = Role)))]
pub async fn unverify_role(
    caller: Caller,
    Path((id, version)): Path<(String, u32)>,
) -> Result<Json<Role>> {
    Ok(Json(caller.workforce().set_verified(&id, version, false).await?))
}

/// Makes a member of any account a curator. It is for the operator.
#[utoipa::path(put, path = "/v1/curators/{account}/{name}", tag = "roles", responses((status = 204)))]
pub async fn add_curator(
    caller: Caller,
    Path((account, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    set_curator(&caller, (&account, &name), true).await
}

/// Has them be one no longer. The badges that they gave stay.
#[utoipa::path(delete, path = "/v1/curators/{account}/{name}", tag = "roles", responses((status = 204)))]
pub async fn remove_curator(
    caller: Caller,
    Path((account, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    set_curator(&caller, (&account, &name), false).await
}

async fn set_curator(
    caller: &Caller,
    (account, name): (&str, &str),
    is_curator: bool,
) -> Result<StatusCode> {
    caller.check_operator("name curators")?;
    let member = caller.app.accounts.member(account, name)?;
    caller.workforce().set_curator(&member.account_id, &member.id, is_curator).await?;
    Ok(StatusCode::NO_CONTENT)
}
