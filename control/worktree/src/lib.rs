//! Copies a git working tree into a sandbox, and brings its work back as a branch.
//!
//! Both sides run their own `git`, and only packs of objects pass between them. So the two share no
//! files, and the sandbox is whatever a [`Runner`] reaches. The crate builds on any system.
//!
//! The guest is hostile. All that the host takes from it is one pack and one commit's id for each
//! repository, and it checks those in quarantine. Errors and notices may hold the guest's text.
//!
//! Refs in the sandbox hold all the state. Chief among them:
//!
//! - `refs/caged/base`: its files as they were copied in, or as a push left them.
//! - `refs/caged/pulled`: what was last brought back. The next pull descends from it, so the
//!   user's branch only ever moves forward.

mod copy;
mod error;
mod git;
mod history;
mod include;
mod index;
mod kinship;
mod leftovers;
mod pull;
mod push;
mod runner;
mod snapshot;
mod transfer;
mod tree;
mod workspace;

pub use copy::Revision;
pub use error::{Error, Side};
pub use pull::{Outcome, Pulled, Work};
pub use runner::{Exit, Local, Process, Runner};
pub use tree::Tree;
pub use workspace::Workspace;
