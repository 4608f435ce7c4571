//! Whatever a guest or a model wrote stays text, in every listing and in its JSON.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use caged_scripted::Reply;
use serde_json::json;

use crate::cost::{run, with_script};
use crate::user::{Background, CONTAINER, User, eventually, fail, split, succeed, with_input};

/// A new title, a cleared screen in both spellings, a reversal, a hidden letter and a forged line.
const HOSTILE: &str = "MARK\x1b]0;x\x07\x1b[2J\u{9b}2J\u{202e}\u{2066}\u{e0041}\r\nFORGED";

/// Checks both streams of a command that must have something of [`HOSTILE`] to show.
#[track_caller]
fn assert_inert(user: &User, args: &[&str]) {
    let (_, stdout, stderr) = split(user.caged(args).output().unwrap());
    let shown = stdout + &stderr;
    assert!(shown.contains("MARK"), "{args:?} shows none of it: {shown}");
    let is_live = |char: char| !char.is_ascii_graphic() && char != '\n';
    let live = shown.chars().find(|&char| is_live(char) && HOSTILE.contains(char));
    assert_eq!(live, None, "{args:?}: {shown:?}");
    assert!(!shown.contains("\nFORGED"), "{args:?}: {shown}");
}

#[track_caller]
fn assert_both_inert(user: &User, args: &[&str]) {
    assert_inert(user, args);
    assert_inert(user, &[args, &["--json"]].concat());
}

#[test]
fn names_commands_and_arguments_stay_text() {
    let user = User::with_box(&["--autonomy", "probation"]);
    user.stdout(&["exec", "box", "--", "touch", HOSTILE]);
    assert_both_inert(&user, &["replay", "box"]);
    assert_both_inert(&user, &["logs", "box"]);
    assert_inert(&user, &["exec", "box", "--", HOSTILE]);

    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "a", "version": "1" } });
    let call =
        json!({ "name": "terminal_exec", "arguments": { "command": format!("rm '{HOSTILE}'") } });
    let [hello, call] = [(1, "initialize", hello), (2, "tools/call", call)].map(|(id, method, params)| {
        json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
    });
    let mut agent = Background::start(user.caged(&["mcp", "box"]).stdin(Stdio::piped()));
    let requests = format!("{hello}\n{call}\n");
    agent.0.stdin.as_mut().unwrap().write_all(requests.as_bytes()).unwrap();
    eventually(|| user.json(&["approvals"])[0].is_object());
    assert_both_inert(&user, &["approvals"]);
    let id = user.json(&["approvals"])[0]["id"].as_str().unwrap().to_owned();
    assert_inert(&user, &["approvals", "show", &id]);
    user.stdout(&["destroy", "box"]);
}

#[test]
fn the_output_of_a_set_up_or_a_stage_stays_text() {
    let user = User::new();
    fs::create_dir(user.home()).unwrap();
    fs::write(user.home().join("config.toml"), "server.isolation = 'container'").unwrap();
    let script = format!("printf %s '{HOSTILE}'; exit 1");
    let flags = ["--init-script", &script];
    assert_inert(&user, &[&CONTAINER[..], &flags].concat());
    assert_both_inert(&user, &["replay"]);

    let stage = json!({ "name": "a", "command": script });
    let defaults = json!({ "sandbox": { "network_mode": "none" } });
    let pipeline = json!({ "name": "p", "defaults": defaults, "stages": [stage] }).to_string();
    fail(with_input(&mut user.caged(&["pipeline", "run", "-f", "-", "--wait"]), pipeline));
    assert_inert(&user, &["pipeline", "logs", "p"]);
}

#[test]
fn a_prompt_a_reply_and_a_models_name_stay_text() {
    caged_netns::test("hostile::a_prompt_a_reply_and_a_models_name_stay_text", || {
        let (user, _model) = with_script(|_| Reply::text(HOSTILE).and_tool(HOSTILE, json!({})));
        let message = json!({ "role": HOSTILE, "content": HOSTILE });
        let request = json!({ "model": HOSTILE, "max_tokens": 9, "messages": [message] });
        let ask = r#"curl -sSf -o /dev/null https://api.anthropic.com/v1/messages \
            -H "x-api-key: $ANTHROPIC_API_KEY" -d @-"#;
        succeed(with_input(&mut run(&user, &[], ask), request.to_string()));

        let events = user.stdout(&["replay", "--json"]);
        let call = 1 + events.lines().position(|it| it.contains(r#""type":"llm_call""#)).unwrap();
        assert_both_inert(&user, &["replay", "--call", &call.to_string()]);
        for listing in ["replay", "receipt", "usage"] {
            assert_both_inert(&user, &[listing]);
        }
        assert_inert(&user, &["sessions", "--json"]);
    });
}
