//! The caller's account, keys and plan.

use axum::Json;
use axum::http::StatusCode;
use caged_api::{Account, ApiKey, CreateKey, CreatedKey, Subscription};
use caged_common::clock::rfc3339;

use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::problem::{Refusal, Result};
use crate::{Key, Role, Scope, wire};

/// Describes the caller.
#[utoipa::path(get, path = "/v1/account", tag = "account", responses((status = 200, body = Account)))]
pub async fn account(Caller { account, member, .. }: Caller) -> Json<Account> {
    Json(Account {
        id: account.id,
        name: account.name,
        tier: account.plan.to_string(),
        member_id: member.id,
        email: member.name,
        email_verified: false,
        role: member.role.to_string(),
        created_at: rfc3339(account.created_at),
    })
}

/// Lists the caller's keys or, for an owner, the account's.
#[utoipa::path(get, path = "/v1/account/keys", tag = "account",
    responses((status = 200, body = [ApiKey])))]
pub async fn list_keys(caller: Caller) -> Result<Json<Vec<ApiKey>>> {
    Ok(Json(visible_keys(&caller)?.into_iter().map(wire::key).collect()))
}

/// Makes a key for the caller.
#[utoipa::path(post, path = "/v1/account/keys", tag = "account", request_body = CreateKey,
    responses((status = 201, body = CreatedKey)))]
pub async fn create_key(
    caller: Caller,
    Input(new): Input<CreateKey>,
) -> Result<(StatusCode, Json<CreatedKey>)> {
    caller.check_full()?;
    let scope = new.scope.map_or(Ok(Scope::Full), |scope| scope.parse())?;
    let (info, key) = caller.app.accounts.create_key(&caller.member, &new.name, scope)?;
    Ok((StatusCode::CREATED, Json(CreatedKey { key, info: wire::key(info) })))
}

/// Revokes a key.
#[utoipa::path(delete, path = "/v1/account/keys/{id}", tag = "account", responses((status = 204)))]
pub async fn revoke_key(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.check_full()?;
    if !visible_keys(&caller)?.iter().any(|key| key.id == id) {
        return Err(Refusal::not_found(format!("there is no key {id:?}; see `caged keys list`")));
    }
    caller.app.accounts.revoke_key(&id)?;
    Ok(StatusCode::NO_CONTENT)
}

fn visible_keys(Caller { app, member, .. }: &Caller) -> Result<Vec<Key>> {
    let mut keys = app.accounts.keys(&member.account_id)?;
    keys.retain(|key| member.role == Role::Owner || key.member_id == member.id);
    Ok(keys)
}

/// Names the account's plan.
#[utoipa::path(get, path = "/v1/billing/subscription", tag = "account",
    responses((status = 200, body = Subscription)))]
pub async fn subscription(Caller { account, .. }: Caller) -> Json<Subscription> {
    Json(Subscription {
        tier: account.plan.to_string(),
        status: "active".into(),
        customer_id: account.id,
        cancel_at_period_end: false,
    })
}
