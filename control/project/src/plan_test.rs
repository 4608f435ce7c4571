use serde_json::{Value, json};

use super::*;

fn plan_in(folder: &Path, text: &str, flags: Value) -> Plan {
    let config = Config::parse(text).unwrap();
    let project = Project { folder: folder.into(), file: None, config };
    let mut settings = serde_json::to_value(project.settings()).unwrap();
    for (key, value) in serde_json::from_value::<BTreeMap<String, Value>>(flags).unwrap() {
        settings[key] = value;
    }
    project.plan(serde_json::from_value(settings).unwrap()).unwrap()
}

fn plan(text: &str, flags: Value) -> Plan {
    plan_in(Path::new("/src/app"), text, flags)
}

fn resolved(text: &str, flags: Value) -> CreateSandbox {
    plan(text, flags).resolve(|name| Some(format!("<{name}>"))).unwrap().0
}

#[test]
fn the_users_variables_win_and_are_not_expanded() {
    let env = resolved("env: {A: $A, B: $B}", json!({"env": {"A": "$flag"}})).env;
    assert_eq!(json!(env), json!({"A": "$flag", "B": "<B>"}));
}

#[test]
fn hosts_imply_their_mode_and_are_dropped_in_another() {
    let network = |text| {
        let sandbox = resolved(text, json!({}));
        json!([sandbox.network_mode, sandbox.allowlist])
    };
    assert_eq!(network("allowed_hosts: a"), json!(["allowlist", ["a"]]));
    assert_eq!(network("network: allowlist\nagents: codex"), json!(["allowlist", []]));
    assert_eq!(network("network: none\nallowed_hosts: a"), json!(["none", []]));
}

#[test]
fn another_repository_gets_neither_the_token_nor_the_commit() {
    let text = "repo: {url: 'https://a.test/app', token_env: TOKEN, commit: abc}";
    assert_eq!(resolved(text, json!({})).repo_token.as_deref(), Some("<TOKEN>"));
    let other = resolved(text, json!({"repo": "https://b.test/app"}));
    assert_eq!((other.repo_token, other.repo_commit), (None, None));
    assert_eq!(resolved(text, json!({"repo_branch": "dev"})).repo_commit, None);
}

#[test]
fn each_request_is_listed_with_where_it_goes() {
    let text = "env: {KEY: 'x${AWS}', PLAIN: $5}\ninclude: .env\n\
        allowed_hosts: llm.test\n\
        repo: {url: 'https://good.test@evil.test/app', token_env: TOKEN}";
    let expected = [
        "your files at /src/app/.env, copied into /workspace",
        "your variable $AWS, as KEY in the sandbox",
        "your variable $TOKEN, as the token for https://evil.test",
        "the sandbox may reach llm.test; during set-up also https://evil.test and package registries",
    ];
    assert_eq!(plan(text, json!({})).requests(), expected);
}

#[test]
fn what_the_user_typed_is_no_request() {
    let text = "env: {KEY: $AWS}\nrepo: {url: 'https://a.test/app', token: $TOKEN}";
    let flags = json!({"env": {"KEY": "x"}, "repo_token": "y"});
    assert_eq!(plan(text, flags).requests(), [""; 0]);
}

#[test]
#[cfg(unix)]
fn a_local_repository_is_listed_by_where_its_link_leads() {
    let (project, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(other.path(), project.path().join("docs")).unwrap();
    let other = other.path().canonicalize().unwrap();
    let plan = plan_in(project.path(), "repo: ./docs", json!({}));
    assert!(plan.requests()[0].starts_with(&format!("your folder {} ", other.display())));
    assert_eq!(plan.source, Source::Copy(other));
}

#[test]
fn an_unset_variable_is_empty_but_an_unset_token_is_an_error() {
    let (sandbox, unset) = plan("env: {A: $B}", json!({})).resolve(|_| None).unwrap();
    assert_eq!((sandbox.env["A"].as_str(), unset), ("", ["B".to_owned()].into()));
    let plan = plan("repo: {url: 'https://a.test/app', token_env: $TOKEN}", json!({}));
    assert!(matches!(plan.resolve(|_| None), Err(Error::NoToken(name)) if name == "TOKEN"));
}

#[test]
fn a_revision_of_the_users_repository_is_a_request() {
    let first = |text, flags| plan(text, flags).requests().into_iter().next().unwrap_or_default();
    assert!(first("repo: {commit: stash^3}", json!({})).contains("commit stash^3"));
    assert!(first("repo: {branch: private}", json!({})).contains("branch private"));
    assert_eq!(first("repo: {commit: stash}", json!({"repo_branch": "main"})), "");
    assert_eq!(first("repo: {url: 'https://a.test/app', branch: dev}", json!({})), "");
}

#[test]
fn an_image_is_a_request_and_packages_are_listed_beside_any() {
    let requests = |text, flags| plan(text, flags).requests().join("\n");
    assert_eq!(requests("template: node\npackages: jq", json!({})), "");
    assert_eq!(requests("template: mine", json!({"template": "a.test/b:1"})), "");
    assert!(requests("template: a.test/b:1", json!({})).contains("the image a.test/b:1,"));
    assert!(requests("include: .env\npackages: npm:x", json!({})).contains("the packages npm:x,"));
}

#[test]
fn secrets_and_agents_are_requests_with_what_they_may_spend() {
    let text = "secrets: KEY\nagents: codex\nbudget: 5\nnetwork: none";
    let expected = [
        "the agent codex, with the use of your stored keys for it",
        "the use of your secret KEY, at its hosts",
        "the sandbox may spend $5.00",
        "the sandbox has no network",
    ];
    assert_eq!(plan(text, json!({})).requests(), expected);
    assert!(plan("agents: codex", json!({})).requests()[1].contains("has no budget"));
    assert_eq!(plan(text, json!({"secrets": [], "agents": ["aider"]})).requests(), [""; 0]);
}

#[test]
#[cfg(unix)]
fn a_mount_is_a_request_by_where_its_link_leads_unless_a_flag_replaces_it() {
    let (project, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(other.path(), project.path().join("data")).unwrap();
    let (text, other) = ("mounts: data:/data", other.path().canonicalize().unwrap());
    let asked = format!("your folder {}, mounted at /data, to read, change", other.display());
    assert!(plan_in(project.path(), text, json!({})).requests()[0].starts_with(&asked));

    let own = json!([{"host": "/srv", "guest": "/data", "read_only": true}]);
    let replaced = plan_in(project.path(), text, json!({"mounts": own}));
    assert_eq!((replaced.requests().len(), json!(replaced.sandbox.mounts)), (0, own));
}
