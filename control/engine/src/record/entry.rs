//! The data of each kind of event, as it is written. This is a stored format: only add to it.

use caged_gate::Action;
use caged_meter::{Basis, Tokens};
use caged_notation::Money;
use caged_trust::Exemption;
use serde::Serialize;

use super::EventKind;
pub use crate::SandboxState as State;
use crate::cost::{Level, Limit, Payer};

/// The reason for a change of policy that a budget forces.
pub const BUDGET_CUT: &str = "it may spend no more";

/// An event's `data`. Numbers that name other events are sequence numbers; unknowns are null.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Entry {
    Command(Command),
    File(FileOp),
    Network(Flow),
    LlmCall(LlmCall),
    ToolCall(ToolCall),
    ToolUse(ToolUse),
    Desktop(Desktop),
    /// A limit that was set, or that spending has come near, in a sandbox that stays in this state.
    Budget {
        state: State,
        budget: Budget,
    },
    /// A change of policy, in a sandbox that stays in this state.
    Policy {
        state: State,
        #[serde(flatten)]
        mode: Mode,
        reason: Option<&'static str>,
    },
    /// A change of tier, in a sandbox that stays in this state.
    Autonomy {
        state: State,
        autonomy: crate::Autonomy,
    },
    /// The snapshot whose files have replaced those of a sandbox that stays in this state.
    Restore {
        state: State,
        restored: String,
    },
    Error {
        code: Fault,
        message: String,
        console: Option<String>,
    },
    Lifecycle {
        state: State,
        #[serde(flatten)]
        settings: Option<Settings>,
        /// Why, unless a call asked for it.
        reason: Option<String>,
    },
}

impl Entry {
    pub fn state(state: State, reason: Option<String>) -> Self {
        Self::Lifecycle { state, settings: None, reason }
    }

    pub fn budget(limit: &Limit, level: Level) -> Self {
        let (scope, limit, spent) =
            (limit.payer, limit.amount.as_dollars(), limit.spent.as_dollars());
        Self::Budget { state: State::Running, budget: Budget { scope, level, limit, spent } }
    }

    pub fn kind(&self) -> EventKind {
        match self {
            Self::Command(_) => EventKind::Command,
            Self::File(_) => EventKind::FileOp,
            Self::Network(_) => EventKind::Network,
            Self::LlmCall(_) => EventKind::LlmCall,
            Self::ToolCall(_) | Self::ToolUse(_) => EventKind::ToolCall,
            Self::Desktop(_) => EventKind::Desktop,
            Self::Error { .. } => EventKind::Error,
            Self::Lifecycle { .. }
            | Self::Policy { .. }
            | Self::Budget { .. }
            | Self::Autonomy { .. }
            | Self::Restore { .. } => EventKind::Lifecycle,
        }
    }
}

#[derive(Serialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
pub enum Command {
    Start(Start),
    End(End),
    Output(Shown),
}

#[derive(Default, Serialize)]
pub struct Start {
    pub argv: Option<Vec<String>>,
    pub truncated: bool,
    pub cwd: Option<String>,
    pub executable: Option<String>,
    pub pid: Option<i32>,
    pub parent: Option<u64>,
    pub stdin_file: Option<String>,
    pub stdin_pipe: Option<u64>,
    pub stdout_pipe: Option<u64>,
    /// Why it is not judged. Only the host's own event can have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exempt: Option<Exemption>,
    /// Whether it started in an earlier session, perhaps of another sandbox, and was judged there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resumed: bool,
}

#[derive(Default, Serialize)]
pub struct End {
    pub start: u64,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    /// Why the program never ran.
    pub error: Option<String>,
}

/// What a command's terminal showed.
#[derive(Serialize)]
pub struct Shown {
    pub command: Option<u64>,
    pub rows: u16,
    pub cols: u16,
    pub blob: String,
    pub size: usize,
    /// For each piece of the blob, the milliseconds since the command started, and its length.
    pub timing: Vec<(u128, usize)>,
}

#[derive(Serialize)]
pub struct FileOp {
    #[serde(flatten)]
    pub operation: Operation,
    pub path: String,
    pub pid: Option<i32>,
    pub command: Option<u64>,
}

#[derive(Serialize)]
#[serde(tag = "operation", rename_all = "snake_case")]
pub enum Operation {
    Create,
    Write,
    Rename { to: String },
    Delete,
    Read,
    Content { blob: String, size: usize },
    Summary { creates: u64, writes: u64, renames: u64, deletes: u64 },
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// The guest or its monitor ended, or broke the protocol.
    GuestFailed,
    /// The agent's heartbeat stopped.
    AgentSilent,
    /// Something happened that was not recorded.
    RecordingLoss,
    /// The session's events reached their limit.
    RecordFull,
    /// The sandbox was paused while its events could not be stored.
    RecordUnwritable,
    /// The network stack, or its capture, stopped.
    NetworkFailed,
    /// The sandbox's process died.
    Abandoned,
    /// The kernel killed a process for want of memory.
    OutOfMemory,
    DiskFull,
    /// The clone, a package or the init script failed.
    SetupFailed,
    /// A service exited with an error.
    ServiceFailed,
    /// An automatic snapshot could not be taken, or a restore failed.
    SnapshotFailed,
}

/// What a sandbox was made with. The environment is left out, since it may hold secrets.
#[derive(Serialize)]
pub struct Settings {
    pub isolation: crate::Isolation,
    pub template: String,
    pub image: String,
    pub cpus: u8,
    pub memory_mb: u32,
    pub disk_gb: u32,
    #[serde(flatten)]
    pub mode: Mode,
    pub autonomy: crate::Autonomy,
    pub agents: Vec<String>,
    pub secrets: Vec<String>,
    pub notices: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forked_from: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<crate::Mount>,
}

#[derive(Serialize)]
pub struct Mode {
    pub network_mode: &'static str,
    pub allowlist: Option<Vec<String>>,
}

#[derive(Serialize)]
pub struct Flow {
    pub protocol: &'static str,
    pub host: String,
    pub port: Option<u16>,
    pub query: Option<String>,
    pub address: Option<std::net::SocketAddr>,
    pub allowed: bool,
    pub rule: Option<&'static str>,
    pub reason: Option<String>,
    pub error: Option<String>,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub open: bool,
    pub intercepted: bool,
    pub unmetered: bool,
}

#[derive(Serialize)]
pub struct LlmCall {
    pub host: String,
    pub model: Option<String>,
    pub status: Option<u16>,
    pub streamed: bool,
    pub tokens_in: u64,
    pub tokens_out: u64,
    pub tokens: Tokens,
    pub web_searches: u64,
    /// In dollars, for readers. Sums are made of the next.
    pub cost: f64,
    pub cost_picos: Money,
    pub basis: Basis,
    pub estimated: bool,
    pub latency_ms: Option<f64>,
    pub error: Option<String>,
    pub blob: Option<String>,
}

#[derive(Serialize)]
pub struct ToolCall {
    pub tool: String,
    pub call_id: Option<String>,
    pub arguments: Option<serde_json::Value>,
    pub by_provider: bool,
    pub llm_call: u64,
}

/// A call to one of our tools, where a [`ToolCall`] is what a model asked its agent for.
#[derive(Clone, Serialize)]
pub struct ToolUse {
    pub tool: String,
    pub arguments: Option<serde_json::Value>,
    /// The arguments, if they are long.
    pub blob: Option<String>,
    pub via: &'static str,
    pub caller: Option<String>,
    /// Null for a call that was malformed, and so never judged.
    pub verdict: Option<Action>,
    pub policy: Option<String>,
    pub rule: Option<String>,
    pub approval: Option<Ruling>,
    pub outcome: Outcome,
    pub output: Option<String>,
    /// The guarded file that it read, or tried to.
    #[serde(skip)]
    pub reads: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct Ruling {
    pub id: String,
    pub state: crate::ApprovalState,
    pub by: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// For a person. A later event has its end.
    Waiting,
    Ok,
    Error,
    Denied,
    /// Its caller left.
    Cancelled,
}

#[derive(Serialize)]
pub struct Desktop {
    pub action: &'static str,
    #[serde(flatten)]
    pub details: serde_json::Value,
    /// The screen after it, as a PNG.
    pub blob: Option<String>,
}

/// Its amounts are in dollars.
#[derive(Serialize)]
pub struct Budget {
    scope: Payer,
    level: Level,
    limit: f64,
    spent: f64,
}

/// An entry, with what a trust rule made of it.
#[derive(Serialize)]
pub struct Judged<'a> {
    #[serde(flatten)]
    pub entry: &'a Entry,
    pub trust: Trust,
}

#[derive(Serialize)]
pub struct Trust {
    pub rule: String,
    pub points: i8,
    pub target: String,
    /// The session's, after it.
    pub score: u8,
}
