//! Puts runs into words.

use std::io::{self, Write};

use caged_api::narration::{dollars, duration};
use caged_api::{Attempt, Run, StageRun, StageStatus};

use crate::cost::DECIMALS;
use crate::text;

pub const HEADER: [&str; 7] = ["RUN", "PIPELINE", "STATUS", "STAGES", "COST", "TRIGGER", "CREATED"];

pub fn row(run: &Run) -> [String; 7] {
    let over = run.stages.iter().filter(|stage| stage.status.is_over()).count();
    [
        run.id.clone(),
        run.pipeline_name.clone(),
        run.status.to_string(),
        format!("{over} of {}", run.stages.len()),
        dollars(run.cost, 4),
        run.trigger.clone(),
        text::local_time(&run.created_at),
    ]
}

pub fn run(out: &mut impl Write, run: &Run) -> io::Result<()> {
    let Run { id, pipeline_name, pipeline_version, .. } = run;
    text::write_line(out, &format!("{id}, of {pipeline_name} at version {pipeline_version}"))?;
    text::write_line(out, &verdict(run))?;
    let rows = run.stages.iter().flat_map(|stage| {
        let untried = [&*stage.name, "-", stage.status.as_str(), "-", "-"].map(String::from);
        let tried = stage.attempts.iter().map(|attempt| attempt_row(stage, attempt));
        // A stage that waits for its next attempt has more to say than its last one.
        let is_told = !stage.attempts.is_empty() && stage.status != StageStatus::Queued;
        let [name, number, status, took, session] = untried;
        let own = [name, number, status, took, session, stage.detail.clone().unwrap_or_default()];
        tried.chain((!is_told).then_some(own))
    });
    text::write_list(
        out,
        ["STAGE", "ATTEMPT", "STATUS", "TOOK", "SESSION", "DETAIL"],
        rows,
        "it has no stages",
    )
}

fn attempt_row(stage: &StageRun, attempt: &Attempt) -> [String; 6] {
    let took = attempt.ended_at.as_ref().and_then(|end| text::between(&attempt.started_at, end));
    let mut links =
        [&attempt.session_id, &attempt.sandbox_id, &attempt.task_id].into_iter().flatten();
    [
        stage.name.clone(),
        format!("{} of {}", attempt.number, stage.max_attempts),
        attempt.status.to_string(),
        text::or_dash(took.map(duration)),
        text::or_dash(links.next().cloned()),
        attempt
            .error
            .clone()
            .or(attempt.score.map(|score| format!("score {score}")))
            .unwrap_or_default(),
    ]
}

pub fn verdict(run: &Run) -> String {
    let why = run.error_message.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    let verb = if ["succeeded", "failed"].contains(&run.status.as_str()) { "has" } else { "is" };
    format!("the run {verb} {}, at {}{why}", run.status, dollars(run.cost, DECIMALS))
}

pub fn news(stage: &StageRun) -> String {
    let StageRun { name, status, detail, attempts, max_attempts, .. } = stage;
    let attempt = match (attempts.len(), status) {
        (0, _) | (1, StageStatus::Running | StageStatus::Succeeded) => String::new(),
        (count, StageStatus::Queued) => format!(" after attempt {count} of {max_attempts}"),
        (count, _) => format!(" on attempt {count} of {max_attempts}"),
    };
    let detail = detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
    format!("{name}: {status}{attempt}{detail}")
}

pub fn questions(run: &Run) -> impl Iterator<Item = String> {
    run.stages.iter().filter(|stage| stage.status == StageStatus::Waiting).map(move |stage| {
        let (pipeline, id, stage) = (&run.pipeline_id, &run.id, &stage.name);
        format!(
            "{stage} waits for a person: `caged pipeline approve {pipeline} {id} --stage {stage}`"
        )
    })
}
