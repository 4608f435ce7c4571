//! A project's `.caged.yaml`. It builds on any system.
//!
//! The file comes with a repository, so it is hostile, and reading it takes nothing else from the
//! host. A [`Project`] and the user's flags make a [`Plan`]. That lists its
//! [requests](Plan::requests), and is [resolved](Plan::resolve) once the user has agreed to them.
//! The [`Ledger`] remembers the answer.

mod config;
mod document;
mod error;
mod ledger;
mod mount;
mod plan;
mod project;
mod section;
mod starter;
mod variables;
mod yaml;

pub use document::read_document;
pub use error::{Error, Remark};
pub use ledger::{Ledger, Origin};
pub use mount::{locate_mount, parse_mount};
pub use plan::{Plan, Source};
pub use project::{Mentions, Project};
pub use starter::write_starter;

/// The file's JSON Schema, for editors.
pub const SCHEMA: &str = include_str!("../caged.schema.json");
