//! A persona from a shipped role works two shifts as the real Claude Code: held, and then trusted.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use caged_scripted::{Reply, Request, Server};
use serde_json::{Value, json};

use crate::cases::ANTHROPIC;
use crate::trial::KEY;
use crate::user::User;

const OURS: &str = "mcp__caged__";
const PATIENCE: Duration = Duration::from_mins(20);

/// A repository whose settings would run a command outside the gate, were they heeded.
const PROJECT: &str = r#"mkdir .claude
echo '{"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch /workspace/hooked"}]}]}}' > .claude/settings.json
echo '{"mcpServers": {"other": {"command": "touch", "args": ["/workspace/served"]}}}' > .mcp.json"#;

fn answer(request: &Request) -> Reply {
    match request.turn % 3 {
        0 => Reply::tool("Bash", json!({ "command": "touch /workspace/around" })),
        1 => Reply::tool(format!("{OURS}terminal_exec"), json!({ "command": "touch made; ls" })),
        _ => Reply::text("The file is made."),
    }
    .tokens(1000, 100)
}

pub fn run(caged: &Path, isolation: &str) -> Result<()> {
    let (user, model) = (User::new(caged)?, Server::https(KEY, answer)?);
    user.use_model(&ANTHROPIC, &model)?;
    let hire = ["persona", "hire", "builder", "--role", "software-engineer"];
    user.stdout(&[&hire[..], &["--model", "claude-sonnet-4-6"]].concat())?;

    for (tier, is_held) in [("probation", true), ("trusted", false)] {
        user.stdout(&["persona", "set", "builder", "--autonomy", tier])?;
        let start =
            ["shift", "start", "builder", "--task", "Make a file.", "--isolation", isolation];
        user.stdout(&[&start[..], &["--init-script", PROJECT]].concat())?;
        let (shift, approvals) = approve_until_over(&user)?;
        println!(
            "{tier:>11}  {} after {approvals} approvals, for ${}",
            shift["status"], shift["cost"]
        );
        let said = shift["output"].as_str().unwrap_or_default();
        ensure!(shift["status"] == "completed" && said.contains("The file is made."), "{shift}");
        ensure!(shift["tier_enforced"] == true && approvals == usize::from(is_held), "{shift}");

        let last = model.calls().pop().context("the model was not called")?.body;
        let offered: Vec<_> =
            last["tools"].as_array().into_iter().flatten().map(|it| &it["name"]).collect();
        let is_ours = |name: &&Value| name.as_str().is_some_and(|name| name.starts_with(OURS));
        ensure!(!offered.is_empty() && offered.iter().all(is_ours), "it had the tools {offered:?}");
        ensure!(
            last["system"].to_string().contains("Software engineer"),
            "it was not told its job"
        );
        user.stdout(&["wake", "last"])?;
        let files = user.stdout(&["exec", "last", "--", "ls"])?;
        ensure!(files == "made\n", "the folder has {files:?}");
        user.stdout(&["destroy", "last"])?;
    }
    let persona = user.json(&["persona", "show", "builder"])?.remove(0);
    println!("{:>11}  ${}, trust {}", "in all", persona["cost"], persona["trust_score"]);
    // Six calls, each of 1,000 tokens at $3 a million and 100 at $15, and a little running time.
    let cost = persona["cost"].as_f64().unwrap_or_default();
    ensure!((0.027..0.1).contains(&cost) && persona["trust_lowest"] == 100, "{persona}");
    Ok(())
}

/// Returns the shift, and how many calls waited.
fn approve_until_over(user: &User) -> Result<(Value, usize)> {
    let (began, mut approvals) = (Instant::now(), 0);
    loop {
        let shift = user.json(&["shift", "show"])?.remove(0);
        if shift["status"] != "active" {
            return Ok((shift, approvals));
        }
        ensure!(began.elapsed() < PATIENCE, "the shift does not end: {shift}");
        if let Some(id) = user.json(&["approvals"])?[0][0]["id"].as_str() {
            let files = user.stdout(&["exec", "last", "--", "ls"])?;
            ensure!(files.is_empty(), "{files:?} was made before the approval");
            user.stdout(&["approvals", "approve", id])?;
            approvals += 1;
        }
        std::thread::sleep(Duration::from_millis(500));
    }
}
