//! Sandboxes for AI coding agents, with a signed record of what they did.
//!
//! An [`Engine`] owns a state folder and makes [`Sandbox`]es, which run inside your process: there
//! is no daemon. Every program that starts in one, file that changes, host that it contacts and
//! call to a model becomes an [`Event`]. The events outlive the sandbox, and its [`Receipt`]
//! vouches for them, for what they cost and for how they were scored.
//!
//! ```no_run
#![doc = include_str!("../examples/hello.rs")]
//! ```
//!
//! The asynchronous calls need a Tokio runtime with I/O and time enabled.

mod approval;
mod backup;
mod config;
mod cost;
mod doctor;
mod engine;
mod error;
mod guest;
mod home;
mod isolation;
mod limits;
mod machine;
mod network;
mod operator;
mod progress;
mod record;
mod sandbox;
mod secrets;
mod snapshot;
mod trust;
mod util;

pub use approval::{Approval, ApprovalState};
pub use caged_gate::{Autonomy, Policy, PolicyError};
pub use caged_notation::{Money, MoneyError};
pub use cost::{Estimate, OnBudget, Spending, Usage, Workload};
pub use doctor::{Check, Health};
pub use engine::{Engine, EngineBuilder, Fetch, Fetched, ImageInfo};
pub use error::Error;
pub use isolation::Isolation;
pub use network::{Network, Shield};
pub use progress::Progress;
pub use record::{
    ClientEvent, Conversation, Event, EventKind, Events, ExportFormat, Receipt, Session,
    SessionStatus, Source, verify_export,
};
pub use sandbox::{
    Command, Connection, ExitStatus, FileInfo, FileKind, GitDiff, GitStatus, ModelConnection,
    Mount, Output, OutputStream, PendingSandbox, Process, Repo, Sandbox, SandboxBuilder,
    SandboxInfo, SandboxState, SnapshotBuilder, StartTimes, Stdin, Terminal, Tool, ToolResult,
    Toolbox,
};
pub use secrets::{Secret, SecretInfo};
pub use snapshot::{Checkpoints, SnapshotInfo, Trigger};
