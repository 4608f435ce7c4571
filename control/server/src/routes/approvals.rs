//! The calls that wait for a person.

use axum::Json;
use caged_api::{Approval, Decide};
use caged_common::clock::rfc3339;

use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::problem::Result;

/// Lists the calls that wait for a person, the oldest first. The record has those that have ended.
#[utoipa::path(get, path = "/v1/approvals", tag = "gate", responses((status = 200, body = [Approval])))]
pub async fn list_approvals(caller: Caller) -> Json<Vec<Approval>> {
    Json(caller.engine.approvals().into_iter().map(describe).collect())
}

/// Lets a waiting call run, once, with exactly its arguments. One that has ended gets 409.
#[utoipa::path(post, path = "/v1/approvals/{id}/approve", tag = "gate", request_body = Decide,
    responses((status = 200, body = Approval)))]
pub async fn approve(
    caller: Caller,
    Path(id): Path<String>,
    Input(Decide { reason }): Input<Decide>,
) -> Result<Json<Approval>> {
    Ok(Json(describe(caller.engine.approve(&id, &caller.member.name, reason.as_deref())?)))
}

/// Refuses a waiting call. The agent is told the reason.
#[utoipa::path(post, path = "/v1/approvals/{id}/deny", tag = "gate", request_body = Decide,
    responses((status = 200, body = Approval)))]
pub async fn deny(
    caller: Caller,
    Path(id): Path<String>,
    Input(Decide { reason }): Input<Decide>,
) -> Result<Json<Approval>> {
    Ok(Json(describe(caller.engine.deny(&id, &caller.member.name, reason.as_deref())?)))
}

fn describe(approval: caged::Approval) -> Approval {
    Approval {
        id: approval.id,
        sandbox_id: approval.sandbox_id,
        tool: approval.tool,
        arguments: approval.arguments,
        rule: approval.rule,
        status: approval.state.to_string(),
        decided_by: approval.decided_by,
        reason: approval.reason,
        created_at: rfc3339(approval.created_at),
        expires_at: rfc3339(approval.expires_at),
    }
}
