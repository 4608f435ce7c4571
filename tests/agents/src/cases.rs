//! For each agent: how it is started, what the model answers, and what that must cost.

use caged_scripted::{Reply, Usage};
use serde_json::json;

pub struct Case {
    pub agent: &'static str,
    /// Those of `caged run` that make its image.
    pub flags: &'static [&'static str],
    /// The task follows.
    pub command: &'static [&'static str],
    pub provider: Provider,
    pub model: &'static str,
    pub project: Project,
    /// The model's answers, in order.
    pub script: fn() -> Vec<Reply>,
    /// What each of them reports.
    pub usage: Usage,
    /// What they cost together, in millionths of a dollar, worked out from the provider's prices.
    pub micros: u64,
}

pub struct Provider {
    pub host: &'static str,
    pub secret: &'static str,
}

/// A function that subtracts where it should add, and a test that says so.
pub struct Project {
    pub init_script: &'static str,
    pub file: &'static str,
    /// How the test's arguments end.
    pub test: &'static str,
}

pub const ANTHROPIC: Provider = Provider { host: "api.anthropic.com", secret: "ANTHROPIC_API_KEY" };
const OPENAI: Provider = Provider { host: "api.openai.com", secret: "OPENAI_API_KEY" };
const XAI: Provider = Provider { host: "api.x.ai", secret: "XAI_API_KEY" };
pub const PROVIDERS: [Provider; 3] = [ANTHROPIC, OPENAI, XAI];

/// Four agents share an image, which also tries several at once, and a template that has Node.
const TOGETHER: &[&str] = &["--agents", "grok,cline,continue,goose", "--template", "node"];

const SUM_JS: &str = "/workspace/sum.js";
const NODE: Project = Project {
    init_script: r#"echo 'exports.sum = (a, b) => a - b;' > sum.js
echo 'require("assert").equal(require("./sum").sum(2, 3), 5);' > sum.test.js
echo '{"name": "sum", "scripts": {"test": "node --test"}}' > package.json"#,
    file: SUM_JS,
    test: "node --test",
};
const PYTHON: Project = Project {
    init_script: r"printf 'def add(a, b):\n    return a - b\n' > sums.py
printf 'import unittest, sums\nclass Sums(unittest.TestCase):\n    def test_add(self):\n' > test_sums.py
echo '        self.assertEqual(sums.add(2, 3), 5)' >> test_sums.py",
    file: "/workspace/sums.py",
    test: "-m unittest",
};

/// It costs $3 a million tokens in, $15 out, $0.30 read, $3.75 written, and $6 written for an hour.
const SONNET: &str = "claude-sonnet-4-6";

/// On Sonnet: 3,000 x 3 + 100 x 15 = 10,500.
const UNCACHED: Usage = Usage {
    input: 3000,
    cache_read: 0,
    cache_write: 0,
    cache_write_long: 0,
    output: 100,
    reasoning: 0,
};

pub fn all() -> Vec<Case> {
    vec![claude_code(), codex(), aider(), grok(), cline(), continue_cli(), goose()]
}

fn done() -> Reply {
    Reply::text("The test passes.")
}

fn claude_code() -> Case {
    Case {
        agent: "claude-code",
        flags: &["--agents", "claude-code"],
        command: &["claude", "--model", SONNET, "--dangerously-skip-permissions", "-p"],
        provider: ANTHROPIC,
        model: SONNET,
        project: NODE,
        script: || {
            let edit = json!({"file_path": SUM_JS, "old_string": "a - b", "new_string": "a + b"});
            vec![
                Reply::tool("Read", json!({"file_path": SUM_JS})),
                Reply::tool("Edit", edit).gzip(),
                Reply::tool("Bash", json!({"command": "npm test"})),
                done(),
            ]
        },
        usage: Usage {
            input: 10,
            cache_read: 20_000,
            cache_write: 400,
            cache_write_long: 1000,
            output: 200,
            reasoning: 0,
        },
        // 4 x (10 x 3 + 20,000 x 0.3 + 400 x 3.75 + 1,000 x 6 + 200 x 15) = 4 x 16,530
        micros: 66_120,
    }
}

fn codex() -> Case {
    const PATCH: &str = "\
*** Begin Patch
*** Update File: sum.js
@@
-exports.sum = (a, b) => a - b;
+exports.sum = (a, b) => a + b;
*** End Patch
";
    Case {
        agent: "codex",
        flags: &["--agents", "codex"],
        command: &[
            "codex",
            "exec",
            "--model",
            "gpt-5.5",
            "--skip-git-repo-check",
            "--dangerously-bypass-approvals-and-sandbox",
        ],
        provider: OPENAI,
        model: "gpt-5.5",
        project: NODE,
        script: || {
            let test = json!({"cmd": "npm test", "yield_time_ms": 30_000});
            vec![
                Reply::tool("apply_patch", PATCH.into()),
                Reply::tool("exec_command", test),
                done(),
            ]
        },
        usage: Usage { input: 2000, cache_read: 8000, output: 300, reasoning: 100, ..UNCACHED },
        // At $5 in, $0.50 read and $30 out: 3 x (2,000 x 5 + 8,000 x 0.5 + 300 x 30) = 3 x 23,000
        micros: 69_000,
    }
}

/// Aider has no tools. It runs the test after each edit, and the first edit here is wrong.
fn aider() -> Case {
    fn replace(old: &str, new: &str) -> Reply {
        let [start, middle, end] = ["<", "=", ">"].map(|mark| mark.repeat(7));
        Reply::text(format!(
            "sums.py\n```python\n{start} SEARCH\n    return {old}\n{middle}\n    return {new}\n\
             {end} REPLACE\n```\n"
        ))
    }
    Case {
        agent: "aider",
        flags: &["--agents", "aider"],
        command: &[
            "aider",
            "--model",
            "gpt-4o",
            "--yes-always",
            "--no-auto-commits",
            "--auto-test",
            "--test-cmd",
            "python -B -m unittest",
            "sums.py",
            "--message",
        ],
        provider: OPENAI,
        model: "gpt-4o",
        project: PYTHON,
        script: || vec![replace("a - b", "a * b"), replace("a * b", "a + b")],
        usage: Usage { input: 2000, cache_read: 1024, ..UNCACHED },
        // At $2.50 in, $1.25 read and $10 out: 2 x (2,000 x 2.5 + 1,024 x 1.25 + 100 x 10) = 2 x 7,280
        micros: 14_560,
    }
}

fn grok() -> Case {
    Case {
        agent: "grok",
        flags: TOGETHER,
        command: &["grok", "--model", "grok-4.3", "--always-approve", "-p"],
        provider: XAI,
        model: "grok-4.3",
        project: NODE,
        script: || {
            let edit = json!({"file_path": SUM_JS, "old_string": "a - b", "new_string": "a + b"});
            let test = json!({"command": "npm test", "description": "Run the test"});
            vec![
                Reply::tool("read_file", json!({"target_file": SUM_JS})),
                Reply::tool("search_replace", edit),
                Reply::tool("run_terminal_command", test),
                done(),
            ]
        },
        usage: Usage { input: 1000, cache_read: 5000, output: 400, reasoning: 150, ..UNCACHED },
        // At $1.25 in, $0.20 read and $2.50 out: 4 x (1,000 x 1.25 + 5,000 x 0.2 + 400 x 2.5) = 4 x 3,250
        micros: 13_000,
    }
}

fn cline() -> Case {
    Case {
        agent: "cline",
        flags: TOGETHER,
        command: &["cline", "--provider", "anthropic", "--model", SONNET],
        provider: ANTHROPIC,
        model: SONNET,
        project: NODE,
        script: || {
            let end = json!({"summary": "The function adds now.", "verified": true});
            vec![
                Reply::tool(
                    "editor",
                    json!({"path": SUM_JS, "old_text": "a - b", "new_text": "a + b"}),
                ),
                Reply::tool("run_commands", json!({"commands": ["npm test"]})),
                Reply::tool("submit_and_exit", end),
            ]
        },
        usage: UNCACHED,
        // 3 x 10,500
        micros: 31_500,
    }
}

fn continue_cli() -> Case {
    Case {
        agent: "continue",
        flags: TOGETHER,
        command: &["cn", "--auto", "-p"],
        provider: ANTHROPIC,
        model: SONNET,
        project: NODE,
        script: || {
            let edits = [json!({"old_string": "a - b", "new_string": "a + b"})];
            vec![
                Reply::tool("Read", json!({"filepath": SUM_JS})),
                Reply::tool("MultiEdit", json!({"file_path": SUM_JS, "edits": edits})),
                Reply::tool("Bash", json!({"command": "npm test"})),
                done(),
            ]
        },
        usage: UNCACHED,
        // 4 x 10,500
        micros: 42_000,
    }
}

fn goose() -> Case {
    Case {
        agent: "goose",
        flags: TOGETHER,
        command: &["goose", "run", "--provider", "anthropic", "--model", SONNET, "--text"],
        provider: ANTHROPIC,
        model: SONNET,
        project: NODE,
        script: || {
            vec![
                Reply::tool("edit", json!({"path": SUM_JS, "before": "a - b", "after": "a + b"})),
                Reply::tool("shell", json!({"command": "npm test"})),
                done(),
            ]
        },
        usage: UNCACHED,
        // 3 x 10,500
        micros: 31_500,
    }
}
