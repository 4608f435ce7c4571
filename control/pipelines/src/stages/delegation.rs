//! An attempt at an `a2a` stage: hands a task to another agent, and follows it to its end.

use std::time::Duration;

use a2a::{
    AgentInterface, JsonRpcRequest, JsonRpcResponse, Message, Part, PartContent, Role,
    SendMessageResponse, TRANSPORT_PROTOCOL_JSONRPC, Task, TaskState, methods,
};
use caged::{Error, Fetch};
use caged_api::AttemptStatus;
use caged_common::clock::{millis, now_millis, until};
use caged_common::{Result, set};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use super::{Job, Outcome};
use crate::Host;
use crate::plan::Delegation;
use crate::run::{Figures, RemoteTask, Verdict};

const CARD: &str = ".well-known/agent-card.json";
const MAX_TASK_ID: usize = 1024;

/// The waits between looks at a task double from the first to the last.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LAST_WAIT: Duration = Duration::from_secs(5);

/// How long an agent that has a task may be out of reach. Giving up at once would hand it out twice.
const OUTAGE: Duration = Duration::from_secs(60);
const CANCEL_PATIENCE: Duration = Duration::from_secs(5);

impl Job {
    pub(super) async fn delegate(&self, to: &Delegation, host: &impl Host) -> Option<()> {
        // An earlier driver may have left the attempt with its task.
        let left = self.run.progress.stages[self.index].attempts.last();
        let left = left.filter(|attempt| attempt.verdict.status == AttemptStatus::Running);
        let mut task = left.and_then(|attempt| attempt.task.clone());
        let started = match left.filter(|_| task.is_some()) {
            Some(attempt) => attempt.started,
            None => self.begin(None).await.map(|_| now_millis())?,
        };
        let work = async {
            host.admit(&self.pipelines.engine)?;
            if task.is_none() {
                match self.hand_over(to).await? {
                    Ok(new) => task = Some(new),
                    Err(outcome) => return Ok(outcome),
                }
            }
            self.follow(to, task.as_ref().expect("it was set above")).await
        };
        let ended = tokio::select! {
            biased;
            ended = work => ended.map_err(Verdict::failed),
            verdict = self.cut() => Err(verdict),
            // One that ended while no driver ran gets a look before it counts as late.
            () = sleep(until(started + millis(self.step().timeout)).max(FIRST_WAIT * 10)) => {
                Err(self.timed_out())
            }
        };
        if let (Err(verdict), Some(task)) = (&ended, &task) {
            if verdict.status == AttemptStatus::Interrupted {
                // The next driver follows it on.
                return None;
            }
            // The attempt is over whatever the agent says.
            let _ =
                timeout(CANCEL_PATIENCE, self.ask::<Value>(to, task, methods::CANCEL_TASK)).await;
        }
        self.conclude(ended.unwrap_or_else(Outcome::from)).await?;
        self.finish(Figures::default()).await
    }

    /// Returns the task once it is stored, or the outcome if the agent answered at once.
    async fn hand_over(&self, to: &Delegation) -> Result<Result<RemoteTask, Outcome>> {
        let unset = || Error::Invalid("no agent is configured; give config.url".into());
        let (url, tenant) = self.discover(to, to.url.as_ref().ok_or_else(unset)?).await?;
        let values = Map::from_iter(self.input_values().await?);
        let text = to.message.clone().or(values.is_empty().then(|| self.step().name.clone()));
        let data = (!values.is_empty()).then(|| Part::data(values.into()));
        let mut message =
            Message::new(Role::User, text.map(Part::text).into_iter().chain(data).collect());
        // One whose answer was lost is sent again under the same id, so that the agent can tell.
        let earlier = self.run.progress.stages[self.index].attempts.iter();
        let tasks = earlier.filter(|attempt| attempt.task.is_some()).count();
        message.message_id = format!("{}-{}-{tasks}", self.run.origin.id, self.step().name);
        let params = json!({ "message": message, "configuration": { "returnImmediately": true } });

        let answer =
            self.call(to, (&url, tenant.as_deref()), methods::SEND_MESSAGE, params).await?;
        let id = match answer {
            SendMessageResponse::Message(message) => return Ok(Err(self.take(&message.parts))),
            SendMessageResponse::Task(task) if task.id.len() <= MAX_TASK_ID => task.id,
            SendMessageResponse::Task(_) => return Err(not_a2a("its task's id is too long")),
        };
        let task = RemoteTask { id, url, tenant };
        let stored = task.clone();
        self.checkpoint(move |_, run, index| {
            run.attempt(index).into_iter().for_each(|attempt| attempt.task = Some(stored.clone()));
            Ok(())
        })
        .await;
        Ok(Ok(task))
    }

    /// Reads the agent's card for the address and the tenant of its JSON-RPC interface.
    async fn discover(&self, to: &Delegation, agent: &Url) -> Result<(String, Option<String>)> {
        let mut url = agent.clone();
        if !url.path().ends_with(".json") {
            url.set_path(&format!("{}/{CARD}", agent.path().trim_end_matches('/')));
        }
        let mut card: Value = self.fetch(to, Fetch::get(url.as_str())).await?;
        let offered = card.get_mut("supportedInterfaces").map(Value::take).unwrap_or_default();
        let offered: Vec<AgentInterface> = serde_json::from_value(offered).unwrap_or_default();
        let is_spoken = |it: &AgentInterface| {
            it.protocol_binding == TRANSPORT_PROTOCOL_JSONRPC
                && it.protocol_version.starts_with("1.")
        };
        let interface = offered.into_iter().find(is_spoken).filter(|it| {
            it.url.len() + it.tenant.as_ref().map_or(0, String::len) <= 4 * MAX_TASK_ID
        });
        interface
            .map(|it| (it.url, it.tenant))
            .ok_or_else(|| not_a2a("its card offers no JSON-RPC"))
    }

    async fn follow(&self, to: &Delegation, remote: &RemoteTask) -> Result<Outcome> {
        let (mut wait, mut heard) = (FIRST_WAIT, Instant::now());
        loop {
            match self.ask::<Task>(to, remote, methods::GET_TASK).await {
                Ok(task) if let Some(outcome) = self.judge(&task)? => return Ok(outcome),
                Ok(_) => heard = Instant::now(),
                Err(Error::Unreachable(_)) if heard.elapsed() < OUTAGE => {}
                Err(error) => return Err(error),
            }
            sleep(wait).await;
            wait = (wait * 2).min(LAST_WAIT);
        }
    }

    /// Returns the outcome, once the task has one.
    fn judge(&self, task: &Task) -> Result<Option<Outcome>> {
        let said = task.status.message.as_ref().and_then(Message::text);
        let said = said.map(|text| format!(": {text}")).unwrap_or_default();
        let how = match task.status.state {
            TaskState::Submitted | TaskState::Working | TaskState::Unspecified => return Ok(None),
            TaskState::InputRequired | TaskState::AuthRequired => {
                return Err(Error::State(format!(
                    "the agent asks for more, which a stage cannot give{said}"
                )));
            }
            TaskState::Completed => {
                let artifacts = task.artifacts.iter().flatten().flat_map(|it| it.parts.clone());
                let last_word = task.status.message.iter().flat_map(|it| it.parts.clone());
                let parts = Some(Vec::from_iter(artifacts)).filter(|parts| !parts.is_empty());
                return Ok(Some(self.take(&parts.unwrap_or_else(|| last_word.collect()))));
            }
            TaskState::Failed => "failed",
            TaskState::Canceled => "was canceled",
            TaskState::Rejected => "was rejected",
        };
        Ok(Some(Verdict::failed(format!("the agent's task {how}{said}")).into()))
    }

    /// The outcome of a task that gave these parts.
    fn take(&self, parts: &[Part]) -> Outcome {
        let text = parts.iter().filter_map(Part::as_text).collect::<Vec<_>>().join("\n");
        self.output.push(text.as_bytes());
        let data = parts.iter().find_map(|part| match &part.content {
            PartContent::Data(data) => Some(data.clone()),
            _ => None,
        });
        let values = self.step().outputs.state.iter().map(|(key, kind)| {
            Some((key.clone(), if kind == "text" { text.clone().into() } else { data.clone()? }))
        });
        let (verdict, values) = match values.collect() {
            Some(values) => (Verdict::succeeded(), values),
            None => {
                (Verdict::failed("the agent gave no data; take its `text` instead"), Vec::new())
            }
        };
        Outcome { values, ..Verdict { is_final: true, ..verdict }.into() }
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        to: &Delegation,
        task: &RemoteTask,
        method: &str,
    ) -> Result<T> {
        self.call(to, (&task.url, task.tenant.as_deref()), method, json!({ "id": task.id })).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        to: &Delegation,
        (url, tenant): (&str, Option<&str>),
        method: &str,
        mut params: Value,
    ) -> Result<T> {
        if let Some(tenant) = tenant {
            params["tenant"] = tenant.into();
        }
        let request = json!(JsonRpcRequest::new(1.into(), method, Some(params)));
        let request =
            Fetch::post(url, request.to_string()).header("content-type", "application/json");
        let JsonRpcResponse { result, error, .. } = self.fetch(to, request).await?;
        if let Some(error) = error {
            return Err(Error::State(format!("the agent refused {method}: {}", error.message)));
        }
        serde_json::from_value(result.unwrap_or_default()).map_err(not_a2a)
    }

    async fn fetch<T: DeserializeOwned>(&self, to: &Delegation, request: Fetch) -> Result<T> {
        let load = self.pipelines.load();
        let _turn = load.requests.acquire().await;
        let request = request.header(a2a::SVC_PARAM_VERSION, a2a::VERSION);
        let answer = self.pipelines.engine.fetch(set(request, &to.secret, Fetch::bearer)).await?;
        let answered = |mend| format!("the agent answered {}; {mend}", answer.status);
        match answer.status {
            200 => serde_json::from_slice(&answer.body).map_err(not_a2a),
            401 | 403 => Err(Error::Forbidden(answered("name its token in config.secret"))),
            429 | 500.. => Err(Error::Unreachable(answered("try again later"))),
            _ => Err(Error::Invalid(answered("check config.url"))),
        }
    }
}

fn not_a2a(why: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the agent does not speak A2A {}: {why}", a2a::VERSION))
}
