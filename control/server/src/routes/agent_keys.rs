//! The keys that agents hold.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use caged_api::{AgentKey, CreateAgentKey, CreatedAgentKey};
use caged_common::clock::from_millis;

use super::models::PROVIDERS;
use crate::accounts;
use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::problem::{Refusal, Result};

const USUAL_LIFETIME: Duration = Duration::from_hours(8);
const MAX_LIFETIME: Duration = Duration::from_hours(30 * 24);

/// Makes a key for an agent. It expires, and reaches only this sandbox, through the gate.
#[utoipa::path(post, path = "/v1/sandboxes/{id}/keys", tag = "gate", request_body = CreateAgentKey,
    responses((status = 201, body = CreatedAgentKey)))]
pub async fn create_agent_key(
    caller: Caller,
    Path(id): Path<String>,
    Input(CreateAgentKey { expires_in }): Input<CreateAgentKey>,
) -> Result<(StatusCode, Json<CreatedAgentKey>)> {
    let sandbox = caller.sandbox(&id).await?;
    let lifetime = expires_in.map_or(USUAL_LIFETIME, Duration::from_secs);
    if lifetime.is_zero() || lifetime > MAX_LIFETIME {
        return Err(Refusal::invalid("an agent's key lasts from 1 second to 30 days"));
    }
    let (info, key) =
        caller.app.accounts.create_agent_key(caller.key_hash, sandbox.id(), lifetime)?;
    Ok((StatusCode::CREATED, Json(reveal(&caller, info, key))))
}

/// A new key, with where to use it.
pub fn reveal(caller: &Caller, info: accounts::AgentKey, key: String) -> CreatedAgentKey {
    let url = format!("{}v1/sandboxes/{}", caller.app.url, info.sandbox_id);
    let base = |(name, _, prefix)| (String::from(name), format!("{url}/llm/{name}{prefix}"));
    let (mcp_url, llm_base_urls) = (format!("{url}/mcp"), PROVIDERS.map(base).into());
    CreatedAgentKey { key, mcp_url, llm_base_urls, info: describe(info) }
}

/// Lists the agents' keys to a sandbox that have not expired.
#[utoipa::path(get, path = "/v1/sandboxes/{id}/keys", tag = "gate",
    responses((status = 200, body = [AgentKey])))]
pub async fn list_agent_keys(
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Vec<AgentKey>>> {
    let id = caller.engine.sandbox_info(&id).await?.id;
    Ok(Json(caller.app.accounts.agent_keys(&id)?.into_iter().map(describe).collect()))
}

/// Revokes an agent's key. Its calls and sockets end within 2 seconds.
#[utoipa::path(delete, path = "/v1/sandboxes/{id}/keys/{name}", tag = "gate", responses((status = 204)))]
pub async fn revoke_agent_key(
    caller: Caller,
    Path((id, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    caller.app.accounts.revoke_agent_key(&caller.engine.sandbox_info(&id).await?.id, &name)?;
    Ok(StatusCode::NO_CONTENT)
}

fn describe(
    accounts::AgentKey { id, sandbox_id, created, expires, .. }: accounts::AgentKey,
) -> AgentKey {
    AgentKey { id, sandbox_id, created_at: from_millis(created), expires_at: from_millis(expires) }
}
