//! Judges what a sandbox's workload does: events in, at most one [`Verdict`] out for each.
//!
//! It does no I/O and reads no clock. Every event is hostile, so each table has a limit, and one
//! that is full forgets its oldest entry. `docs/trust.md` has the rules.

mod command;
mod custom;
mod event;
mod invocation;
mod judge;
mod ledger;
mod names;
mod packages;
mod paths;
mod pipes;
mod program;
mod recent;
mod rule;

pub use self::command::would_destroy;
pub use self::custom::{CustomRule, RuleFile, RuleFileError};
pub use self::event::{Event, Exemption, FileAction, Flow, ProgramId, Start};
pub use self::judge::Judge;
pub use self::packages::MANIFESTS;
pub use self::paths::{is_public, resolve};
pub use self::rule::Verdict;
