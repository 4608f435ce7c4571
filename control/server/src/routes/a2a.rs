//! Publishes pipelines as agents. Wherever a path here has an agent's id, its name works too.

use axum::Json;
use axum::http::StatusCode;
use caged_api::{A2aAgent, A2aAgentSettings, A2aToken};

use crate::app::App;
use crate::caller::Caller;
use crate::extract::{Input, Path};
use crate::problem::Result;

/// Publishes one of your pipelines as an A2A agent. Its tasks are your runs, whoever sends them.
#[utoipa::path(post, path = "/v1/a2a/agents", tag = "a2a", request_body = A2aAgentSettings,
    responses((status = 201, body = A2aAgent)))]
pub async fn publish_agent(
    caller: Caller,
    Input(settings): Input<A2aAgentSettings>,
) -> Result<(StatusCode, Json<A2aAgent>)> {
    check_reach(&caller, &settings)?;
    Ok((
        StatusCode::CREATED,
        Json(locate(&caller.app, caller.pipelines().publish(settings).await?)),
    ))
}

/// Lists the account's agents, by name.
#[utoipa::path(get, path = "/v1/a2a/agents", tag = "a2a", responses((status = 200, body = [A2aAgent])))]
pub async fn list_agents(caller: Caller) -> Result<Json<Vec<A2aAgent>>> {
    Ok(Json(
        caller.pipelines().agents().await?.into_iter().map(|it| locate(&caller.app, it)).collect(),
    ))
}

/// Describes an agent.
#[utoipa::path(get, path = "/v1/a2a/agents/{id}", tag = "a2a", responses((status = 200, body = A2aAgent)))]
pub async fn get_agent(caller: Caller, Path(id): Path<String>) -> Result<Json<A2aAgent>> {
    Ok(Json(locate(&caller.app, caller.pipelines().agent(&id).await?)))
}

/// Changes what the body gives.
#[utoipa::path(put, path = "/v1/a2a/agents/{id}", tag = "a2a", request_body = A2aAgentSettings,
    responses((status = 200, body = A2aAgent)))]
pub async fn change_agent(
    caller: Caller,
    Path(id): Path<String>,
    Input(settings): Input<A2aAgentSettings>,
) -> Result<Json<A2aAgent>> {
    check_reach(&caller, &settings)?;
    Ok(Json(locate(&caller.app, caller.pipelines().change_agent(&id, settings).await?)))
}

/// Deletes an agent. The runs of its tasks go on.
#[utoipa::path(delete, path = "/v1/a2a/agents/{id}", tag = "a2a", responses((status = 204)))]
pub async fn delete_agent(caller: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    caller.pipelines().delete_agent(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Makes a bearer token that reaches only this agent. Its earlier one stops working.
#[utoipa::path(post, path = "/v1/a2a/agents/{id}/token", tag = "a2a", responses((status = 201, body = A2aToken)))]
pub async fn new_token(
    caller: Caller,
    Path(id): Path<String>,
) -> Result<(StatusCode, Json<A2aToken>)> {
    caller.check_full()?;
    Ok((
        StatusCode::CREATED,
        Json(A2aToken { token: caller.pipelines().new_agent_token(&id).await? }),
    ))
}

/// To let others in is as lasting as to make them a key.
fn check_reach(caller: &Caller, settings: &A2aAgentSettings) -> Result<()> {
    let names_accounts = settings.allowed_orgs.iter().any(|accounts| !accounts.is_empty());
    if settings.public == Some(true) || names_accounts { caller.check_full() } else { Ok(()) }
}

pub fn url_of(app: &App, agent: &A2aAgent) -> String {
    format!("{}v1/a2a/agents/{}", app.url, agent.id)
}

fn locate(app: &App, agent: A2aAgent) -> A2aAgent {
    A2aAgent { url: url_of(app, &agent), ..agent }
}
