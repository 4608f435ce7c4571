//! A published agent's side of A2A 1.0, over JSON-RPC. The HTTP around it is the embedder's.

use a2a::{
    A2AError, AgentInterface, Artifact, CancelTaskRequest, GetTaskRequest, JsonRpcId,
    JsonRpcRequest, JsonRpcResponse, Message, Part, PartContent, Role, SendMessageRequest,
    SendMessageResponse, TRANSPORT_PROTOCOL_JSONRPC, TaskState, TaskStatus, error_code, methods,
};
use caged::Error;
use caged_api::RunStatus;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Line, Task};

const MODES: [&str; 2] = ["text/plain", "application/json"];

impl Line {
    /// The agent's card, for an interface at `url`.
    pub fn card(&self, url: &str) -> Value {
        let agent = self.agent();
        let skills = agent.skills.iter().map(|it| {
            json!({ "id": it.id, "name": it.name, "description": it.description, "tags": it.tags })
        });
        json!({
            "name": agent.name,
            "description": agent.description,
            "version": agent.updated_at,
            "supportedInterfaces": [AgentInterface::new(url, TRANSPORT_PROTOCOL_JSONRPC)],
            "capabilities": { "streaming": false, "pushNotifications": false },
            "defaultInputModes": MODES,
            "defaultOutputModes": MODES,
            "skills": Vec::from_iter(skills),
            "securitySchemes": { "bearer": { "httpAuthSecurityScheme": { "scheme": "Bearer" } } },
            "securityRequirements": [{ "schemes": { "bearer": {} } }],
        })
    }

    /// Answers one request, whose `A2A-Version` header was `version`.
    pub async fn answer(&self, version: Option<&str>, request: &[u8]) -> Value {
        let (id, outcome) = match serde_json::from_slice::<JsonRpcRequest>(request) {
            Ok(request) => (request.id.clone(), self.dispatch(version, request).await),
            Err(error) if error.is_data() => {
                (JsonRpcId::Null, Err(A2AError::invalid_request(error.to_string())))
            }
            Err(error) => (JsonRpcId::Null, Err(A2AError::parse_error(error.to_string()))),
        };
        json!(match outcome {
            Ok(result) => JsonRpcResponse::success(id, result),
            Err(error) => JsonRpcResponse::error(id, error.to_jsonrpc_error()),
        })
    }

    async fn dispatch(
        &self,
        version: Option<&str>,
        request: JsonRpcRequest,
    ) -> Result<Value, A2AError> {
        // The specification has a missing header mean 0.3.
        let version = version.unwrap_or("0.3");
        if !version.starts_with("1.") {
            return Err(A2AError::version_not_supported(&format!("{version:.20}")));
        }
        match &*request.method {
            methods::SEND_MESSAGE => {
                let task = self.send_message(params(request)?).await?;
                Ok(json!(SendMessageResponse::Task(describe(task))))
            }
            methods::GET_TASK => {
                let GetTaskRequest { id, .. } = params(request)?;
                Ok(json!(describe(self.task(&id).await.map_err(refusal)?)))
            }
            methods::CANCEL_TASK => {
                let CancelTaskRequest { id, .. } = params(request)?;
                Ok(json!(describe(self.cancel(&id).await.map_err(|error| match error {
                    Error::State(_) => A2AError::task_not_cancelable(&id),
                    error => refusal(error),
                })?)))
            }
            method if method.contains("PushNotification") => {
                Err(A2AError::push_notification_not_supported())
            }
            method if methods::is_valid(method) => {
                Err(A2AError::unsupported_operation("use SendMessage, GetTask and CancelTask"))
            }
            method => Err(A2AError::method_not_found(&format!("{method:.60}"))),
        }
    }

    async fn send_message(&self, request: SendMessageRequest) -> Result<Task, A2AError> {
        let SendMessageRequest { message, configuration, .. } = request;
        if let Some(id) = &message.task_id {
            self.task(id).await.map_err(refusal)?;
            return Err(A2AError::unsupported_operation(
                "a task takes one message; send a new task",
            ));
        }
        if configuration.as_ref().is_some_and(|it| it.task_push_notification_config.is_some()) {
            return Err(A2AError::push_notification_not_supported());
        }
        let skill =
            message.metadata.as_ref().and_then(|it| it.get("skill")?.as_str().map(String::from));
        let task =
            self.send(input(message.parts)?, skill, message.context_id).await.map_err(refusal)?;
        if configuration.and_then(|it| it.return_immediately) != Some(true) {
            let ended = self.pipelines.wait_until(&task.pipeline, &task.id, RunStatus::is_over);
            ended.await.map_err(refusal)?;
        }
        self.task(&task.id).await.map_err(refusal)
    }
}

fn params<T: DeserializeOwned>(request: JsonRpcRequest) -> Result<T, A2AError> {
    serde_json::from_value(request.params.unwrap_or_default())
        .map_err(|error| A2AError::invalid_params(error.to_string()))
}

/// One part is its text or its data, and several are a list of those.
fn input(parts: Vec<Part>) -> Result<Value, A2AError> {
    let values = parts.into_iter().map(|part| match part.content {
        PartContent::Text(text) => Ok(text.into()),
        PartContent::Data(data) => Ok(data),
        PartContent::Raw(_) | PartContent::Url(_) => Err(A2AError::content_type_not_supported()),
    });
    let values = values.collect::<Result<Vec<Value>, _>>()?;
    Ok(<[Value; 1]>::try_from(values).map_or_else(Value::from, |[only]| only))
}

fn describe(task: Task) -> a2a::Task {
    let state = match task.status {
        RunStatus::Pending => TaskState::Submitted,
        // The caller is not who decides, so a pause is no request for its input.
        RunStatus::Running | RunStatus::Paused => TaskState::Working,
        RunStatus::Succeeded => TaskState::Completed,
        RunStatus::Failed => TaskState::Failed,
        RunStatus::Canceled => TaskState::Canceled,
    };
    let artifact = |output: Value| Artifact {
        artifact_id: "output".into(),
        name: Some("output".into()),
        description: None,
        parts: vec![output.as_str().map(Part::text).unwrap_or_else(|| Part::data(output.clone()))],
        metadata: None,
        extensions: None,
    };
    let message = task.message.map(|text| Message::new(Role::Agent, vec![Part::text(text)]));
    a2a::Task {
        id: task.id,
        context_id: task.context,
        status: TaskStatus { state, message, timestamp: task.updated_at.parse().ok() },
        artifacts: task.output.map(|output| vec![artifact(output)]),
        history: None,
        metadata: None,
    }
}

fn refusal(error: Error) -> A2AError {
    match error {
        Error::NotFound(why) => A2AError::new(error_code::TASK_NOT_FOUND, why),
        Error::Invalid(why) | Error::TooLarge(why) => A2AError::invalid_params(why),
        Error::State(why) | Error::Forbidden(why) => A2AError::unsupported_operation(why),
        error => A2AError::internal(error.to_string()),
    }
}
