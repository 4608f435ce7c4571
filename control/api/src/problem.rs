//! Errors, and answers that take long.

use std::fmt;

use crate::messages;

/// The `Accept` that asks a long request for [`Update`]s, one to a line, in place of one answer.
pub const UPDATES: &str = "application/x-ndjson";

messages! {
    /// An error, as in RFC 7807.
    pub struct Problem {
        /// A URI for the kind of error.
        #[serde(rename = "type")]
        pub kind: String,
        /// The status, in words.
        pub title: String,
        /// The HTTP status.
        pub status: u16,
        /// The cause and, where there is one, the mend.
        pub detail: String,
        /// The same as `detail`, for older clients.
        pub error: String,
        /// The same for programs.
        pub reason: Reason,
        /// The last lines of a failed guest's console, or of a failed set-up step.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub output: Option<String>,
    }

    /// Why a request failed.
    pub struct Reason {
        /// Such as `invalid`, `unauthorized`, `forbidden`, `not_found`, `wrong_state`, `capacity`,
        /// `plan_limit_reached`, `over_budget`, `rate_limited`,
        /// `setup_failed`, `snapshot_refused`, `program_not_found`, `program_not_executable`,
        /// `tampered`, `unsupported` or `internal`.
        pub code: String,
        /// The same as the problem's `detail`.
        pub message: String,
        /// What would lift a plan's limit.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub action: Option<String>,
    }
}

/// One line of a long request's answer. The last is `done` or `failed`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Update<T> {
    /// A step begins, and the one before it is over.
    Step {
        /// What it does.
        name: String,
    },
    /// The current step has come this far.
    Advance {
        /// The work that is done, in a unit of the step's choosing.
        done: u64,
        /// All of the step's work.
        total: u64,
    },
    /// A set-up step printed something. It comes from the guest, and may be hostile.
    Output {
        /// One line, without its end.
        line: String,
    },
    /// The work succeeded.
    Done {
        /// The answer that the request would have had.
        result: T,
    },
    /// The work failed.
    Failed {
        /// Why.
        problem: Problem,
    },
    /// Nothing new, or a kind that this client does not know.
    #[serde(other)]
    Alive,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Problem {}
