//! Personas, and their shifts. These are stored formats too.

use std::collections::BTreeMap;

use crate::{CreateSandbox, CreatedAgentKey, SandboxSettings, messages, named, nullable};

named! {
    /// Whether a persona can work.
    PersonaStatus {
        /// It can.
        #[default]
        Active = "active",
        /// Not until it is resumed.
        Paused = "paused",
        /// Never again.
        Offboarded = "offboarded",
    }

    /// How a shift stands.
    ShiftStatus {
        /// Its credential holds.
        #[default]
        Active = "active",
        /// Its harness exited with 0.
        Completed = "completed",
        /// Its harness did not, or its sandbox never ran.
        Failed = "failed",
        /// Someone ended it, its sandbox or its persona's work, or its budget did.
        Ended = "ended",
        /// Its time ran out.
        Expired = "expired",
        /// The server stopped or died under it.
        Interrupted = "interrupted",
    }

    /// A figure from the record of a persona's ended shifts.
    Metric {
        /// Of the shifts whose harness ran to its end, the percentage in which it succeeded.
        #[default]
        CompletionRate = "completion_rate",
        /// The mean of their trust scores.
        TrustScore = "trust_score",
        /// Dollars.
        CostPerShift = "cost_per_shift",
        /// Running time.
        MinutesPerShift = "minutes_per_shift",
        /// In and out together.
        TokensPerShift = "tokens_per_shift",
        /// The calls to tools that were put to a person.
        ApprovalsPerShift = "approvals_per_shift",
        /// The percentage of calls to tools that a rule or a person refused.
        DenialRate = "denial_rate",
        /// The percentage of calls to tools that failed.
        ToolErrorRate = "tool_error_rate",
    }
}

messages! {
    /// What does a persona's work, and where.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct Harness {
        /// A coding agent, as for a new sandbox. Only `claude-code` can have its own tools off.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub agent: Option<String>,
        /// A shell line to run instead, with the task in `$CAGED_TASK`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub command: Option<String>,
        /// The default is the agent's own.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub model: Option<String>,
        /// What it is told before each task.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub instructions: Option<String>,
        /// The image.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub template: Option<String>,
        /// Variables.
        #[serde(deserialize_with = "nullable", skip_serializing_if = "BTreeMap::is_empty")]
        pub env: BTreeMap<String, String>,
        /// The sandbox's other settings. Its budget is that of one shift.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub sandbox: Option<SandboxSettings>,
    }

    /// A rule of a policy, which can only restrict.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    #[expect(missing_docs, reason = "the manual's page on the gate describes each")]
    pub struct Guardrail {
        pub id: String,
        pub action: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reason: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub tools: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub paths: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub commands: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub hosts: Option<Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub guardrail: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub trust_below: Option<u8>,
    }

    /// A target for a metric.
    #[serde(deny_unknown_fields)]
    pub struct Kpi {
        /// Which.
        pub metric: Metric,
        /// The least that meets it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub at_least: Option<f64>,
        /// The most.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub at_most: Option<f64>,
    }

    /// How a persona does against a target.
    pub struct KpiResult {
        /// The target.
        pub kpi: Kpi,
        /// Null until the record has something to measure.
        pub value: Option<f64>,
        /// Whether that meets it.
        pub met: Option<bool>,
    }

    /// What a persona is hired with. In a change, what is absent stays.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct PersonaSettings {
        /// It works wherever the id does.
        pub name: Option<String>,
        /// What it does.
        pub job_title: Option<String>,
        /// What does its work.
        pub harness: Option<Harness>,
        /// Its tier. The default is `probation`.
        pub autonomy: Option<String>,
        /// The most dollars that all of its shifts may cost together. Zero is no limit.
        pub budget: Option<f64>,
        /// Globs of the only tools that it may call. The default is `*`.
        pub tools: Option<Vec<String>>,
        /// Rules on top of its tier's.
        pub guardrails: Option<Vec<Guardrail>>,
        /// Its targets.
        pub kpis: Option<Vec<Kpi>>,
        /// The persona that it reports to, by id or name. Empty is none.
        pub manager: Option<String>,
    }

    /// An agent's identity, which outlasts its sandboxes.
    #[expect(missing_docs, reason = "`PersonaSettings` describes the others")]
    pub struct Persona {
        /// A UUID.
        pub id: String,
        pub account_id: String,
        /// Who hired it. They and the account's owners may change it.
        pub member_id: String,
        pub name: String,
        pub job_title: String,
        pub status: PersonaStatus,
        pub harness: Harness,
        pub autonomy: String,
        /// Whether its harness has only Caged's tools, so that all it does passes the gate.
        pub tier_enforced: bool,
        pub budget: Option<f64>,
        pub tools: Vec<String>,
        pub guardrails: Vec<Guardrail>,
        pub kpis: Vec<KpiResult>,
        pub manager_id: Option<String>,
        /// The role template that it was hired from.
        pub role_id: Option<String>,
        /// The version of that.
        pub role_version: Option<u32>,
        /// How many shifts it has begun.
        pub shift_count: usize,
        /// The dollars that they have cost.
        pub cost: f64,
        /// The mean of their trust scores.
        pub trust_score: Option<u8>,
        /// The lowest that any of them has had.
        pub trust_lowest: Option<u8>,
        pub created_at: String,
        pub updated_at: String,
    }

    /// A new shift.
    #[derive(Default)]
    #[serde(default, deny_unknown_fields)]
    pub struct StartShift {
        /// What its harness is to do. Without one, an agent outside works with the credential.
        pub task: Option<String>,
        /// Seconds until it ends: 8 hours by default, and 30 days at most.
        pub expires_in: Option<u64>,
        /// Settings over the harness's, such as a repository. The tier is the persona's.
        pub sandbox: CreateSandbox,
    }

    /// A persona's stretch of work, in a sandbox of its own.
    pub struct Shift {
        /// A UUID. The record names whoever uses its credential by it.
        pub id: String,
        /// Whose it is.
        pub persona_id: String,
        /// Who started it. Its sandbox is theirs, with their secrets.
        pub member_id: String,
        /// Its sandbox, which is stopped when it ends.
        pub sandbox_id: String,
        /// The session that it opened.
        pub session_id: Option<String>,
        /// How it stands.
        pub status: ShiftStatus,
        /// Why it is over.
        pub reason: Option<String>,
        /// What its harness was told.
        pub task: Option<String>,
        /// The tier that it began with.
        pub autonomy: String,
        /// Whether all that its harness, or the holder of its credential, does passes the gate.
        pub tier_enforced: bool,
        /// Where it is less than one might expect. Show these to the user.
        pub notices: Vec<String>,
        /// Its harness's.
        pub exit_code: Option<i32>,
        /// The last 64 KiB that its harness printed. Lists leave it out.
        pub output: Option<String>,
        /// The dollars that it has cost.
        pub cost: Option<f64>,
        /// Its trust score.
        pub trust_score: Option<u8>,
        /// When it began.
        pub started_at: String,
        /// When it ends at the latest.
        pub expires_at: String,
        /// When it ended.
        pub ended_at: Option<String>,
    }

    /// A shift with its credential, which is never shown again.
    pub struct StartedShift {
        /// The shift.
        pub shift: Shift,
        /// It reaches what an agent's key does, until the shift ends.
        pub credential: CreatedAgentKey,
    }
}
