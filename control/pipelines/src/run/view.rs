//! A run, as its callers see it.

use caged::Money;
use caged_api::{Attempt, Run, StageRun};
use caged_common::clock::from_millis;

use super::Schedule;
use super::progress::{self, Origin, Progress, StageProgress};
use crate::plan::Step;

impl Schedule {
    pub fn view(&self) -> Run {
        let Origin {
            id, pipeline_id, version, definition, account, member, input, created, ..
        } = &self.origin;
        let Progress { stages, failure, canceled_by, started, ended, updated, .. } = &self.progress;
        let unmet: Vec<_> = stages.iter().flat_map(|stage| stage.unmet.clone()).collect();
        let failure = failure.as_ref().map(|failure| match &unmet[..] {
            [] => failure.clone(),
            edges => format!("{failure}; never met: {}", edges.join(", ")),
        });
        Run {
            id: id.clone(),
            pipeline_id: pipeline_id.clone(),
            pipeline_name: definition.name.clone(),
            pipeline_version: *version,
            account_id: account.clone(),
            member_id: member.clone(),
            status: self.progress.status(),
            trigger: input.trigger.clone().unwrap_or_default(),
            input: input.clone(),
            stages: self.plan.steps.iter().zip(stages).map(|it| self.view_stage(it)).collect(),
            cost: self.progress.cost().as_dollars(),
            error_message: canceled_by.as_ref().map(|who| format!("canceled by {who}")).or(failure),
            unmet,
            started_at: started.map(from_millis),
            completed_at: ended.map(from_millis),
            ended_at: ended.map(from_millis),
            duration_ms: ended.map(|ended| ended - started.unwrap_or(*created)),
            created_at: from_millis(*created),
            updated_at: from_millis(*updated),
        }
    }

    fn view_stage(&self, (step, stage): (&Step, &StageProgress)) -> StageRun {
        StageRun {
            name: step.name.clone(),
            kind: step.kind,
            depends_on: step.needs.iter().map(|&need| self.plan.steps[need].name.clone()).collect(),
            status: stage.status,
            detail: stage.detail.clone(),
            decided_by: stage.decided_by.clone(),
            due_at: stage.due.map(from_millis),
            max_attempts: step.attempts,
            attempts: (1..).zip(stage.attempts.clone()).map(view_attempt).collect(),
        }
    }
}

fn view_attempt((number, attempt): (usize, progress::Attempt)) -> Attempt {
    let progress::Attempt { sandbox_id, task, verdict, figures, started, ended } = attempt;
    Attempt {
        number,
        status: verdict.status,
        error: verdict.error,
        sandbox_id,
        session_id: figures.session_id,
        task_id: task.map(|task| task.id),
        exit_code: verdict.exit_code,
        score: verdict.score,
        cost: figures.cost.map(Money::as_dollars),
        trust: figures.trust,
        started_at: from_millis(started),
        ended_at: ended.map(from_millis),
    }
}
