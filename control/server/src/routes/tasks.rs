//! What a published agent answers at its address: standard A2A, and the plain REST of Caged's
//! other clients. Each takes the agent's own token, or a key of an account that it lets in.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use caged_api::RunStatus;
use caged_common::given;
use caged_common::ids::fingerprint;
use caged_pipelines::{Credential, Line, Task};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::a2a::url_of;
use crate::accounts;
use crate::app::App;
use crate::authentication::bearer;
use crate::caller::{Caller, RECHECK};
use crate::extract::{Input, Path, Text};
use crate::problem::{Refusal, Result};

/// A caller who may read the agent's card.
pub struct Visitor(Line);

/// One who may send it tasks.
pub struct Client(Line);

#[derive(Deserialize)]
struct OfAgent {
    id: String,
}

/// A task, in plain REST.
#[derive(Deserialize, ToSchema)]
pub struct NewTask {
    /// The run's state has it as `input`.
    #[serde(default)]
    #[schema(value_type = Object)]
    input: Value,
    /// The run's state has it as `skill`.
    skill_id: Option<String>,
    /// The caller's name for its conversation.
    session_id: Option<String>,
    /// Not supported: tasks start as they come.
    priority: Option<i64>,
    /// Not supported: ask for the task until it ends.
    streaming: Option<bool>,
}

impl FromRequestParts<Arc<App>> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let Path(OfAgent { id }) = Path::from_request_parts(parts, app).await?;
        admit(app, &id, &parts.headers, &parts.method).await.map(Self)
    }
}

impl FromRequestParts<Arc<App>> for Client {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        Self::new(Visitor::from_request_parts(parts, app).await?.0)
    }
}

impl Client {
    fn new(line: Line) -> Result<Self> {
        let stranger = || unauthorized("send the agent's token as `Authorization: Bearer`".into());
        line.takes_tasks().then_some(Self(line)).ok_or_else(stranger)
    }
}

async fn admit(app: &Arc<App>, agent: &str, headers: &HeaderMap, method: &Method) -> Result<Line> {
    let credential = match bearer(headers) {
        None => Credential::None,
        Some(secret) => {
            match Caller::identify(Arc::clone(app), accounts::Credential::Key(fingerprint(secret)))?
            {
                Some(caller) if caller.agent.is_none() => {
                    if !method.is_safe() {
                        caller.check_writer()?;
                    }
                    Credential::Member(caller.engine.into())
                }
                _ => Credential::Token(secret.into()),
            }
        }
    };
    match app.pipelines.line(agent, credential).await {
        Err(caged::Error::NotFound(why)) => Err(unauthorized(why)),
        line => Ok(line?),
    }
}

fn unauthorized(why: String) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", why)
}

/// Gives an agent's A2A card. That of a public one needs no token.
#[utoipa::path(get, path = "/v1/a2a/agents/{id}/.well-known/agent-card.json", tag = "a2a",
    security(()), params(("id" = String, Path)), responses((status = 200, body = Object)))]
pub async fn card(State(app): State<Arc<App>>, Visitor(line): Visitor) -> Json<Value> {
    Json(line.card(&format!("{}/rpc", url_of(&app, line.agent()))))
}

/// Takes A2A 1.0 over JSON-RPC: `SendMessage`, `GetTask` and `CancelTask`.
#[utoipa::path(post, path = "/v1/a2a/agents/{id}/rpc", tag = "a2a", security(("key" = [])),
    params(("id" = String, Path)), request_body = Object, responses((status = 200, body = Object)))]
pub async fn call(
    State(app): State<Arc<App>>,
    Client(line): Client,
    headers: HeaderMap,
    Text(request): Text,
) -> Result<Json<Value>> {
    let version = headers.get("a2a-version").and_then(|version| version.to_str().ok());
    // A message may wait for as long as its run does.
    let revoked = async {
        loop {
            tokio::time::sleep(RECHECK).await;
            Client::new(admit(&app, &line.agent().id, &headers, &Method::POST).await?)?;
        }
    };
    tokio::select! {
        answer = line.answer(version, request.as_bytes()) => Ok(Json(answer)),
        refusal = revoked => refusal,
    }
}

/// Gives an agent's card, for the clients of plain REST.
#[utoipa::path(get, path = "/v1/a2a/agents/{id}/.well-known/agent.json", tag = "a2a",
    security(()), params(("id" = String, Path)), responses((status = 200, body = Object)))]
pub async fn plain_card(State(app): State<Arc<App>>, Visitor(line): Visitor) -> Json<Value> {
    let agent = line.agent();
    Json(json!({
        "name": agent.name,
        "description": agent.description,
        "url": url_of(&app, agent),
        "version": agent.updated_at,
        "authentication": { "type": "bearer", "schemes": ["Bearer"] },
        "skills": agent.skills,
    }))
}

/// Starts a task, in plain REST.
#[utoipa::path(post, path = "/v1/a2a/agents/{id}/tasks", tag = "a2a", security(("key" = [])),
    params(("id" = String, Path)), request_body = NewTask, responses((status = 201, body = Object)))]
pub async fn send_task(
    State(app): State<Arc<App>>,
    Client(line): Client,
    Input(new): Input<NewTask>,
) -> Result<(StatusCode, Json<Value>)> {
    if given(new.priority).is_some() || new.streaming == Some(true) {
        return Err(Refusal::unsupported(
            "the agent has no priority and no streaming; leave them out",
        ));
    }
    let task = line.send(new.input, given(new.skill_id), given(new.session_id)).await?;
    Ok((StatusCode::CREATED, describe(&app, &line, &task)))
}

/// Describes one of your tasks, in plain REST.
#[utoipa::path(get, path = "/v1/a2a/agents/{id}/tasks/{task}", tag = "a2a",
    params(("id" = String, Path), ("task" = String, Path)), security(("key" = [])),
    responses((status = 200, body = Object)))]
pub async fn get_task(
    State(app): State<Arc<App>>,
    Client(line): Client,
    Path((_id, task)): Path<(String, String)>,
) -> Result<Json<Value>> {
    Ok(describe(&app, &line, &line.task(&task).await?))
}

/// Ends one of your tasks, in plain REST.
#[utoipa::path(post, path = "/v1/a2a/agents/{id}/tasks/{task}/cancel", tag = "a2a",
    params(("id" = String, Path), ("task" = String, Path)),
    security(("key" = [])), responses((status = 204)))]
pub async fn cancel_task(
    Client(line): Client,
    Path((_id, task)): Path<(String, String)>,
) -> Result<StatusCode> {
    line.cancel(&task).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Is always refused: a task takes one message.
#[utoipa::path(post, path = "/v1/a2a/agents/{id}/tasks/{task}/messages", tag = "a2a",
    params(("id" = String, Path), ("task" = String, Path)),
    security(("key" = [])), responses((status = 409)))]
pub async fn add_message(
    Client(line): Client,
    Path((_id, task)): Path<(String, String)>,
) -> Result<()> {
    line.task(&task).await?;
    Err(caged::Error::State("a task takes one message; send a new task".into()).into())
}

fn describe(app: &App, line: &Line, task: &Task) -> Json<Value> {
    let status = match task.status {
        RunStatus::Paused => "running",
        RunStatus::Succeeded => "completed",
        same => same.as_str(),
    };
    Json(json!({
        "id": task.id,
        "session_id": task.context,
        "to_agent_url": url_of(app, line.agent()),
        "status": status,
        "status_message": task.message,
        "output": task.output,
        "created_at": task.created_at,
        "updated_at": task.updated_at,
        "completed_at": task.status.is_over().then_some(&task.updated_at),
    }))
}
