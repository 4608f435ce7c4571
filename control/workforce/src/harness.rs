//! What a persona works with: its sandbox's settings, its policy, and how its agent is launched.

use caged::{Command, Error, Policy, Sandbox, SandboxBuilder};
use caged_api::{Guardrail, Harness};
use caged_common::{Result, given, set, settings};
use serde_json::json;

/// Each agent's way to take a task without a terminal. The task follows, after `--model`.
const AGENTS: [(&str, &[&str], &str); 6] = [
    (
        "codex",
        &["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"],
        "--",
    ),
    ("aider", &["aider", "--yes-always"], "--message"),
    ("grok", &["grok", "--always-approve"], "-p"),
    ("cline", &["cline", "--provider", "anthropic"], "--"),
    ("continue", &["cn", "--auto"], "-p"),
    ("goose", &["goose", "run", "--no-session", "--provider", "anthropic"], "--text"),
];

const CLAUDE_CODE: &str = "claude-code";

/// No tools of its own, no other server's, and nothing from a repository's settings, whose hooks
/// would run outside the gate. Ours need no leave from it, since the gate decides.
const CLAUDE_FLAGS: [&str; 10] = [
    "--print",
    "--tools=",
    "--strict-mcp-config",
    "--mcp-config",
    r#"{"mcpServers":{"caged":{"type":"http","url":"${CAGED_MCP_URL}"}}}"#,
    "--allowedTools=mcp__caged",
    "--setting-sources=",
    "--settings",
    r#"{"disableAllHooks":true}"#,
    "--disable-slash-commands",
];

/// A call may wait a day for a person, in milliseconds.
const CLAUDE_TOOL_TIMEOUT: &str = "90000000";

/// Whether its agent has only our tools, so that all it does passes the gate.
pub fn enforces_tier(harness: &Harness) -> bool {
    harness.command.is_none() && harness.agent.as_deref() == Some(CLAUDE_CODE)
}

pub fn equip(new: SandboxBuilder, harness: &Harness) -> Result<SandboxBuilder> {
    let new = set(new, harness.agent.clone(), SandboxBuilder::agent);
    let new = set(new, given(harness.template.clone()), SandboxBuilder::template);
    let new = set(new, &harness.env, |new, (name, value)| new.env(name, value));
    settings::apply(new, harness.sandbox.clone().unwrap_or_default())
}

/// The engine judges all but how it is launched.
pub fn check(new: SandboxBuilder, harness: &Harness) -> Result<()> {
    equip(new, harness)?.check()?;
    let texts = [&harness.command, &harness.model, &harness.instructions];
    let is_launched =
        |agent| agent == CLAUDE_CODE || AGENTS.iter().any(|(name, ..)| *name == agent);
    let fault = if texts.into_iter().flatten().any(|it| it.trim().is_empty() || it.contains('\0')) {
        "has an empty command, model or instructions, or a NUL in one; leave that out".into()
    } else if harness.agent.as_deref().is_some_and(|agent| !is_launched(agent)) {
        format!(
            "has no such agent; write {CLAUDE_CODE}, {}",
            AGENTS.map(|(name, ..)| name).join(", ")
        )
    } else if harness.env.keys().any(|name| name.starts_with("CAGED_")) {
        "sets a variable that starts with CAGED_, as only Caged's own do; rename it".into()
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("the harness {fault}")))
}

/// The engine's own parser has the last word on both.
pub fn policy(tools: &[String], guardrails: &[Guardrail]) -> Result<Policy> {
    let policy: Policy = json!({ "rule": guardrails }).to_string().parse()?;
    Ok(policy.granting(tools)?)
}

/// The command that works on a task, and its input. `brief` says who the agent is.
pub fn launch<'a>(
    sandbox: &'a Sandbox,
    harness: &Harness,
    brief: &str,
    task: &str,
) -> (Command<'a>, String) {
    let model = harness.model.as_ref().map(|model| format!("--model={model}"));
    let other = AGENTS.iter().find(|(name, ..)| harness.agent.as_deref() == Some(name));
    match (&harness.command, other) {
        (Some(line), _) => {
            let command = sandbox.shell(line).env("CAGED_TASK", task).env("CAGED_BRIEF", brief);
            (set(command, &harness.model, |it, model| it.env("CAGED_MODEL", model)), String::new())
        }
        (None, Some((_, words, before_task))) => {
            // The brief comes first, so no task can pass for a flag.
            let command = sandbox.command(words[0]).args(&words[1..]).args(model);
            (command.args([before_task, &*format!("{brief}\n\n{task}")]), String::new())
        }
        (None, None) => {
            let command = sandbox.command("claude").args(CLAUDE_FLAGS).args(model);
            let command = command.args(["--append-system-prompt", brief]);
            (command.env("MCP_TOOL_TIMEOUT", CLAUDE_TOOL_TIMEOUT), task.into())
        }
    }
}
