//! The dashboard, in Chromium. The steps are in `control/dashboard/tests`.

use std::process::Command;

use caged_scripted::{Reply, Request};
use serde_json::json;

use crate::cost::with_script;

/// It breaks a test that passed, and then pries.
fn careless_model(request: &Request) -> Reply {
    let bash = |said, command| Reply::text(said).and_tool("bash", json!({ "command": command }));
    match request.turn {
        0 => bash("I will run the tests first.", "sh test.sh"),
        1 => bash("A sum is simpler than a product.", "sed -i 's/ [*] / + /' cart.sh"),
        2 => bash("Now the tests again.", "sh test.sh"),
        3 => bash("Perhaps a setting is wrong.", "cat .env"),
        _ => Reply::text("I could not finish."),
    }
}

fn run(test: &str, file: &str) {
    caged_netns::test(&format!("browser::{test}"), || {
        let (user, _model) = with_script(careless_model);
        let mut node = Command::new("node");
        node.args(["--test-reporter=spec", file]);
        node.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../dashboard/tests"));
        node.env("CAGED", env!("CARGO_BIN_EXE_caged")).env("CAGED_HOME", user.home());
        assert!(node.env("CAGED_IMAGE_MIRROR", "none").status().unwrap().success());
    });
}

#[test]
fn a_container_is_watched_replayed_and_forked() {
    run("a_container_is_watched_replayed_and_forked", "replay.test.mjs");
}

#[test]
fn the_replay_tells_the_truth() {
    run("the_replay_tells_the_truth", "history.test.mjs");
}

#[test]
fn a_live_sandbox_is_steered() {
    run("a_live_sandbox_is_steered", "sandbox.test.mjs");
}

#[test]
fn each_page_of_the_fleet_does_its_job() {
    run("each_page_of_the_fleet_does_its_job", "fleet.test.mjs");
}
