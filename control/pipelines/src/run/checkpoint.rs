//! Loads a run, and stores its next step.

use std::sync::Arc;

use caged::Error;
use caged_common::clock::now_millis;
use caged_common::{Json, Result, Rows};

use super::Schedule;
use crate::plan::Plan;
use crate::{Pipelines, state};

pub fn load(rows: &Rows<'_>, id: &str) -> Result<Schedule> {
    let sql = "SELECT document, progress FROM runs JOIN run_origins ON run = id WHERE id = ?";
    let missing = || Error::NotFound(format!("there is no run {id:?}; see `caged pipeline runs`"));
    let (Json::<super::Origin>(origin), Json(progress)) =
        rows.all(sql, [id])?.pop().ok_or_else(missing)?;
    Ok(Schedule { plan: Plan::new(&origin.definition)?, origin, progress, now: now_millis() })
}

impl Pipelines {
    /// Makes a change, takes the steps that follow from it, and tells the driver once that is stored.
    pub(crate) fn change<T>(
        &self,
        rows: &Rows<'_>,
        id: &str,
        change: impl FnOnce(&mut Schedule) -> Result<T>,
    ) -> Result<(T, Arc<Schedule>)> {
        let mut run = load(rows, id)?;
        let (before, result) = (run.progress.clone(), change(&mut run)?);
        let state = |key: &str| match state::find(rows, id, key) {
            Ok(entry) => Ok(entry.map(|entry| entry.value).unwrap_or_default()),
            Err(error) => Err(error.to_string()),
        };
        let turns = run.advance(&state);
        if run.progress != before {
            run.progress.updated = run.now;
            let sql = "UPDATE runs SET status = ?, due = ?, ended = ?, progress = ? WHERE id = ?";
            let it = &run.progress;
            rows.execute(sql, (it.status().as_str(), it.due(), it.ended, Json(it), id))?;
        }
        let (run, shared) = (Arc::new(run), Arc::clone(&self.shared));
        let stored = Arc::clone(&run);
        rows.afterwards(move || shared.signals.announce(&stored, &turns));
        Ok((result, run))
    }

    /// The same, in a transaction of its own.
    pub(crate) async fn step<T: Send + 'static>(
        &self,
        id: &str,
        change: impl FnOnce(&Rows<'_>, &mut Schedule) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let id = id.to_owned();
        self.transact(move |this, rows| Ok(this.change(rows, &id, |run| change(rows, run))?.0))
            .await
    }
}
