//! Pipelines, as people define them. An unknown key is an error: a misspelt dependency must not be
//! a missing one. This is a stored format too.

use std::collections::BTreeMap;

use crate::{messages, named, nullable};

named! {
    /// What a stage does.
    StageType {
        /// Runs a shell line in a sandbox of its own.
        #[default]
        Command = "command",
        /// Waits for a person.
        #[serde(alias = "approval")]
        AwaitApproval = "await_approval",
        /// Checks the trust and the cost of the stages before it.
        Gate = "gate",
        /// Runs a shell line that prints a score, and compares that with a threshold.
        Eval = "eval",
        /// Hands a task to another agent.
        A2a = "a2a",
    }

    /// What follows a stage's last failed attempt.
    OnFailure {
        /// The run fails.
        #[default]
        Stop = "stop",
        /// The run goes on, with the stages that depend on it.
        Continue = "continue",
        /// As `stop`, but an `eval` also uses its attempts on a low score.
        Retry = "retry",
    }
}

messages! {
    /// A length of time.
    #[serde(untagged, expecting = "give a time as text, as in 5m, or as whole nanoseconds")]
    pub enum Time {
        /// Nanoseconds. Zero means the default.
        Nanoseconds(u64),
        /// As in `90s`, `5m` or `1h30m`.
        Text(String),
    }

    /// A graph of stages.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct PipelineDefinition {
        /// It works wherever the id does: letters, digits, `-`, `_` and `.`.
        pub name: String,
        /// What it is for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub description: Option<String>,
        /// Up to 100.
        #[serde(deserialize_with = "nullable")]
        pub stages: Vec<Stage>,
        /// For the stages that say nothing else.
        #[serde(deserialize_with = "nullable")]
        pub defaults: StageDefaults,
    }

    /// What a pipeline's stages have, unless they say otherwise.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct StageDefaults {
        /// The image.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub template: Option<String>,
        /// For each attempt, and not for approvals. The default is an hour.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub timeout: Option<Time>,
        /// How often to try.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub retry: Option<Retry>,
        /// The default is `stop`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub on_failure: Option<OnFailure>,
        /// The sandbox's other settings.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sandbox: Option<SandboxSettings>,
    }

    /// One step of a pipeline.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Stage {
        /// Letters, digits, `-` and `_`.
        pub name: String,
        /// The default is `command`.
        #[serde(rename = "type")]
        pub kind: StageType,
        /// What it is for.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub description: Option<String>,
        /// A shell script, which runs under `set -e`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub command: Option<String>,
        /// The image.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub template: Option<String>,
        /// Variables, over the run's.
        #[serde(deserialize_with = "nullable", skip_serializing_if = "BTreeMap::is_empty")]
        pub env: BTreeMap<String, String>,
        /// For each attempt, or for the wait for a person.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub timeout: Option<Time>,
        /// The stages that must end first.
        #[serde(deserialize_with = "nullable", skip_serializing_if = "Vec::is_empty")]
        pub depends_on: Vec<String>,
        /// How often to try.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub retry: Option<Retry>,
        /// The same as `retry.max_attempts`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub max_attempts: Option<u32>,
        /// Only for `await_approval`, which always waits.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub require_ack: Option<bool>,
        /// The default is `stop`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub on_failure: Option<OnFailure>,
        /// When it runs. By default, unless a stage that it depends on has stopped the run.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub condition: Option<Condition>,
        /// What its type needs.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub config: Option<StageConfig>,
        /// Whether it starts with the run's repository. By default it does, unless it takes artifacts.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub clone: Option<bool>,
        /// Each artifact with the folder to unpack it in, and each state key with its variable.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub inputs: Option<Exchange>,
        /// Each artifact with its file or folder, and each state key with the file that holds its value.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub outputs: Option<Exchange>,
        /// The sandbox's other settings, each over the default one.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sandbox: Option<SandboxSettings>,
    }

    /// How often a stage is tried.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Retry {
        /// From 1 to 10. The default is 3.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub max_attempts: Option<u32>,
        /// The first wait, which then doubles. The default is a second.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub backoff: Option<Time>,
        /// The longest wait. None is over 30 seconds.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub max_backoff: Option<Time>,
    }

    /// When a stage runs. With both flags, it does however its dependencies ended.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Condition {
        /// When all of its dependencies succeeded.
        #[serde(deserialize_with = "nullable")]
        pub on_success: bool,
        /// When one of them failed, or was blocked by a failure.
        #[serde(deserialize_with = "nullable")]
        pub on_failure: bool,
        /// What must hold too, as in `branch == 'main' && stages.test.status == 'succeeded'`.
        #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
        pub test: Option<String>,
    }

    /// The settings of one type of stage.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct StageConfig {
        /// For a gate: what the lowest trust score must be above.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub trust_above: Option<f64>,
        /// For a gate: the dollars that the cost must be below.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cost_below: Option<f64>,
        /// For a gate: whether its failure also cancels the stages in flight.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fail_fast: Option<bool>,
        /// For an eval: the least score that passes.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub threshold: Option<f64>,
        /// What the person or the agent is told.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub message: Option<String>,
        /// For `a2a`: the agent's address, under which its card is found.
        #[serde(alias = "agent_url", skip_serializing_if = "Option::is_none")]
        pub url: Option<String>,
        /// For `a2a`: a stored secret for that host, to send as the bearer token.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub secret: Option<String>,
    }

    /// What a stage takes, or gives.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Exchange {
        /// Files, by the artifact's name.
        #[serde(deserialize_with = "nullable", skip_serializing_if = "BTreeMap::is_empty")]
        pub artifacts: BTreeMap<String, String>,
        /// Values, by their key in the run's state.
        #[serde(deserialize_with = "nullable", skip_serializing_if = "BTreeMap::is_empty")]
        pub state: BTreeMap<String, String>,
    }

    /// Settings for sandboxes that are yet to be made, each as for a new sandbox.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    #[expect(missing_docs, reason = "`CreateSandbox` describes each")]
    pub struct SandboxSettings {
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cpus: Option<u8>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub memory_mb: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub disk_gb: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub network_mode: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub allowlist: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub packages: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub agents: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub secrets: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub budget: Option<f64>,
    }

    /// A saved pipeline.
    pub struct Pipeline {
        /// A UUID.
        pub id: String,
        /// Its account, all of whose members may run it.
        pub account_id: String,
        /// Who saved it first. They and the account's owners may change it.
        pub member_id: String,
        /// `active` or, once it is deleted, `archived`.
        pub status: String,
        /// It starts at 1. A run keeps the version that it started with.
        pub version: u32,
        /// Its name.
        pub name: String,
        /// What it is for.
        pub description: Option<String>,
        /// Its stages, as they were given.
        pub stages: Vec<Stage>,
        /// Their defaults.
        pub defaults: StageDefaults,
        /// When it was saved first.
        pub created_at: String,
        /// When it last changed.
        pub updated_at: String,
    }
}
