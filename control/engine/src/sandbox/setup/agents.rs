//! The steps that install coding agents.

use super::packages::Task;
use crate::error::Result;
use crate::sandbox::agents::{self, Agent, Source};

const INSTALL: &str = include_str!("agent.sh");

/// Runtimes come first: that an image cannot have one is soon known.
pub fn tasks(names: &[String]) -> Result<Vec<Task>> {
    let mut agents = names.iter().map(|name| agents::find(name)).collect::<Result<Vec<_>>>()?;
    agents.sort_by_key(|agent| (agent.source != Source::Pip, agent.name));
    let runtimes = agents.iter().map(|it| task(it, "runtime", format!("what {} runs on", it.name)));
    Ok(runtimes.chain(agents.iter().map(|it| task(it, "agent", it.package.into()))).collect())
}

fn task(agent: &Agent, stage: &str, what: String) -> Task {
    let source = match agent.source {
        Source::Npm => "npm",
        Source::Pip => "pip",
    };
    let (path, settings) = agent.settings.unwrap_or_default();
    let args = [stage, agent.program, source, agent.package, path, settings];
    Task { name: "installing the agent", what, script: INSTALL, args: args.map(Into::into).into() }
}
