//! Making sandboxes, their states, and work in them.

use caged::Isolation;
use serde_json::{Value, json};

use crate::fixture::{Host, eventually, small};

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_request_names_its_cause() {
    let host = Host::new("[limits]\ntotal_memory = '1GB'").await;
    for (settings, status, words) in [
        (json!({ "cpus": 300 }), 400, "1 to 8"),
        (json!({ "timeout": -1 }), 400, "timeout"),
        (json!({ "template": "nod" }), 400, "node-20"),
        (json!({ "network_mode": "allowlist" }), 400, "an allowlist takes"),
        (json!({ "allowlist": ["a.test"] }), 400, "set network_mode to allowlist"),
        (json!({ "repo_branch": "main" }), 400, "need a repo"),
        (json!({ "env": { "A B": "" } }), 400, "not a variable's name"),
        (json!({ "budget": -5 }), 400, "budget: give an amount"),
        (json!({ "on_budget": "stop" }), 400, "destroy or pause"),
        (json!({ "secrets": ["KEY"] }), 400, "caged secrets set KEY"),
        (json!({ "checkpoints": "all" }), 400, "off, files or memory"),
        (json!({ "files_only": true }), 400, "is for a snapshot"),
        (json!({ "persona_id": "p" }), 404, "there is no persona"),
        (json!({ "harness_id": "h" }), 400, "harness_id is not supported"),
        (json!({ "memory_mb": 2048 }), 503, "no room for 2048 MiB"),
    ] {
        host.client.refused("POST sandboxes", small(settings), status, words).await;
    }
    assert_eq!(host.client.get("sandboxes?all=true").await, json!([]));
    let failing = small(json!({ "init_script": "echo why; exit 2" }));
    assert_eq!(
        host.client.refused("POST sandboxes", failing, 422, "code 2").await["output"],
        "why"
    );

    host.client.refused("GET nothing", Value::Null, 404, "no such route").await;
    host.client.refused("PATCH sandboxes", Value::Null, 405, "method").await;
    host.client.refused("GET mcp/servers", Value::Null, 501, "no other MCP servers").await;
    host.client.refused("GET sessions?page=x", Value::Null, 400, "page").await;
}

async fn states_refuse_with_a_reason_and_a_restart_keeps_the_disk(isolation: Isolation) {
    let host = Host::start(Host::home(""), isolation).await.unwrap();
    let (client, command) = (host.client.clone(), json!({ "command": "true" }));
    let sandbox = client.create(json!({ "name": "web", "budget": 0, "packages": null })).await;
    let post = |action: &str| format!("POST {sandbox}/{action}");
    client.refused(&post("resume"), Value::Null, 409, "already running").await;
    client.ok(&post("pause"), Value::Null).await;
    client.refused(&post("pause"), Value::Null, 409, "is paused").await;
    client.refused(&post("exec"), command.clone(), 409, "is paused").await;
    client.ok(&post("resume"), Value::Null).await;
    client.sh(&sandbox, "echo kept > file").await;

    let host = Host::start(host.stop().await, isolation).await.unwrap();
    assert_eq!(host.client.key, client.key);
    let client = &host.client;
    client.ok(&post("stop"), Value::Null).await;
    client.refused(&post("exec"), command.clone(), 409, "is stopped").await;
    client.refused("POST sandboxes", small(json!({ "name": "web" })), 409, "already named").await;
    client.ok(&post("resume"), Value::Null).await;
    assert_eq!(client.sh("sandboxes/web", "cat file").await, "kept\n");

    for _ in 0..2 {
        assert_eq!(client.call(&format!("DELETE {sandbox}"), Value::Null).await.0, 204);
    }
    client.refused(&post("exec"), command, 409, "destroyed").await;
    assert_eq!(client.get("sandboxes").await, json!([]));
    assert_eq!(client.get(&sandbox).await["isolation"], isolation.as_str());
    assert_eq!(client.get(&format!("{sandbox}/sessions")).await.as_array().unwrap().len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_container_goes_through_every_state() {
    states_refuse_with_a_reason_and_a_restart_keeps_the_disk(Isolation::Container).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs KVM"]
async fn a_microvm_goes_through_every_state() {
    states_refuse_with_a_reason_and_a_restart_keeps_the_disk(Isolation::Vm).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_sandbox_sleeps_and_wakes_on_use_but_not_on_a_look() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({ "timeout": 1 })).await);
    client.await_status(&sandbox, "paused").await;
    client.get(&format!("{sandbox}/logs")).await;
    assert_eq!(client.get(&sandbox).await["wakes_on_use"], true);
    assert_eq!(client.sh(&sandbox, "echo awake").await, "awake\n");

    client.await_status(&sandbox, "paused").await;
    client.ok(&format!("POST {sandbox}/pause"), Value::Null).await;
    client.refused(&format!("GET {sandbox}/files"), Value::Null, 409, "is paused").await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_leaves_takes_its_unfinished_work_along() {
    let host = Host::new("").await;
    let client = &host.client;
    let updates = async |settings| {
        let request = client.request("POST sandboxes").header("accept", "application/x-ndjson");
        request.json(&small(settings)).send().await.unwrap()
    };
    for (settings, last, status) in [
        (json!({ "init_script": "echo begun; sleep 999" }), "begun", "pending"),
        (json!({ "ephemeral": true }), "\"done\"", "running"),
    ] {
        let mut answer = updates(settings).await;
        while !String::from_utf8_lossy(&answer.chunk().await.unwrap().unwrap()).contains(last) {}
        assert_eq!(client.get("sandboxes/last").await["status"], status);
        drop(answer);
        client.await_status("sandboxes/last", "destroyed").await;
    }

    // One that stops reading holds nothing up.
    let _unread = updates(json!({ "name": "loud", "init_script": "yes $(seq 500) | head -c 30M; echo > /said; sleep 999" })).await;
    let said = async || client.call("GET sandboxes/loud/logs", Value::Null).await.1.to_string();
    eventually(async || said().await.contains("create /said").then_some(())).await;
    client.ok("DELETE sandboxes/loud", Value::Null).await;

    let sandbox = client.create(json!({})).await;
    let sleepers = async || client.sh(&sandbox, "pgrep -c sleep; true").await;
    let exec = format!("POST {sandbox}/exec");
    tokio::select! {
        answer = client.call(&exec, json!({ "command": "sleep 999" })) => panic!("{answer:?}"),
        () = eventually(async || (sleepers().await == "1\n").then_some(())) => {}
    }
    eventually(async || (sleepers().await == "0\n").then_some(())).await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_files_and_git_follow_the_contract() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({})).await);
    let exec = async |body| client.ok(&format!("POST {sandbox}/exec"), body).await;
    let result = exec(json!({ "command": "echo a; echo b >&2; echo c; exit 3" })).await;
    assert_eq!(result, json!({ "output": "a\nb\nc\n", "exit_code": 3, "truncated": false }));
    assert_eq!(exec(json!({ "command": "sleep 99", "timeout": 1 })).await["exit_code"], 137);
    let long = exec(json!({ "command": "head -c 9M /dev/zero | tr '\\0' x; echo end" })).await;
    let output = long["output"].as_str().unwrap();
    assert!(long["truncated"] == true && output.ends_with("xend\n") && output.len() < 9 << 20);

    let file = |method: &str, path: &str| format!("{method} {sandbox}/files/content?path={path}");
    client.ok(&file("PUT", "src/a"), json!({ "content": "<b>é\n" })).await;
    assert_eq!(client.ok(&file("GET", "/workspace/src/a"), Value::Null).await, "<b>é\n");
    client.refused(&file("GET", "nothing"), Value::Null, 404, "No such file").await;
    client.refused(&file("GET", "/usr/bin/git"), Value::Null, 400, "is over").await;
    client.refused(&file("PUT", ""), json!({ "content": "" }), 400, "add ?path=").await;
    let listed = &client.get(&format!("{sandbox}/files")).await[0];
    assert_eq!([&listed["path"], &listed["type"]], ["/workspace/src", "directory"]);

    client.refused(&format!("GET {sandbox}/git/diff"), Value::Null, 400, "repository").await;
    let edit =
        "git init -q; touch gone; git add .; git -c user.name=a -c user.email=a@a commit -qm a
        rm gone; echo more >> src/a; echo new > staged; git add staged; touch 'odd name'";
    client.sh(&sandbox, edit).await;
    let diff = client.get(&format!("{sandbox}/git/diff")).await;
    let files = diff["files"].as_array().unwrap().iter().map(|it| [&it["path"], &it["status"]]);
    let expected = [
        ["gone", "deleted"],
        ["src/a", "modified"],
        ["staged", "added"],
        ["odd name", "untracked"],
    ];
    assert_eq!(files.collect::<Vec<_>>(), expected);
    assert!(diff["diff"].as_str().unwrap().contains("+more"));
    assert!(diff["staged_diff"].as_str().unwrap().contains("+new"));
    host.end().await;
}
