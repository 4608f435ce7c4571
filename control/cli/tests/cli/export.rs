//! `caged export`, and `caged verify` of what it wrote.

use std::fs;

use serde_json::Value;

use crate::cost::{run, with_model};
use crate::user::{User, fail, succeed, with_input};

fn after(script: &str) -> User {
    let user = User::new();
    succeed(&mut user.sh(&["--name", "job", "--network", "none"], script));
    user
}

#[test]
fn an_export_verifies_anywhere_with_its_key_and_not_once_it_is_changed() {
    let user = after("echo kept > a");
    let path = user.0.path().join("job.jsonl");
    let file = path.to_str().unwrap();
    assert_eq!(user.stdout(&["export", "job", "-o", file]), format!("{file}\n"));
    assert!(user.error(&["export", "job", "-o", file]).contains("--force"));
    let export = fs::read_to_string(file).unwrap();
    assert_eq!(user.stdout(&["export", "job", "--format", "jsonl"]), export);
    assert!(user.stdout(&["verify", file]).contains("verifies"));
    fs::write(user.0.path().join("copy"), &export).unwrap();
    assert!(succeed(user.caged(&["verify", "copy"]).current_dir(&user.0)).contains("verifies"));

    let (auditor, receipt) = (User::new(), user.json(&["receipt"]));
    let key = receipt["public_key"].as_str().unwrap();
    assert!(auditor.error(&["verify", file]).contains("--key"));
    assert!(auditor.stdout(&["verify", file, "--key", key]).contains("verifies"));

    let changed = export.replace("echo kept", "echo lost");
    let complaint = fail(with_input(&mut user.caged(&["verify", "-"]), changed));
    assert!(complaint.contains("line 3 has event 2 altered"), "{complaint}");
    assert!(user.error(&["verify", "./nowhere.jsonl"]).contains("cannot read ./nowhere.jsonl"));
    let page = user.stdout(&["export"]);
    assert!(fail(with_input(&mut user.caged(&["verify", "-"]), page)).contains("--format jsonl"));
}

#[test]
fn a_cast_is_named_by_its_extension() {
    let user = after("true");
    let path = user.0.path().join("job.cast");
    user.stdout(&["export", "-o", path.to_str().unwrap()]);
    let cast = fs::read_to_string(path).unwrap();
    let lines: Vec<Value> = cast.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!((&lines[0]["version"], &lines[1][2]), (&2.into(), &"sh -c true".into()));
}

#[test]
fn a_page_has_every_piece_of_a_prompt() {
    caged_netns::test("export::a_page_has_every_piece_of_a_prompt", || {
        let (user, _model) = with_model();
        succeed(&mut run(&user, &[], "ask claude-sonnet-4-6"));
        let (page, lines) =
            (user.stdout(&["export"]), user.stdout(&["export", "--format", "jsonl"]));
        let lines = lines.lines().map(|line| line.parse::<Value>().unwrap());
        let blobs: Vec<_> = lines.filter(|line| line["base64"].is_string()).collect();
        // The manifest, the settings, the instructions and the message.
        assert_eq!(blobs.len(), 4);
        for line in blobs {
            let element =
                format!("id=\"blob-{}\">{}<", line["blob"].as_str().unwrap(), line["base64"]);
            assert!(page.contains(&element), "{element}");
        }
    });
}
