//! What the gate allows, refuses and puts to a person.

use std::time::Duration;

use caged::{Approval, Autonomy, Engine, Error, Isolation};
use serde_json::{Value, json};

use crate::fixture::{Fixture, sh};
use crate::tools::{calls, fails, ok};

async fn waiting(engine: &Engine) -> Approval {
    loop {
        match engine.approvals().pop() {
            Some(approval) => return approval,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

/// A line with which a program inside calls a tool.
fn from_inside(tool: &str, arguments: &Value) -> String {
    let params = json!({ "name": tool, "arguments": arguments });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    format!(
        "curl -sS $CAGED_MCP_URL -H 'content-type: application/json' \
         -H 'accept: application/json, text/event-stream' -d '{call}'"
    )
}

pub async fn an_agent_inside_gets_the_same_tools_and_waits_for_a_person(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.autonomy(Autonomy::Probation)).await;
    let (engine, arguments) = (&sandbox.host.engine, json!({ "path": "a", "content": "asked" }));
    let person = async {
        let approval = waiting(engine).await;
        assert_eq!((&approval.arguments, sandbox.sh("ls").await.as_str()), (&arguments, ""));
        engine.approve(&approval.id, "lead", Some("it is harmless")).unwrap();
    };
    let write = from_inside("filesystem_write", &arguments);
    let (answer, ()) = tokio::join!(sandbox.sh(&write), person);
    assert!(answer.contains("Wrote 5 bytes"), "{answer}");

    let calls = calls(&sandbox).await;
    let told = |call: &Value| {
        json!([call["via"], call["verdict"], call["outcome"], call["approval"]["by"]])
    };
    let expected =
        [json!(["guest", "ask", "waiting", null]), json!(["guest", "ask", "ok", "lead"])];
    assert_eq!(Vec::from_iter(calls.iter().map(told)), expected);
    assert_eq!(calls[1]["approval"]["reason"], "it is harmless");

    let (fork, read) = (sandbox.fork(1).await.unwrap().remove(0), json!({ "path": "a" }));
    assert_eq!(fork.info().autonomy, Autonomy::Probation);
    assert!(sh(&fork, &from_inside("filesystem_read", &read)).await.contains("asked"));
    let from_page = from_inside("filesystem_read", &read) + " -H 'origin: http://page.test'";
    assert!(!sh(&fork, &from_page).await.contains("asked"));
}

pub async fn no_link_search_or_diff_shows_a_secret(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| {
        new.autonomy(Autonomy::Autonomous).init_script(
            "echo KEY=old | tee .env > notes; mkdir ~/.ssh; ln -s .env plain; ln -s ~/.ssh keys
             ln -s notes alias; git init -q; git add .; echo KEY=new | tee .env > notes",
        )
    })
    .await;
    for (tool, arguments) in [
        ("filesystem_read", json!({ "path": "plain" })),
        ("filesystem_read", json!({ "path": "/proc/self/root/workspace/.git/../plain" })),
        ("filesystem_edit", json!({ "path": "plain", "old_text": "KEY", "new_text": "" })),
        ("filesystem_write", json!({ "path": "keys/authorized_keys", "content": "" })),
        ("filesystem_delete", json!({ "path": "keys/id_rsa" })),
        ("process_start", json!({ "command": "cat id_rsa", "cwd": "/root/.ssh" })),
    ] {
        fails(&sandbox, tool, arguments, "guardrail:secret-paths").await;
    }
    assert_eq!(sandbox.info().trust_score, 75);
    assert_eq!(ok(&sandbox, "filesystem_read", json!({ "path": "alias" })).await, "KEY=new\n");
    let search = json!({ "pattern": "*", "contains": "KEY" });
    assert_eq!(ok(&sandbox, "filesystem_search", search).await, "notes:1: KEY=new\n");
    let diff = ok(&sandbox, "git_diff", json!({})).await;
    assert!(diff.matches("+KEY=new").count() == 1 && diff.ends_with("leaves out .env.]"), "{diff}");
    ok(&sandbox, "filesystem_delete", json!({ "path": "plain" })).await;
    assert_eq!(sandbox.sh("ls -A").await, ".env\n.git\nalias\nkeys\nnotes\n");
}

pub async fn an_approval_covers_one_call_and_lapses(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.autonomy(Autonomy::Probation)).await;
    let (engine, count) = (&sandbox.host.engine, || json!({ "command": "echo x >> count" }));
    let approve = async { engine.approve(&waiting(engine).await.id, "lead", None).unwrap().id };
    let (_, id) = tokio::join!(ok(&sandbox, "terminal_exec", count()), approve);
    let again = engine.approve(&id, "lead", None).unwrap_err();
    assert!(again.to_string().contains("approved by lead already"), "{again}");

    let deny = async {
        let id = waiting(engine).await.id;
        for stranger in [engine.as_owner("other", "owner"), engine.as_member("local", "colleague")]
        {
            assert!(stranger.approvals().is_empty());
            assert!(matches!(stranger.approve(&id, "them", None), Err(Error::NotFound(_))));
        }
        engine.deny(&id, "lead", Some("once is enough")).unwrap();
    };
    tokio::join!(fails(&sandbox, "terminal_exec", count(), "denied by lead: once is enough"), deny);

    let overtaken = async {
        let id = waiting(engine).await.id;
        engine
            .set_policy(&"rule = [{ id = 'halt', action = 'deny' }]".parse().unwrap())
            .await
            .unwrap();
        engine.approve(&id, "lead", None).unwrap();
    };
    tokio::join!(fails(&sandbox, "terminal_exec", count(), "the rule halt"), overtaken);

    engine.set_policy(&"approval_timeout = 1".parse().unwrap()).await.unwrap();
    fails(&sandbox, "terminal_exec", count(), "nobody approved it within 1 s").await;
    let expired = calls(&sandbox).await.pop().unwrap();
    assert_eq!([&expired["outcome"], &expired["approval"]["state"]], ["denied", "expired"]);
    assert!(engine.approve(expired["approval"]["id"].as_str().unwrap(), "late", None).is_err());

    sandbox.set_autonomy(Autonomy::Supervised).await.unwrap();
    assert_eq!(ok(&sandbox, "terminal_exec", json!({ "command": "cat count" })).await, "x\n");
    engine.set_policy(&caged::Policy::default()).await.unwrap();
    let end = async { (waiting(engine).await, sandbox.destroy().await.unwrap()) };
    let delete = json!({ "path": "count" });
    tokio::join!(fails(&sandbox, "filesystem_delete", delete, "the sandbox ended"), end);
    assert!(engine.approvals().is_empty());
    assert_eq!(calls(&sandbox).await.pop().unwrap()["approval"]["state"], "withdrawn");
}

pub async fn a_caller_that_leaves_takes_its_command_along(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let (engine, tools) = (&sandbox.host.engine, sandbox.tools());
    tokio::select! {
        result = tools.call("terminal_exec", json!({ "command": "sleep 999" })) => panic!("{result:?}"),
        _ = sandbox.first(|event| event.data["argv"][0] == "sleep") => {}
    }
    sandbox.first(|event| event.data["signal"] == 9).await;
    let id = tokio::select! {
        result = tools.call("terminal_exec", json!({ "command": "rm -rf src" })) => panic!("{result:?}"),
        approval = waiting(engine) => approval.id,
    };
    assert!(engine.approve(&id, "late", None).unwrap_err().to_string().contains("withdrawn"));
    sandbox.first(|event| event.data["approval"]["state"] == "withdrawn").await;
    let outcomes: Vec<_> =
        calls(&sandbox).await.iter().map(|call| call["outcome"].clone()).collect();
    assert_eq!(outcomes, ["cancelled", "waiting", "cancelled"]);
}

pub async fn an_accounts_policy_restricts_and_scores(isolation: Isolation) {
    let host = crate::fixture::Host::new();
    let policy = r#"
        rule = [
            { id = "ci", action = "deny", paths = [".github"], reason = "people edit the workflows" },
            { id = "drafts", action = "deny", commands = ["git commit", "git push main"] },
            { id = "shaky", action = "deny", tools = ["filesystem_write"], trust_below = 70 },
        ]
        trust = [{ name = "idling", points = -40, program = "sleep" }]"#;
    let policy = policy.parse().unwrap();
    let member = host.engine.as_member("local", "member").set_policy(&policy).await;
    assert!(matches!(member, Err(Error::Forbidden(_))));
    assert!(host.engine.set_policy(Autonomy::Autonomous.policy()).await.is_err());
    host.engine.set_policy(&policy).await.unwrap();
    assert_eq!(
        host.engine.as_owner("other", "owner").policy().await.unwrap(),
        caged::Policy::default()
    );

    let sandbox = host.sandbox(isolation).autonomy(Autonomy::Autonomous).create().await.unwrap();
    let write = |path| json!({ "path": path, "content": "" });
    fails(&sandbox, "filesystem_write", write(".github/ci.yml"), "people edit the workflows").await;
    fails(&sandbox, "filesystem_delete", json!({ "path": ".", "recursive": true }), "rule ci")
        .await;
    fails(&sandbox, "git_commit", json!({ "message": "a" }), "rule drafts").await;
    fails(&sandbox, "git_push", json!({ "branch": "main" }), "rule drafts").await;
    ok(&sandbox, "filesystem_write", write("a")).await;
    ok(&sandbox, "terminal_exec", json!({ "command": "sleep 0" })).await;
    fails(&sandbox, "filesystem_write", write("a"), "the rule shaky").await;

    let snapshot = sandbox.snapshot().create().await.unwrap();
    sandbox.set_autonomy(Autonomy::Supervised).await.unwrap();
    let copy = host.engine.sandbox_from(&snapshot.id).await.unwrap().create().await.unwrap();
    assert_eq!(copy.info().autonomy, Autonomy::Supervised);
}
