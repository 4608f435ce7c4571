//! Reading and checking the record, and the host.

use std::fs;

use serde_json::Value;

use crate::user::{User, split};

fn after(script: &str) -> User {
    let user = User::new();
    assert!(user.sh(&["--name", "job"], script).status().unwrap().success());
    user
}

#[test]
fn json_has_the_contracts_fields() {
    let user = after("touch a");
    let receipt = user.json(&["receipt", "job"]);
    let figures = ["tokens_in", "tokens_out", "llm_cost", "trust_score", "trust_lowest"];
    assert_eq!(figures.map(|name| receipt[name].as_u64()), [0, 0, 0, 100, 100].map(Some));
    assert!(receipt["compute_cost"].as_f64() > Some(0.0));
    assert_eq!(receipt["total_cost"], receipt["compute_cost"]);
    let replay = user.stdout(&["replay", receipt["sandbox_id"].as_str().unwrap(), "--json"]);
    let events: Vec<Value> =
        replay.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(receipt["event_count"], events.len());
    for (event, sequence) in events.iter().zip(1..) {
        let fields: Vec<_> = event.as_object().unwrap().keys().collect();
        assert_eq!(
            fields,
            ["data", "duration_ms", "id", "sequence", "session_id", "source", "timestamp", "type"]
        );
        assert_eq!(event["sequence"], sequence);
    }
    assert_eq!(user.json(&["sessions"])[0]["id"], receipt["session_id"]);
}

#[test]
fn a_guests_names_cannot_steer_the_terminal_or_forge_a_line() {
    let user = after(r#"touch "$(printf 'a\033[2J\n   99 forged')""#);
    let replay = user.stdout(&["replay"]);
    assert!(replay.contains(r"a\u{1b}[2J\n   99 forged") && !replay.contains('\x1b'), "{replay}");
}

#[test]
fn gits_own_changes_are_counted_but_a_hook_is_shown() {
    let user = after("git init -q; git config --file .git/hooks/pre-commit a.b c");
    let replay = user.stdout(&["replay"]);
    assert!(replay.contains("of git's own changes") && !replay.contains(".git/HEAD"), "{replay}");
    assert!(replay.contains("-> /workspace/.git/hooks/pre-commit"), "{replay}");
    assert!(user.stdout(&["replay", "--all"]).contains(".git/HEAD"));
}

#[test]
fn a_program_that_calls_itself_git_is_shown_for_what_it_is() {
    let replay = after("mkdir .git; bash -c \"exec -a git touch .git/config\"").stdout(&["replay"]);
    assert!(replay.contains("[/usr/bin/touch, in /workspace]"), "{replay}");
    assert!(replay.contains("/workspace/.git/config  [by touch"), "{replay}");
}

#[test]
fn verify_takes_a_saved_receipt_and_fails_after_tampering() {
    let user = after("touch a");
    let saved = user.0.path().join("receipt.json");
    let utf16 = format!("\u{feff}{}", user.stdout(&["receipt", "--json"]));
    fs::write(&saved, utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert!(user.stdout(&["verify", "--receipt", saved.to_str().unwrap()]).contains("verifies"));

    let database = rusqlite::Connection::open(user.home().join("caged.db")).unwrap();
    database.execute("UPDATE events SET data = replace(data, 'touch', 'echo')", []).unwrap();
    let (code, _, stderr) = split(user.caged(&["verify", "job"]).output().unwrap());
    assert!(code == Some(1) && stderr.contains("event 2 was altered"), "{stderr}");
}

#[test]
fn an_unknown_id_is_named() {
    let (code, _, stderr) = split(User::new().caged(&["replay", "x' OR 1=1"]).output().unwrap());
    assert!(code == Some(1) && stderr.contains("no session or sandbox matches"), "{stderr}");
}

#[test]
fn doctor_names_the_mend_for_missing_tools() {
    let user = User::new();
    let mut doctor = user.caged(&["doctor", "--json"]);
    let (code, stdout, _) =
        split(doctor.env("PATH", "").env("CAGED_CACHE", user.0.path()).output().unwrap());
    let checks: Vec<Value> = serde_json::from_str(&stdout).unwrap();
    let template = checks.iter().find(|check| check["name"] == "template").unwrap();
    assert!(
        template["detail"].as_str().unwrap().contains("apt-get install mmdebstrap"),
        "{template}"
    );
    assert_eq!((code, user.sandbox_folders()), (Some(1), 0));
}
