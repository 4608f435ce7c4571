//! Saves pipelines, and finds them.

use caged::Error;
use caged_api::{Pipeline, PipelineDefinition};
use caged_common::clock::{from_millis, now_millis};
use caged_common::ids::new_uuid;
use caged_common::{Json, Result, Rows, check};

use crate::Pipelines;
use crate::plan::Plan;

const ACTIVE: &str = "active";
const MAX_PIPELINES: i64 = 1000;

impl Pipelines {
    /// Checks a pipeline, and saves it under a name that is free. An error names each fault.
    pub async fn create(&self, definition: PipelineDefinition) -> Result<Pipeline> {
        self.put(definition, |_, _| Ok(None)).await
    }

    /// Gives a pipeline its next version. The runs under way keep theirs.
    pub async fn update(&self, which: &str, definition: PipelineDefinition) -> Result<Pipeline> {
        let which = which.to_owned();
        self.put(definition, move |this, rows| this.active(rows, &which).map(Some)).await
    }

    /// Updates the pipeline of that name, or else creates it.
    pub async fn save(&self, definition: PipelineDefinition) -> Result<Pipeline> {
        let name = definition.name.clone();
        self.put(definition, move |this, rows| this.find(rows, &name)).await
    }

    /// The account's pipelines that are not archived, by name.
    pub async fn list(&self) -> Result<Vec<Pipeline>> {
        let sql = "SELECT document FROM pipelines WHERE account = ? AND name NOTNULL ORDER BY name";
        self.transact(|this, rows| rows.documents(sql, [this.engine.account()])).await
    }

    /// Finds one. By its id, it may be archived.
    pub async fn get(&self, which: &str) -> Result<Pipeline> {
        let which = which.to_owned();
        self.transact(move |this, rows| this.pipeline(rows, &which)).await
    }

    /// Archives one, which frees its name. Its runs go on, and can still be found by its id.
    pub async fn delete(&self, which: &str) -> Result<()> {
        let which = which.to_owned();
        self.transact(move |this, rows| {
            let found = this.pipeline(rows, &which)?;
            check::may_change(&this.engine, &found.member_id, "a pipeline")?;
            let updated_at = from_millis(now_millis());
            store(rows, &Pipeline { status: "archived".into(), updated_at, ..found })
        })
        .await
    }

    async fn put(
        &self,
        definition: PipelineDefinition,
        replaces: impl FnOnce(&Self, &Rows<'_>) -> Result<Option<Pipeline>> + Send + 'static,
    ) -> Result<Pipeline> {
        Plan::check(&definition, &self.engine)?;
        self.transact(move |this, rows| {
            let PipelineDefinition { name, description, stages, defaults } = definition;
            let (old, now) = (replaces(this, rows)?, from_millis(now_millis()));
            if this.find(rows, &name)?.is_some_and(|namesake| Some(namesake) != old) {
                return Err(Error::State(format!(
                    "a pipeline is already named {name}; replace that, or choose another name"
                )));
            }
            let (id, member_id, version, created_at) = match old {
                Some(old) => (old.id, old.member_id, old.version + 1, old.created_at),
                None => {
                    this.check_room(rows)?;
                    (new_uuid(), this.engine.member().into(), 1, now.clone())
                }
            };
            check::may_change(&this.engine, &member_id, "a pipeline")?;
            let pipeline = Pipeline {
                id,
                account_id: this.engine.account().into(),
                member_id,
                status: ACTIVE.into(),
                version,
                name,
                description,
                stages,
                defaults,
                created_at,
                updated_at: now,
            };
            store(rows, &pipeline).map(|()| pipeline)
        })
        .await
    }

    fn check_room(&self, rows: &Rows<'_>) -> Result<()> {
        let sql = "SELECT count(name) FROM pipelines WHERE account = ?";
        if rows.number(sql, [self.engine.account()])? >= MAX_PIPELINES {
            return Err(Error::Invalid(format!("there are {MAX_PIPELINES} pipelines; delete one")));
        }
        Ok(())
    }

    fn find(&self, rows: &Rows<'_>, which: &str) -> Result<Option<Pipeline>> {
        let sql = "SELECT document FROM pipelines WHERE account = ?1 AND (id = ?2 OR name = ?2)";
        Ok(rows.documents(sql, [self.engine.account(), which])?.pop())
    }

    pub(crate) fn pipeline(&self, rows: &Rows<'_>, which: &str) -> Result<Pipeline> {
        self.find(rows, which)?.ok_or_else(|| {
            Error::NotFound(format!("there is no pipeline {which:?}; see `caged pipeline list`"))
        })
    }

    pub(crate) fn active(&self, rows: &Rows<'_>, which: &str) -> Result<Pipeline> {
        let pipeline = self.pipeline(rows, which)?;
        if pipeline.status != ACTIVE {
            let name = pipeline.name;
            return Err(Error::State(format!("the pipeline {name} was deleted; create it anew")));
        }
        Ok(pipeline)
    }
}

fn store(rows: &Rows<'_>, pipeline: &Pipeline) -> Result<()> {
    let sql = "INSERT INTO pipelines VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (id) DO UPDATE SET name = ?3, document = ?4";
    let name = (pipeline.status == ACTIVE).then_some(&pipeline.name);
    rows.execute(sql, (&pipeline.id, &pipeline.account_id, name, Json(pipeline))).map(drop)
}
