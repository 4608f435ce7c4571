//! What the gate goes by: a sandbox's tier, and its account's policy.

use axum::Json;
use caged::Autonomy;
use caged_api::{Policy, Sandbox, SetAutonomy};

use crate::caller::Caller;
use crate::extract::{Input, Path, Text};
use crate::problem::{Refusal, Result};
use crate::wire;

/// Shows what the account adds to each sandbox's tier.
#[utoipa::path(get, path = "/v1/policy", tag = "gate", responses((status = 200, body = Policy)))]
pub async fn get_policy(caller: Caller) -> Result<Json<Policy>> {
    describe(&caller.engine.policy().await?)
}

/// Replaces the account's policy with the body, which is JSON or TOML. It can only restrict.
#[utoipa::path(put, path = "/v1/policy", tag = "gate", request_body = Object,
    responses((status = 200, body = Policy)))]
pub async fn set_policy(caller: Caller, Text(text): Text) -> Result<Json<Policy>> {
    caller.check_account_owner("change the policy")?;
    if text.trim().is_empty() {
        return Err(Refusal::invalid("the policy is empty; to remove every rule, send {}"));
    }
    let policy = text.parse().map_err(caged::Error::from)?;
    caller.engine.set_policy(&policy).await?;
    describe(&policy)
}

/// Shows a tier's rules.
#[utoipa::path(get, path = "/v1/policy/tiers/{name}", tag = "gate", responses((status = 200, body = Policy)))]
pub async fn get_tier(Path(name): Path<String>) -> Result<Json<Policy>> {
    describe(
        name.parse::<Autonomy>().map_err(|error| Refusal::not_found(error.to_string()))?.policy(),
    )
}

/// Changes how much a sandbox's tools do without asking, from their next call.
#[utoipa::path(put, path = "/v1/sandboxes/{id}/autonomy", tag = "gate", request_body = SetAutonomy,
    responses((status = 200, body = Sandbox)))]
pub async fn set_autonomy(
    caller: Caller,
    Path(id): Path<String>,
    Input(SetAutonomy { autonomy }): Input<SetAutonomy>,
) -> Result<Json<Sandbox>> {
    let sandbox = caller.sandbox(&id).await?;
    caller.check_off_shift(&sandbox, "tier")?;
    sandbox.set_autonomy(autonomy.parse().map_err(caged::Error::from)?).await?;
    Ok(Json(wire::sandbox(sandbox.info())))
}

fn describe(policy: &caged::Policy) -> Result<Json<Policy>> {
    let data = serde_json::to_value(policy).and_then(serde_json::from_value);
    Ok(Json(Policy {
        policy: data.map_err(|error| Refusal::internal(&error))?,
        toml: policy.to_string(),
    }))
}
