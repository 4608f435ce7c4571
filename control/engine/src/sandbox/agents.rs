//! The coding agents that a sandbox can be made with.

use super::SandboxBuilder;
use crate::SecretInfo;
use crate::error::{Error, Result};

/// Gives the builder all that its agents need, and their names in their usual spelling.
pub fn apply(builder: &mut SandboxBuilder, _stored: &[SecretInfo]) -> Result<()> {
    match builder.agents.first() {
        Some(name) => Err(Error::Unsupported(format!("the agent {name:?} is not supported yet"))),
        None => Ok(()),
    }
}

/// The agent that a program is, if any.
pub fn recognise(_argv: &[String], _executable: Option<&str>) -> Option<&'static str> {
    None
}
