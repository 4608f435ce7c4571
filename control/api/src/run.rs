//! The runs of pipelines.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{StageType, messages, named, nullable};

named! {
    /// How a run stands.
    RunStatus {
        /// No stage has begun.
        #[default]
        Pending = "pending",
        /// A stage is at work, or is about to be.
        Running = "running",
        /// Nothing goes on until a person decides.
        Paused = "paused",
        /// No stage stopped it.
        Succeeded = "succeeded",
        /// One did, or could never start.
        Failed = "failed",
        /// Someone ended it.
        Canceled = "canceled",
    }

    /// How a stage of a run stands.
    StageStatus {
        /// Its dependencies have not all ended.
        #[default]
        Pending = "pending",
        /// It waits for room, or for its next attempt.
        Queued = "queued",
        /// An attempt is under way.
        Running = "running",
        /// It waits for a person.
        Waiting = "waiting",
        /// It did its work.
        Succeeded = "succeeded",
        /// Its last attempt did not.
        Failed = "failed",
        /// Its condition did not hold, or it depends on a stage that was skipped.
        Skipped = "skipped",
        /// A failure left it without what it needs.
        Blocked = "blocked",
        /// The run was stopped first.
        Canceled = "canceled",
    }

    /// How one attempt at a stage stands.
    AttemptStatus {
        /// It is under way.
        #[default]
        Running = "running",
        /// It did its work.
        Succeeded = "succeeded",
        /// It did not.
        Failed = "failed",
        /// It reached its timeout.
        TimedOut = "timed_out",
        /// The server stopped or died under it.
        Interrupted = "interrupted",
        /// The run was stopped.
        Canceled = "canceled",
    }
}

impl RunStatus {
    /// Whether nothing more will happen.
    pub fn is_over(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Canceled)
    }
}

impl StageStatus {
    /// Whether nothing more will happen.
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Pending | Self::Queued | Self::Running | Self::Waiting)
    }
}

messages! {
    /// What a run starts with. This is a stored format too.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct RunInput {
        /// What started it, as free text. The default is `api`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub trigger: Option<String>,
        /// Variables for every stage. The run shows them, so they are no place for keys.
        #[serde(deserialize_with = "nullable")]
        pub env: BTreeMap<String, String>,
        /// The HTTP(S) address of a git repository, with no password.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repo: Option<String>,
        /// A stored secret that holds a token for it.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub repo_secret: Option<String>,
        /// The default is the repository's own.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub branch: Option<String>,
        /// It wins over the branch.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub commit: Option<String>,
        /// The state that it starts with.
        #[serde(deserialize_with = "nullable")]
        #[schema(value_type = Object)]
        pub variables: BTreeMap<String, Value>,
        /// The most dollars that its sandboxes may spend together.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub budget: Option<f64>,
    }

    /// One run of a pipeline.
    pub struct Run {
        /// A UUID.
        pub id: String,
        /// Its pipeline.
        pub pipeline_id: String,
        /// That pipeline's name.
        pub pipeline_name: String,
        /// The version that it runs.
        pub pipeline_version: u32,
        /// Its account.
        pub account_id: String,
        /// Who started it. Its sandboxes are theirs, with their secrets.
        pub member_id: String,
        /// How it stands.
        pub status: RunStatus,
        /// What started it.
        pub trigger: String,
        /// What it started with.
        pub input: RunInput,
        /// Its stages, in the order of the definition.
        pub stages: Vec<StageRun>,
        /// The dollars that its ended attempts cost.
        pub cost: f64,
        /// Why it failed, or who canceled it.
        pub error_message: Option<String>,
        /// Each dependency that could never be met, as in `ship -> test (failed)`.
        pub unmet: Vec<String>,
        /// When its first stage began.
        pub started_at: Option<String>,
        /// When it ended.
        pub completed_at: Option<String>,
        /// The same.
        pub ended_at: Option<String>,
        /// From its start to its end.
        pub duration_ms: Option<i64>,
        /// When it was asked for.
        pub created_at: String,
        /// When it last changed.
        pub updated_at: String,
    }

    /// One stage of a run.
    pub struct StageRun {
        /// Its name.
        pub name: String,
        /// What it does.
        #[serde(rename = "type")]
        pub kind: StageType,
        /// The stages before it.
        pub depends_on: Vec<String>,
        /// How it stands.
        pub status: StageStatus,
        /// Why, or what the person is asked. It may hold a guest's or an agent's text.
        pub detail: Option<String>,
        /// The member who approved or rejected it.
        pub decided_by: Option<String>,
        /// When it is tried again, or when its wait for a person runs out.
        pub due_at: Option<String>,
        /// How many attempts it may have.
        pub max_attempts: u32,
        /// Those that it has had. A gate and an approval have none.
        pub attempts: Vec<Attempt>,
    }

    /// One attempt at a stage.
    pub struct Attempt {
        /// From 1.
        pub number: usize,
        /// How it stands.
        pub status: AttemptStatus,
        /// Why it did not succeed.
        pub error: Option<String>,
        /// Its sandbox, which is destroyed when it ends.
        pub sandbox_id: Option<String>,
        /// That sandbox's session, once the attempt has ended.
        pub session_id: Option<String>,
        /// The other agent's task.
        pub task_id: Option<String>,
        /// Its command's.
        pub exit_code: Option<i32>,
        /// What an eval printed.
        pub score: Option<f64>,
        /// The dollars that its sandbox cost.
        pub cost: Option<f64>,
        /// The lowest trust score that its sandbox had.
        pub trust: Option<u8>,
        /// When it began.
        pub started_at: String,
        /// When it ended.
        pub ended_at: Option<String>,
    }

    /// The end of what an attempt printed.
    pub struct AttemptOutput {
        /// Its number.
        pub attempt: u32,
        /// The last 64 KiB. They are a guest's or an agent's text.
        pub output: String,
    }

    /// Files that a stage has handed on.
    pub struct Artifact {
        /// Its name.
        pub name: String,
        /// The length of its tar archive.
        pub size_bytes: u64,
        /// That archive's SHA-256, in hex.
        pub sha256: String,
    }

    /// A value for a run's state.
    #[derive(Default)]
    #[serde(default)]
    pub struct SetState {
        /// Any JSON, up to 1 MiB.
        pub value: Value,
        /// `string`, `json`, `file`, `patch` or `artifact`. It is only a label.
        #[serde(rename = "type")]
        pub kind: Option<String>,
        /// Another label.
        pub mime_type: Option<String>,
        /// Who to name as its author. The default is the member.
        pub created_by: Option<String>,
        /// Seconds until it is gone, up to 30 days. Zero is never.
        pub ttl_seconds: Option<u64>,
    }

    /// A value in a run's state. This is a stored format too.
    pub struct StateEntry {
        /// Its run.
        pub run_id: String,
        /// Up to 256 characters.
        pub key: String,
        /// Any JSON.
        pub value: Value,
        /// `string`, `json`, `file`, `patch` or `artifact`.
        #[serde(rename = "type")]
        pub kind: String,
        /// What it was labelled with.
        pub mime_type: Option<String>,
        /// The value's length, as JSON.
        pub size_bytes: usize,
        /// When it is gone.
        pub expires_at: Option<String>,
        /// A member, or a stage.
        pub created_by: String,
        /// When the key was first set.
        pub created_at: String,
        /// When it was last set.
        pub updated_at: String,
    }
}
