//! `caged mcp`, the policy, and an outside agent's calls to models.

use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::cost::{KEY, with_model};
use crate::user::{User, succeed, with_input};

#[test]
fn published_mcp_clients_write_test_commit_and_wait_for_a_person() {
    let user = User::new();
    // The server must start with this environment.
    user.stdout(&["list"]);
    let mut python = Command::new("python3");
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/sdk/test_mcp.py"));
    python.env_clear().envs(env::vars_os().filter(|(name, _)| name == "PATH"));
    python.env(
        "PYTHONPATH",
        env::var_os("CAGED_TEST_SDK").expect("`cargo xtask test` installs them"),
    );
    succeed(python.env("CAGED", env!("CARGO_BIN_EXE_caged")).env("CAGED_HOME", user.home()));
}

#[test]
fn piped_requests_are_answered_whatever_comes_between_them() {
    let user = User::with_box(&[]);
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "a", "version": "1" } });
    let call = json!({ "name": "terminal_exec", "arguments": { "command": "echo hi" } });
    let [hello, call] = [(1, "initialize", hello), (2, "tools/call", call)].map(|(id, method, params)| {
        json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
    });
    let input = format!("{hello}\r\n\nnonsense\n{}\n{call}", "x".repeat(20 << 20));
    let output = succeed(with_input(&mut user.caged(&["mcp", "box"]), input));
    let answers: Vec<Value> = output.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!([&answers[1]["error"]["code"], &answers[2]["error"]["code"]], [-32700, -32600]);
    assert_eq!(answers[3]["result"]["content"][0]["text"], "hi\n");
    assert!(user.error(&["mcp", "box", "--cpus", "4"]).contains("has its settings"));
}

#[test]
fn a_policy_is_set_shown_and_kept_when_the_next_is_wrong() {
    let user = User::with_box(&["--autonomy", "probation"]);
    let file = user.0.path().join("policy.toml");
    let set = |text: &str| {
        fs::write(&file, text).unwrap();
        ["policy", "set", file.to_str().unwrap()]
    };
    user.stdout(&set("\u{feff}[[rule]]\r\nid = 'web'\r\naction = 'deny'\r\ntools = ['http_*']"));
    assert!(user.error(&set("\n[[rule]]\nid = web")).contains("line 3"));
    assert!(user.error(&set("")).contains("is empty"));
    let shown = user.stdout(&["policy", "show"]);
    assert!(shown.contains("\"http_*\""), "{shown}");
    user.stdout(&set(&shown));
    assert!(
        user.error(&set(&user.stdout(&["policy", "show", "trusted"]))).contains("only restrict")
    );
    user.stdout(&["policy", "clear"]);
    assert_eq!(user.stdout(&["policy", "show"]), "");

    assert_eq!(user.stdout(&["autonomy", "box"]), "probation\n");
    assert_eq!(user.stdout(&["autonomy", "box", "trusted"]), "trusted\n");
    assert!(user.stdout(&["replay", "box"]).contains("running: autonomy trusted"));
}

#[test]
fn an_outside_agent_spends_its_sandboxs_budget_with_a_key_that_it_never_sees() {
    caged_netns::test(
        "gate::an_outside_agent_spends_its_sandboxs_budget_with_a_key_that_it_never_sees",
        || {
            let (user, model) = with_model();
            let flags = [
                "--name",
                "box",
                "--secrets",
                "ANTHROPIC_API_KEY",
                "--budget",
                "0.08",
                "--on-budget",
                "pause",
            ];
            user.stdout(&[&crate::user::CONTAINER[..], &flags].concat());
            let made = user.json(&["keys", "agent", "box"]);
            let (key, urls) = (made["key"].as_str().unwrap(), &made["llm_base_urls"]);
            let ask = |provider: &str, headers: &[String]| {
                let body = json!({ "model": "claude-sonnet-4-6", "max_tokens": 99, "stream": true, "messages": [] });
                let mut curl = Command::new("curl");
                curl.env_clear().args(["-sS", "-w", "%{http_code}", "-d", &body.to_string()]);
                curl.args(headers.iter().flat_map(|header| ["-H", header]));
                succeed(curl.arg(format!("{}/v1/messages", urls[provider].as_str().unwrap())))
            };
            let as_its_key = [format!("x-api-key: {key}")];
            assert!(ask("openai", &as_its_key).contains("no secret for this provider"));
            let streamed = ask("anthropic", &as_its_key);
            assert!(streamed.contains("message_stop") && streamed.ends_with("200"), "{streamed}");
            let beside_its_own = [format!("caged-key: {key}"), format!("x-api-key: {KEY}")];
            assert!(ask("anthropic", &beside_its_own).ends_with("200"));
            assert!(ask("anthropic", &as_its_key).ends_with("402"));

            assert_eq!(Vec::from_iter(model.calls().iter().flat_map(|call| call.keys())), [KEY; 2]);
            let receipt = user.json(&["receipt", "box"]);
            assert_eq!(
                [&receipt["llm_cost"], &receipt["trust_score"]],
                [&json!(0.09), &json!(100)]
            );
        },
    );
}
