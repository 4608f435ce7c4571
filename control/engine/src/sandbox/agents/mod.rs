//! The coding agents that a sandbox can be made with.

mod catalog;

use self::catalog::{AGENTS, Provider};
pub use self::catalog::{Agent, Source};
use super::SandboxBuilder;
use crate::error::{Error, Result};
use crate::{Network, SecretInfo};

const MEMORY_MIB: u32 = 1024;

/// Debian 13, which `minimal` is, has no Python that is old enough.
const PYTHON_TEMPLATE: &str = "python";

/// Checks the builder's agents, and its network, to which they add their providers.
pub fn check(builder: &SandboxBuilder) -> Result<()> {
    let agents = builder.agents.iter().map(|name| find(name)).collect::<Result<Vec<_>>>()?;
    match (&builder.network, agents.first()) {
        (Some(Network::None), Some(agent)) => Err(Error::Invalid(format!(
            "{} must reach its model, and the network mode is none; the mode allowlist lets it \
             reach that alone",
            agent.name
        ))),
        (Some(Network::Allowlist(entries)), Some(_)) if entries.is_empty() => Ok(()),
        (network, _) => network.iter().try_for_each(|network| network.policy().map(drop)),
    }
}

/// Gives the builder all that its agents need, and their names in their usual spelling.
pub fn apply(builder: &mut SandboxBuilder, stored: &[SecretInfo]) -> Result<()> {
    let mut agents = Vec::<&Agent>::new();
    for name in &builder.agents {
        let agent = find(name)?;
        if agents.iter().all(|listed| listed.name != agent.name) {
            agents.push(agent);
        }
    }
    builder.agents = agents.iter().map(|agent| agent.name.into()).collect();
    for agent in agents {
        equip(builder, agent, stored)?;
    }
    Ok(())
}

/// The agent of this name, or whose program has it.
pub fn find(name: &str) -> Result<&'static Agent> {
    let spelt = name.trim().to_ascii_lowercase();
    AGENTS.iter().find(|agent| spelt == agent.name || spelt == agent.program).ok_or_else(|| {
        let names = AGENTS.each_ref().map(|agent| agent.name).join(", ");
        Error::Invalid(format!("there is no agent {name:?}; the agents are {names}"))
    })
}

/// The agent that a program is, if any.
pub fn recognise(argv: &[String], executable: Option<&str>) -> Option<&'static str> {
    let mut words = argv.iter().map(|word| file_name(word));
    let first = words.next();
    let is_interpreter = first.is_some_and(|name| name == "node" || name.starts_with("python"));
    let script = words.find(|word| *word != "-m").filter(|_| is_interpreter);
    let names = [first, script, executable.map(file_name)];
    AGENTS.iter().find(|agent| names.contains(&Some(agent.program))).map(|agent| agent.name)
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

fn equip(builder: &mut SandboxBuilder, agent: &Agent, stored: &[SecretInfo]) -> Result<()> {
    for Key { provider, variable, secret } in keys(agent, &builder.secrets, stored)? {
        let placeholder = builder.spec.grant(secret)?;
        set_unless_given(builder, variable, &placeholder);
        if let Some(Network::Allowlist(entries)) = &mut builder.network
            && entries.iter().all(|entry| entry != provider.host)
        {
            entries.push(provider.host.into());
        }
    }
    for (name, value) in agent.env {
        set_unless_given(builder, name, value);
    }
    builder.spec.known_hosts.extend(agent.side_hosts.iter().map(|&host| host.into()));
    builder.size.memory_mib = builder.size.memory_mib.max(MEMORY_MIB);
    if agent.source == Source::Pip {
        builder.template.get_or_insert_with(|| PYTHON_TEMPLATE.into());
    }
    Ok(())
}

fn set_unless_given(builder: &mut SandboxBuilder, name: &str, value: &str) {
    if builder.spec.env.iter().all(|(given, _)| given != name) {
        builder.spec.env.push((name.into(), value.into()));
    }
}

struct Key {
    provider: &'static Provider,
    /// Where the agent looks for it.
    variable: &'static str,
    /// What it is stored as.
    secret: &'static str,
}

/// Those of the agent's keys that the sandbox names or, if it names none, those that are stored.
fn keys(agent: &Agent, named: &[String], stored: &[SecretInfo]) -> Result<Vec<Key>> {
    let among = |names: Vec<&str>| {
        let keys = agent.providers.iter().filter_map(|(provider, variable)| {
            let secret = provider.secrets.iter().find(|secret| names.contains(secret))?;
            Some(Key { provider, variable, secret })
        });
        Some(keys.collect::<Vec<_>>()).filter(|keys| !keys.is_empty())
    };
    among(named.iter().map(String::as_str).collect())
        .or_else(|| among(stored.iter().map(|secret| secret.name.as_str()).collect()))
        .ok_or_else(|| missing_key(agent))
}

fn missing_key(agent: &Agent) -> Error {
    let mut names = agent.providers.iter().flat_map(|(provider, _)| provider.secrets.first());
    let usual = names.next().copied().unwrap_or_default();
    let others: String = names.map(|name| format!(", or {name}")).collect();
    Error::Invalid(format!(
        "{} needs an API key, and none is stored; run `caged secrets set {usual}`{others}",
        agent.name
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_recognised_by_what_runs_and_not_by_what_is_mentioned() {
        for (line, agent) in [
            ("claude -p hello", Some("claude-code")),
            ("node /usr/local/bin/cn -p hello", Some("continue")),
            ("/opt/bin/python3.11 /usr/local/bin/aider", Some("aider")),
            ("python -m aider", Some("aider")),
            ("echo claude", None),
            ("node build.js codex", None),
            ("", None),
        ] {
            let argv: Vec<_> = line.split_whitespace().map(String::from).collect();
            assert_eq!(recognise(&argv, None), agent, "{line}");
        }
        assert_eq!(recognise(&[], Some("/vendor/bin/codex")), Some("codex"));
    }
}
