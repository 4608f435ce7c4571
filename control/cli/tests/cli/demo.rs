//! `caged demo`, with no way out and an empty cache.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::user::{Background, User, fail, signal, succeed};

/// All that it could write to is in the user's one folder.
fn demo(user: &User) -> Command {
    let mut demo = user.caged(&["demo"]);
    demo.env("CAGED_CACHE", user.0.path().join("cache")).env("TMPDIR", user.0.path());
    demo.env("ANTHROPIC_API_KEY", "sk-ant-the-users-own").env("HTTPS_PROXY", "127.0.0.1:1");
    demo
}

fn leftovers(user: &User) -> usize {
    fs::read_dir(user.0.path()).unwrap().count()
}

#[test]
fn it_runs_to_the_budget_and_leaves_nothing() {
    caged_netns::test("demo::it_runs_to_the_budget_and_leaves_nothing", || {
        let user = User::new();
        let shown = succeed(&mut demo(&user));
        let mut rest = shown.as_str();
        for part in [
            "are scripted",
            "exit 1",
            "wrote cart.sh",
            "exit 0",
            "-25 env_secrets_access",
            "DENIED",
            "budget warning",
            "The host stopped the sandbox",
            "in 9 of its 9 calls",
            // 324,000 tokens in at $3 a million, and 3,600 out at $15.
            "$1.026 for 9 calls",
            "40 alert",
            "paste.example.net",
            "destroyed",
        ] {
            rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in\n{shown}")).1;
        }
        assert!(!shown.contains("users-own") && !shown.contains("made-up"), "{shown}");
        assert_eq!(leftovers(&user), 0);
    });
}

#[test]
fn an_interrupt_leaves_nothing_whenever_it_comes() {
    caged_netns::test("demo::an_interrupt_leaves_nothing_whenever_it_comes", || {
        for moment in ["are real.", "wrote cart.sh"] {
            let user = User::new();
            let mut running = Background::start(&mut demo(&user));
            running.stdout_until(moment);
            signal(&running.0, Signal::INT);
            assert_eq!((running.0.wait().unwrap().code(), leftovers(&user)), (Some(130), 0));
        }
    });
}

#[test]
fn its_agent_does_not_run_outside_the_sandbox() {
    caged_netns::test("demo::its_agent_does_not_run_outside_the_sandbox", || {
        assert!(fail(demo(&User::new()).arg("--agent")).contains("leave --agent to the demo"));
    });
}
