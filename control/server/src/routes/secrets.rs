//! Stores secrets. No route gives a value back, and a secret's hosts change only with its value, so
//! nobody can send what another stored somewhere else.

use axum::Json;
use axum::http::StatusCode;
use caged::SecretInfo;
use caged_api::{Secret, SetSecret};
use caged_common::clock::rfc3339;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::extract::{Input, Path, Query};
use crate::problem::{Refusal, Result};

#[derive(Deserialize, IntoParams)]
pub struct Whose {
    /// The account's secret of that name, and not the caller's own.
    #[serde(default)]
    shared: bool,
}

/// Lists the caller's own secrets, and those that the account shares.
#[utoipa::path(get, path = "/v1/secrets", tag = "secrets", responses((status = 200, body = [Secret])))]
pub async fn list_secrets(caller: Caller) -> Result<Json<Vec<Secret>>> {
    Ok(Json(caller.engine.secrets().await?.into_iter().map(secret).collect()))
}

/// Stores a secret, or replaces it. Sandboxes that have it use it from their next request.
#[utoipa::path(post, path = "/v1/secrets", tag = "secrets", request_body = SetSecret,
    responses((status = 200, body = Secret)))]
pub async fn set_secret(caller: Caller, body: Result<Input<SetSecret>>) -> Result<Json<Secret>> {
    caller.check_full()?;
    // The parser's own complaint would quote what it could not read.
    let wrong =
        "the body is wrong: it takes the strings name and value, a list of hosts, and shared";
    let Input(SetSecret { name, value, hosts, shared }) =
        body.map_err(|_| Refusal::invalid(wrong))?;
    let new = hosts.into_iter().fold(caged::Secret::new(name, value), caged::Secret::host);
    let stored = caller.engine.set_secret(new.shared(shared)).await?;
    tracing::info!(secret = stored.name, shared, "stored");
    Ok(Json(secret(stored)))
}

/// Deletes a secret. In the sandboxes that have it, its placeholder stops working.
#[utoipa::path(delete, path = "/v1/secrets/{name}", tag = "secrets", params(Whose),
    responses((status = 204)))]
pub async fn delete_secret(
    caller: Caller,
    Path(name): Path<String>,
    Query(Whose { shared }): Query<Whose>,
) -> Result<StatusCode> {
    caller.check_full()?;
    caller.engine.delete_secret(&name, shared).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn secret(SecretInfo { name, hosts, shared, updated_at, .. }: SecretInfo) -> Secret {
    Secret { name, hosts, shared, updated_at: rfc3339(updated_at) }
}
