//! What the engine asks of a sandbox's monitor, as messages that hold open files and no paths.
//!
//! So the same code serves a monitor in the engine's own process, and one in a jail. That is this
//! package's program, which answers each [`Request`] on its standard input with an [`Answer`].

mod blueprint;
mod channel;
mod order;

use serde::{Deserialize, Serialize};

pub use crate::blueprint::{Blueprint, Origin};
pub use crate::channel::{Channel, Passed};
pub use crate::order::{Order, Remains};

/// What a jailed monitor is sent. The first is [`Self::Start`].
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Starts the VM.
    Start {
        /// `/dev/kvm`, which the jail cannot open.
        kvm: Passed,
        /// What the VM is made of.
        blueprint: Blueprint,
    },
    /// Has it do something.
    Order(Order),
    /// Asks for its [`Remains`], after waiting this long for its end.
    Examine(std::time::Duration),
}

/// What a jailed monitor sends. Its guest may have taken it over, so none of it is trusted.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The first, which comes unasked once the jail is shut.
    Confined {
        /// Whether the host's kernel has Landlock.
        has_landlock: bool,
    },
    /// To a start or an order.
    Outcome(Result<(), Failure>),
    /// To [`Request::Examine`].
    Remains(Remains),
}

/// A [`caged_vmm::Error`] that can be sent.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Failure {
    /// A snapshot cannot be written, or is refused.
    #[error("{0}")]
    Snapshot(String),
    /// Any other.
    #[error("{0}")]
    Other(String),
}

impl From<caged_vmm::Error> for Failure {
    fn from(error: caged_vmm::Error) -> Self {
        match error {
            caged_vmm::Error::Snapshot(cause) => Self::Snapshot(cause),
            other => Self::Other(other.to_string()),
        }
    }
}
