//! One caller's way to one published agent. A task is a run of its pipeline.

use caged::{Engine, Error};
use caged_api::{A2aAgent, RunInput, RunStatus, StageStatus};
use caged_common::clock::now_millis;
use caged_common::ids::{fingerprint, new_uuid};
use caged_common::{Json, Result, Rows, check};
use serde_json::Value;

use crate::run::load;
use crate::{Pipelines, state};

/// The state keys in which a pipeline finds its task, and leaves its answer.
const INPUT: &str = "input";
const SKILL: &str = "skill";
const OUTPUT: &str = "output";

/// What a caller has shown.
pub enum Credential {
    /// Nothing, which reads the card of a public agent.
    None,
    /// What may be the agent's own token.
    Token(String),
    /// That it is this engine's member.
    Member(Box<Engine>),
}

/// What makes a run an agent's task.
pub struct Errand {
    pub agent: String,
    pub caller: String,
    pub context: String,
}

/// A published agent, as one caller reaches it. A caller finds only the tasks that it has sent.
pub struct Line {
    /// It acts as the agent's member.
    pub(super) pipelines: Pipelines,
    agent: A2aAgent,
    caller: Option<String>,
}

/// One of an agent's tasks, as its caller may see it.
#[non_exhaustive]
pub struct Task {
    /// That of its run.
    pub id: String,
    /// How that stands.
    pub status: RunStatus,
    /// Which stage failed or waits. Why is the publisher's own business.
    pub message: Option<String>,
    /// The caller's name for its conversation.
    pub context: String,
    /// The state's `output`, once it has succeeded.
    pub output: Option<Value>,
    pub(super) pipeline: String,
    /// When it was sent.
    pub created_at: String,
    /// When it last changed.
    pub updated_at: String,
}

impl Pipelines {
    /// Reaches the agent with this id, in any account. To a caller who may not, there is none.
    pub async fn line(&self, id: &str, credential: Credential) -> Result<Line> {
        let (id, sql) = (id.to_owned(), "SELECT document, token FROM agents WHERE id = ?");
        let found = self.transact(move |_, rows| rows.all(sql, [id])).await?.pop();
        let open = |(Json(agent), token): (Json<A2aAgent>, Option<[u8; 32]>)| {
            let caller = match credential {
                Credential::Token(given) if token == Some(fingerprint(&given)) => {
                    Some("token".into())
                }
                Credential::Member(engine) => {
                    let mut accounts = agent.allowed_orgs.iter().chain([&agent.account_id]);
                    let is_let_in = agent.public || accounts.any(|it| it == engine.account());
                    is_let_in.then(|| format!("{}/{}", engine.account(), engine.member()))
                }
                Credential::Token(_) | Credential::None => None,
            };
            let pipelines =
                self.acting_as(&self.engine.as_member(&agent.account_id, &agent.member_id));
            (agent.public || caller.is_some()).then_some(Line { pipelines, agent, caller })
        };
        found.and_then(open).ok_or_else(|| {
            Error::NotFound(
                "there is no such agent, or it needs its token as `Authorization: Bearer`".into(),
            )
        })
    }
}

impl Line {
    /// The agent.
    pub fn agent(&self) -> &A2aAgent {
        &self.agent
    }

    /// Whether the caller may do more than read the card.
    pub fn takes_tasks(&self) -> bool {
        self.caller.is_some()
    }

    /// Starts a task. Its run has `input`, and the `skill` if one is named, in its state.
    pub async fn send(
        &self,
        input: Value,
        skill: Option<String>,
        context: Option<String>,
    ) -> Result<Task> {
        let (agent, caller) = (self.agent.clone(), self.caller()?);
        if !agent.enabled {
            return Err(Error::State("the agent is disabled, and takes no new tasks".into()));
        }
        if skill.as_ref().is_some_and(|id| agent.skills.iter().all(|it| it.id != *id)) {
            return Err(Error::Invalid("the agent has no such skill; its card lists them".into()));
        }
        let context = context.unwrap_or_else(new_uuid);
        check::line("the context's id", &context)?;
        let variables =
            [(INPUT.into(), input)].into_iter().chain(skill.map(|id| (SKILL.into(), id.into())));
        let (trigger, budget) = (Some("a2a".into()), agent.max_cost_per_task);
        let input =
            RunInput { trigger, budget, variables: variables.collect(), ..RunInput::default() };
        self.pipelines
            .transact(move |this, rows| {
                check_rate(rows, &agent)?;
                let mut pipeline = this.active(rows, &agent.pipeline_id)?;
                pipeline.defaults.template = agent.template.or(pipeline.defaults.template);
                let errand = Errand { agent: agent.id, caller, context };
                read_task(rows, &this.begin(rows, pipeline, input, Some(errand))?.id)
            })
            .await
    }

    /// Ends a task.
    pub async fn cancel(&self, id: &str) -> Result<Task> {
        self.pipelines.cancel(&self.task(id).await?.pipeline, id, "the agent's caller").await?;
        self.task(id).await
    }

    /// Finds a task.
    pub async fn task(&self, id: &str) -> Result<Task> {
        let sql = "SELECT id FROM runs WHERE id = ? AND agent = ? AND caller = ?";
        let values = (id.to_owned(), self.agent.id.clone(), self.caller()?);
        let missing = move || Error::NotFound("the agent has no such task of yours".into());
        self.pipelines
            .transact(move |_, rows| {
                read_task(rows, &rows.column::<String>(sql, values)?.pop().ok_or_else(missing)?)
            })
            .await
    }

    fn caller(&self) -> Result<String> {
        let stranger =
            || Error::Forbidden("send the agent's token as `Authorization: Bearer`".into());
        self.caller.clone().ok_or_else(stranger)
    }
}

fn read_task(rows: &Rows<'_>, id: &str) -> Result<Task> {
    let stored = load(rows, id)?;
    let run = stored.view();
    let say = |status, words| {
        let stage = run.stages.iter().rfind(|stage| stage.status == status)?;
        Some(format!("the stage {} {words}", stage.name))
    };
    let output = state::find(rows, id, OUTPUT)?.filter(|_| run.status == RunStatus::Succeeded);
    Ok(Task {
        message: match run.status {
            RunStatus::Failed => say(StageStatus::Failed, "failed"),
            _ => say(StageStatus::Waiting, "waits for a person"),
        },
        id: run.id,
        status: run.status,
        context: stored.origin.context.unwrap_or_default(),
        output: output.map(|entry| entry.value),
        pipeline: run.pipeline_id,
        created_at: run.created_at,
        updated_at: run.updated_at,
    })
}

fn check_rate(rows: &Rows<'_>, agent: &A2aAgent) -> Result<()> {
    let (sql, limit) =
        ("SELECT count(*) FROM runs WHERE agent = ? AND created > ?", agent.rate_limit_rpm);
    if rows.number(sql, (&agent.id, now_millis() - 60_000))? >= limit.into() {
        return Err(Error::Capacity(format!("the agent takes {limit} tasks a minute; wait")));
    }
    Ok(())
}
