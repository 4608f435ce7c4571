//! Publishes pipelines as agents.

mod line;
mod rpc;

use caged::Error;
use caged_api::{A2aAgent, A2aAgentSettings, Skill};
use caged_common::clock::{from_millis, now_millis};
use caged_common::ids::{fingerprint, new_secret, new_uuid};
use caged_common::{Json, Result, Rows, check, given};

pub use self::line::{Credential, Errand, Line, Task};
use crate::Pipelines;

const MAX_AGENTS: i64 = 1000;
const MAX_KIB: usize = 64;
const USUAL_RATE: u32 = 60;

impl Pipelines {
    /// Publishes a pipeline as an agent. Its tasks are this member's runs, whoever asks for them.
    pub async fn publish(&self, settings: A2aAgentSettings) -> Result<A2aAgent> {
        self.transact(move |this, rows| {
            let which = given(settings.pipeline_id.as_deref()).ok_or_else(|| {
                Error::Invalid("each of an agent's tasks is a run; give its pipeline_id".into())
            })?;
            let (pipeline, now) = (this.active(rows, which)?, from_millis(now_millis()));
            let sql = "SELECT count(*) FROM agents WHERE account = ?";
            if rows.number(sql, [this.engine.account()])? >= MAX_AGENTS {
                return Err(Error::Invalid(format!("there are {MAX_AGENTS} agents; delete one")));
            }
            let description = given(pipeline.description);
            let description =
                description.unwrap_or(format!("Runs the pipeline {}.", pipeline.name));
            let (id, name) = (pipeline.name.clone(), pipeline.name.clone());
            let skill = Skill { id, name, description: description.clone(), ..Skill::default() };
            let agent = A2aAgent {
                id: new_uuid(),
                account_id: this.engine.account().into(),
                member_id: this.engine.member().into(),
                url: String::new(),
                name: pipeline.name,
                description,
                pipeline_id: pipeline.id,
                template: None,
                skills: vec![skill],
                public: false,
                allowed_orgs: Vec::new(),
                max_cost_per_task: None,
                rate_limit_rpm: USUAL_RATE,
                enabled: true,
                created_at: now.clone(),
                updated_at: now,
            };
            this.store_agent(rows, agent, settings)
        })
        .await
    }

    /// The account's agents, by name.
    pub async fn agents(&self) -> Result<Vec<A2aAgent>> {
        let sql = "SELECT document FROM agents WHERE account = ? ORDER BY name";
        self.transact(|this, rows| rows.documents(sql, [this.engine.account()])).await
    }

    /// Finds one by its id or its name.
    pub async fn agent(&self, which: &str) -> Result<A2aAgent> {
        let which = which.to_owned();
        self.transact(move |this, rows| this.find_agent(rows, &which)).await
    }

    /// Changes what `settings` gives.
    pub async fn change_agent(&self, which: &str, settings: A2aAgentSettings) -> Result<A2aAgent> {
        self.with_own_agent(which, |this, rows, agent| this.store_agent(rows, agent, settings))
            .await
    }

    /// Deletes one. The runs of its tasks go on.
    pub async fn delete_agent(&self, which: &str) -> Result<()> {
        let sql = "DELETE FROM agents WHERE id = ?";
        self.with_own_agent(which, |_, rows, agent| rows.execute(sql, [agent.id]).map(drop)).await
    }

    /// Makes a token that reaches only this agent. Its earlier one stops working.
    pub async fn new_agent_token(&self, which: &str) -> Result<String> {
        self.with_own_agent(which, |_, rows, agent| {
            let token = new_secret("a2a_");
            let values = (fingerprint(&token), agent.id);
            rows.execute("UPDATE agents SET token = ? WHERE id = ?", values).map(|_| token)
        })
        .await
    }

    async fn with_own_agent<T: Send + 'static>(
        &self,
        which: &str,
        work: impl FnOnce(&Self, &Rows<'_>, A2aAgent) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let which = which.to_owned();
        self.transact(move |this, rows| {
            let agent = this.find_agent(rows, &which)?;
            check::may_change(&this.engine, &agent.member_id, "an agent")?;
            work(this, rows, agent)
        })
        .await
    }

    fn find_agent(&self, rows: &Rows<'_>, which: &str) -> Result<A2aAgent> {
        let sql = "SELECT document FROM agents WHERE account = ?1 AND (id = ?2 OR name = ?2)";
        rows.documents(sql, [self.engine.account(), which])?.pop().ok_or_else(|| {
            Error::NotFound(format!("there is no agent {which:?}; see `caged a2a agents list`"))
        })
    }

    fn store_agent(
        &self,
        rows: &Rows<'_>,
        old: A2aAgent,
        new: A2aAgentSettings,
    ) -> Result<A2aAgent> {
        let pipeline = given(new.pipeline_id).map(|which| self.active(rows, &which)).transpose()?;
        if pipeline.as_ref().is_some_and(|it| it.member_id != old.member_id) {
            // Its maker could change it, call the agent, and so run anything with another's secrets.
            let why = "an agent runs only a pipeline that its own publisher made; save a copy";
            return Err(Error::Forbidden(why.into()));
        }
        if pipeline.iter().flat_map(|it| &it.stages).any(|stage| stage.clone == Some(true)) {
            let why = "a task has no repository to clone; have that stage's command clone one";
            return Err(Error::Invalid(why.into()));
        }
        let agent = A2aAgent {
            name: given(new.name).unwrap_or(old.name),
            description: given(new.description).unwrap_or(old.description),
            pipeline_id: pipeline.map_or(old.pipeline_id, |pipeline| pipeline.id),
            template: given(new.template.or(old.template)),
            skills: given(new.skills).unwrap_or(old.skills),
            public: new.public.unwrap_or(old.public),
            allowed_orgs: new.allowed_orgs.unwrap_or(old.allowed_orgs),
            max_cost_per_task: given(new.max_cost_per_task.or(old.max_cost_per_task)),
            rate_limit_rpm: given(new.rate_limit_rpm).unwrap_or(old.rate_limit_rpm),
            enabled: new.enabled.unwrap_or(old.enabled),
            updated_at: from_millis(now_millis()),
            ..old
        };
        check::name("an agent", &agent.name)?;
        check::size("the agent", &agent, MAX_KIB)?;
        check::money("max_cost_per_task", agent.max_cost_per_task)?;
        for label in agent.skills.iter().flat_map(|skill| [&skill.id, &skill.name]) {
            check::line("each skill's id and name", label)?;
        }
        if self.find_agent(rows, &agent.name).is_ok_and(|namesake| namesake.id != agent.id) {
            return Err(Error::State(format!(
                "an agent is already named {}; choose another name",
                agent.name
            )));
        }
        let sql = "INSERT INTO agents VALUES (?1, ?2, ?3, NULL, ?4)
            ON CONFLICT (id) DO UPDATE SET name = ?3, document = ?4";
        rows.execute(sql, (&agent.id, &agent.account_id, &agent.name, Json(&agent)))?;
        Ok(agent)
    }
}
