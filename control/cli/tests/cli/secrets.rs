//! `caged secrets`.

use crate::user::{User, fail, succeed, with_input};

#[test]
fn a_secret_is_stored_listed_and_removed_without_being_shown() {
    let user = User::new();
    succeed(with_input(&mut user.caged(&["secrets", "set", "OPENAI_API_KEY"]), "sk-made-up\n"));
    let from_env = ["secrets", "set", "OTHER", "--host", "a.test,b.test", "--from-env", "MINE"];
    succeed(user.caged(&from_env).env("MINE", "sk-made-up"));
    let list = user.stdout(&["secrets", "list"]);
    assert!(
        list.contains("OPENAI_API_KEY  api.openai.com") && list.contains("a.test, b.test"),
        "{list}"
    );
    assert!(!list.contains("made-up"));
    user.stdout(&["secrets", "rm", "OTHER"]);
    assert!(user.error(&["secrets", "rm", "OTHER"]).contains("no secret OTHER"));
    assert_eq!(user.json(&["secrets", "list"]).as_array().unwrap().len(), 1);
}

#[test]
fn a_mistake_stores_nothing_and_is_not_repeated() {
    let user = User::new();
    for (args, input, expected) in [
        (&["XAI_API_KEY", "made-up"][..], "", "standard input"),
        (&["XAI_API_KEY=made-up"], "", "standard input"),
        (&["XAI_API_KEY", "--from-env", "made-up"], "", "is not set"),
        (&["XAI_API_KEY"], "", "is empty"),
        (&["XAI_API_KEY"], "export XAI_API_KEY=made-up", "the value alone"),
        (&["XAI_API_KEY"], "\"made-up\" \r\n", "the value alone"),
        (&["XAI_API_KEY"], "made-up\nmade-up\n", "on one line"),
        (&["MINE"], "made-up", "--host"),
    ] {
        let mut set = user.caged(&[&["secrets", "set"], args].concat());
        let error = fail(with_input(&mut set, input).env("XAI_API_KEY", "made-up"));
        assert!(error.contains(expected) && !error.contains("made-up"), "{args:?}: {error}");
    }
    assert_eq!(user.stdout(&["secrets", "list", "--json"]), "[]\n");
}

#[test]
fn an_agent_needs_no_allowlist_of_hosts_and_says_which_key_to_store() {
    let user = User::new();
    let error = fail(&mut user.sh(&["--agents", "codex", "--network", "allowlist"], "true"));
    assert!(error.contains("run `caged secrets set OPENAI_API_KEY`"), "{error}");
    assert_eq!(user.sandbox_folders(), 0);
}
