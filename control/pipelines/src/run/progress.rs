//! How far a run has come. These are stored formats: only add to them.

use caged::Money;
use caged_api::{AttemptStatus, PipelineDefinition, RunInput, RunStatus, StageStatus};
use serde::{Deserialize, Serialize};

/// What never changes of a run.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub id: String,
    pub pipeline_id: String,
    pub version: u32,
    pub definition: PipelineDefinition,
    pub account: String,
    pub member: String,
    pub input: RunInput,
    pub budget: Option<Money>,
    /// For a task of a published agent, the caller's name for its conversation.
    pub context: Option<String>,
    pub created: i64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub stages: Vec<StageProgress>,
    /// The first failure that stopped it. Only the stages that handle failures start after that.
    pub failure: Option<String>,
    /// Whether that also cuts the attempts under way.
    pub fails_fast: bool,
    /// Who canceled it.
    pub canceled_by: Option<String>,
    pub started: Option<i64>,
    pub ended: Option<i64>,
    pub updated: i64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StageProgress {
    pub status: StageStatus,
    pub detail: Option<String>,
    /// Whether people have been told that it waits for them.
    pub is_announced: bool,
    pub decided_by: Option<String>,
    /// The end of its backoff, or of its wait for a person.
    pub due: Option<i64>,
    /// The part of the run's budget that its attempt holds.
    pub grant: Option<Money>,
    /// The edges that kept it from starting.
    pub unmet: Vec<String>,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub sandbox_id: Option<String>,
    pub task: Option<RemoteTask>,
    /// It is stored while the sandbox is still being destroyed, so that a crash then repeats nothing.
    pub verdict: Verdict,
    pub figures: Figures,
    pub started: i64,
    pub ended: Option<i64>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub status: AttemptStatus,
    pub error: Option<String>,
    pub exit_code: Option<i32>,
    pub score: Option<f64>,
    /// Whether another attempt would only repeat work that is done.
    pub is_final: bool,
}

/// What the record said of a sandbox at its end. They are kept here, as a run may outlast that.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    pub session_id: Option<String>,
    pub cost: Option<Money>,
    pub trust: Option<u8>,
    /// Whether it called a model that the cost leaves out.
    pub is_unmetered: bool,
}

/// Where another agent's task can be asked about.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoteTask {
    pub id: String,
    pub url: String,
    pub tenant: Option<String>,
}

impl Verdict {
    pub fn of(status: AttemptStatus, error: impl std::fmt::Display) -> Self {
        // It may quote a guest or an agent, and is written again at each step of the run.
        Self { status, error: Some(format!("{:.1000}", error.to_string())), ..Self::default() }
    }

    pub fn failed(error: impl std::fmt::Display) -> Self {
        Self::of(AttemptStatus::Failed, error)
    }

    pub fn succeeded() -> Self {
        Self { status: AttemptStatus::Succeeded, ..Self::default() }
    }

    pub fn interrupted() -> Self {
        Self::of(AttemptStatus::Interrupted, "the server stopped under it")
    }
}

impl Progress {
    pub fn status(&self) -> RunStatus {
        let any = |status| self.stages.iter().any(|stage| stage.status == status);
        match self {
            Self { ended: Some(_), canceled_by: Some(_), .. } => RunStatus::Canceled,
            Self { ended: Some(_), failure: Some(_), .. } => RunStatus::Failed,
            Self { ended: Some(_), .. } => RunStatus::Succeeded,
            Self { started: None, .. } => RunStatus::Pending,
            _ if any(StageStatus::Queued) || any(StageStatus::Running) => RunStatus::Running,
            _ => RunStatus::Paused,
        }
    }

    pub fn due(&self) -> Option<i64> {
        self.stages.iter().filter_map(|stage| stage.due).min()
    }

    pub fn cost(&self) -> Money {
        self.stages.iter().flat_map(|stage| &stage.attempts).filter_map(|it| it.figures.cost).sum()
    }
}
