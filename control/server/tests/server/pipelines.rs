//! Pipelines over REST, on real sandboxes.

use caged::Isolation;
use caged_server::Plan;
use serde_json::{Value, json};

use crate::fixture::{Client, Host, SHARED, eventually};

impl Client {
    /// Saves the pipeline `name`, starts it, and returns the run's path.
    async fn run(&self, name: &str, stages: Value, input: Value) -> String {
        let sandbox = json!({ "network_mode": "none", "cpus": 1, "memory_mb": 256 });
        let defaults = json!({ "sandbox": sandbox, "retry": { "backoff": "10ms" } });
        self.ok("POST pipelines", json!({ "name": name, "stages": stages, "defaults": defaults }))
            .await;
        let run = self.ok(&format!("POST pipelines/{name}/runs"), input).await;
        format!("pipelines/{name}/runs/{}", run["id"].as_str().unwrap())
    }

    async fn until(&self, run: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(async || Some(self.get(run).await).filter(&holds)).await
    }

    async fn rested(&self, run: &str) -> Value {
        self.until(run, |run| run["status"] != "pending" && run["status"] != "running").await
    }
}

fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[key]).collect()
}

async fn stages_share_only_what_they_declare_and_a_wait_outlasts_the_server(isolation: Isolation) {
    let host = Host::start(Host::home(""), isolation).await.unwrap();
    let stages = json!([
        { "name": "make", "command": "mkdir d; echo $SEED > d/n; touch stray; echo '[1]' > a.json",
          "inputs": { "state": { "seed": "SEED" } },
          "outputs": { "artifacts": { "tree": "d" }, "state": { "list": "a.json" } } },
        { "name": "ask", "type": "await_approval", "depends_on": ["make"] },
        { "name": "score", "type": "eval", "depends_on": ["ask"], "config": { "threshold": 0.5 },
          "inputs": { "artifacts": { "tree": "in" }, "state": { "list": "LIST" } },
          "command": "[ $LIST = '[1]' -a ! -e stray ]; echo 0.$(cat in/n); echo 0 >&2" },
        { "name": "gate", "type": "gate", "depends_on": ["score"], "config": { "trust_above": 99, "cost_below": 1 } },
    ]);
    let path = host.client.run("p", stages, json!({ "variables": { "seed": 7 } })).await;
    assert_eq!(host.client.rested(&path).await["status"], "paused");
    assert_eq!(host.client.get("sandboxes").await, json!([]));
    let told = async || host.client.get("notifications").await["notifications"].get(0).cloned();
    assert_eq!(eventually(told).await["type"], "approval_requested");

    let host = Host::start(host.stop().await, isolation).await.unwrap();
    let approve = format!("POST {path}/stages/ask/approve");
    host.client.ok(&approve, Value::Null).await;
    host.client.refused(&approve, Value::Null, 409, "approved by operator").await;
    let run = host.client.rested(&path).await;
    assert_eq!(run["status"], "succeeded", "{run}");
    let attempt = &run["stages"][2]["attempts"][0];
    let session =
        host.client.get(&format!("sessions/{}", attempt["session_id"].as_str().unwrap())).await;
    assert_eq!([&attempt["score"], &attempt["cost"]], [&json!(0.7), &session["cost_usd"]]);
    assert_eq!(session["isolation"], isolation.to_string());
    assert_eq!(host.client.get("sandboxes").await, json!([]));
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_containers() {
    stages_share_only_what_they_declare_and_a_wait_outlasts_the_server(Isolation::Container).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs KVM"]
async fn in_microvms() {
    stages_share_only_what_they_declare_and_a_wait_outlasts_the_server(Isolation::Vm).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_way_to_fail_is_told_and_leaves_nothing() {
    let host = Host::new("").await;
    let eval =
        |command| json!({ "type": "eval", "command": command, "config": { "threshold": 1 } });
    let cases = [
        (json!({ "command": "false; true" }), 3, "exited with 1"),
        (
            json!({ "command": "sleep 600", "timeout": "100ms", "max_attempts": 2 }),
            2,
            "its timeout",
        ),
        (
            json!({ "command": "true", "outputs": { "artifacts": { "a": "missing" } } }),
            3,
            "missing",
        ),
        (
            json!({ "command": "echo 1 > a", "outputs": { "state": { "a": "a", "b": "b" } } }),
            3,
            "/b",
        ),
        (
            json!({ "command": "true", "inputs": { "state": { "unset": "A" } } }),
            3,
            "has no \"unset\"",
        ),
        (json!({ "command": "true", "sandbox": { "secrets": ["KEY"] } }), 3, "no secret \"KEY\""),
        (json!({ "command": "true", "condition": { "if": "env.A > 1" } }), 0, "has no answer"),
        (eval("echo 0.5"), 1, "score 0.5 is below 1"),
        (eval("echo fine"), 3, "gave no score"),
    ];
    let stage = |(index, (stage, ..)): (usize, &(Value, _, _))| {
        let mut stage = stage.clone();
        (stage["name"], stage["on_failure"]) = (index.to_string().into(), "continue".into());
        stage
    };
    let path =
        host.client.run("p", cases.iter().enumerate().map(stage).collect(), Value::Null).await;
    let run = host.client.rested(&path).await;
    for (stage, (_, attempts, words)) in run["stages"].as_array().unwrap().iter().zip(cases) {
        let is_told =
            stage["status"] == "failed" && stage["detail"].as_str().unwrap().contains(words);
        assert!(is_told && each(&stage["attempts"], "status").len() == attempts, "{stage}");
    }
    for left in ["sandboxes".into(), format!("{path}/state"), format!("{path}/artifacts")] {
        assert_eq!(host.client.get(&left).await, json!([]));
    }
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn stages_run_side_by_side_until_a_cancel_a_stop_or_the_budget() {
    let host = Host::new("").await;
    let stages = json!([
        { "name": "a", "command": "sleep 600", "max_attempts": 1 },
        { "name": "b", "command": "sleep 600", "max_attempts": 1 },
        { "name": "tell", "command": "true", "depends_on": ["a"], "condition": { "on_failure": true } },
    ]);
    let both_run = async |client: &Client| {
        eventually(async || {
            (each(&client.get("sandboxes").await, "status") == ["running"; 2]).then_some(())
        })
        .await;
    };
    let path = host.client.run("canceled", stages.clone(), Value::Null).await;
    both_run(&host.client).await;
    let run = host.client.ok(&format!("POST {path}/cancel"), Value::Null).await;
    assert_eq!(each(&run["stages"], "status"), ["canceled"; 3]);
    assert_eq!(
        [&run["status"], &host.client.get("sandboxes").await],
        [&json!("canceled"), &json!([])]
    );

    let path = host.client.run("stopped", stages.clone(), Value::Null).await;
    both_run(&host.client).await;
    let host = Host::start(host.stop().await, Isolation::Container).await.unwrap();
    let run = host.client.rested(&path).await;
    assert_eq!(each(&run["stages"], "status"), ["failed", "failed", "succeeded"]);
    assert_eq!(each(&run["stages"][1]["attempts"], "status"), ["interrupted"]);

    host.charge(60);
    let path = host.client.run("spent", stages, json!({ "budget": 2 })).await;
    let run = host.client.rested(&path).await;
    assert_eq!(run["stages"][2]["detail"], "the run has spent its budget", "{run}");
    assert_eq!(host.client.get("sandboxes?last_snapshots=true").await, json!([]));
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_waits_for_its_plans_room_and_is_seen_by_its_member_and_the_owners() {
    let host = Host::new(SHARED).await;
    let (owner, stranger) = (host.owner("acme", Plan::Free), host.owner("other", Plan::Pro));
    host.accounts().set_plan("acme", Plan::Pro).unwrap();
    let (maker, colleague) = (host.member("acme", "maker"), host.member("acme", "colleague"));
    host.accounts().set_plan("acme", Plan::Free).unwrap();
    let other = owner.create(json!({})).await;
    let path = maker.run("p", json!([{ "name": "a", "command": "true" }]), Value::Null).await;
    let waits = |run: &Value| {
        run["stages"][0]["detail"].as_str().is_some_and(|it| it.contains("1 at once"))
    };
    assert_eq!(owner.until(&path, waits).await["status"], "pending");
    for (outsider, words) in [(&colleague, "has no run"), (&stranger, "no pipeline")] {
        for line in
            ["GET {}", "POST {}/cancel", "GET {}/state", "PUT {}/state/a", "GET {}/artifacts"]
        {
            outsider.refused(&line.replace("{}", &path), Value::Null, 404, words).await;
        }
        assert_eq!(outsider.get("runs").await, json!([]));
    }
    colleague.refused("DELETE pipelines/p", Value::Null, 403, "only its maker").await;
    owner.refused("POST a2a/agents", json!({ "pipeline_id": "p" }), 403, "save a copy").await;
    owner.ok(&format!("DELETE {other}"), Value::Null).await;
    assert_eq!(each(&maker.rested(&path).await["stages"][0]["attempts"], "status"), ["succeeded"]);

    let private = json!([{ "name": "a", "command": "true", "template": "localhost:1/private:1" }]);
    let run = maker.rested(&maker.run("image", private, Value::Null).await).await;
    assert!(run["error_message"].as_str().unwrap().contains("ask its operator"), "{run}");
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_contracts_routes_keep_their_shapes() {
    let host = Host::new("").await;
    let client = &host.client;
    let stages = json!([{ "name": "ask", "type": "approval", "timeout": 90_000_000_000_u64 }]);
    let path = client.run("p", stages.clone(), json!({ "trigger": "mcp", "env": null })).await;
    let definition = json!({ "name": "p", "stages": stages, "defaults": {} });
    client.refused("POST pipelines", definition.clone(), 409, "already named").await;
    let wrong = json!({ "name": "q", "stages": [{ "name": "a", "command": "true", "sandbox": { "cpus": 9 } }] });
    client.refused("POST pipelines", wrong, 400, "stage \"a\": the number of CPUs").await;
    let secret = json!({ "repo": "https://me:made-up@a.test/b" });
    client.refused("POST pipelines/p/runs", secret, 400, "--repo-secret").await;
    let saved = client.ok("PUT pipelines/p", definition).await;
    assert_eq!([&saved["version"], &saved["stages"][0]["timeout"]], [2, 90_000_000_000_u64]);
    let for_mcp = client.request("GET pipelines").header("user-agent", "caged-mcp").send().await;
    assert_eq!(for_mcp.unwrap().json::<Value>().await.unwrap()[0]["stages"][0]["timeout"], "90s");

    let (put, get) = (format!("PUT {path}/state/a/b"), format!("GET {path}/state/a%2Fb"));
    let entry = client.ok(&put, json!({ "value": { "n": 1 }, "ttl_seconds": 1 })).await;
    assert_eq!(
        [&entry["key"], &entry["type"], &entry["size_bytes"]],
        [&json!("a/b"), &json!("json"), &json!(7)]
    );
    eventually(async || (client.call(&get, Value::Null).await.0 == 404).then_some(())).await;
    client.refused(&put, json!({ "value": "x".repeat(1 << 20) }), 400, "over 1024 KiB").await;
    client.refused(&put, json!({ "ttl_seconds": u64::MAX }), 400, "30 days").await;

    let run = client.ok(&format!("POST {path}/stages/ask/reject"), json!({ "reason": "no" })).await;
    assert_eq!(run["error_message"], "ask failed: rejected by operator: no");
    assert!(
        run["pipeline_version"] == 1 && run["ended_at"].is_string() && run["duration_ms"].is_i64()
    );
    client.ok("DELETE pipelines/p", Value::Null).await;
    let by_id = format!("pipelines/{}/runs", saved["id"].as_str().unwrap());
    assert_eq!(
        [client.get("pipelines").await, client.get(&by_id).await],
        [json!([]), json!([run])]
    );
    client.refused(&format!("POST {by_id}"), Value::Null, 409, "was deleted").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_lets_in_its_token_and_the_accounts_that_it_names() {
    let host = Host::new(SHARED).await;
    let (client, stranger, nobody) =
        (&host.client, host.owner("other", Plan::Pro), host.client.with_key(""));
    client.run("p", json!([{ "name": "ask", "type": "await_approval" }]), Value::Null).await;
    let agent =
        client.ok("POST a2a/agents", json!({ "pipeline_id": "p", "rate_limit_rpm": 2 })).await;
    let at = format!("a2a/agents/{}", agent["id"].as_str().unwrap());
    let new_token = async || {
        client.with_key(
            client.ok("POST a2a/agents/p/token", Value::Null).await["token"].as_str().unwrap(),
        )
    };
    let (stale, holder) = (new_token().await, new_token().await);
    let (card, send) = (format!("GET {at}/.well-known/agent.json"), format!("POST {at}/tasks"));
    for outsider in [&stale, &stranger, &nobody] {
        for line in [&card, &send, &format!("POST {at}/rpc")] {
            outsider.refused(line, Value::Null, 401, "its token").await;
        }
    }
    holder.refused("GET pipelines", Value::Null, 401, "unknown").await;
    let task = holder.ok(&send, json!({ "input": { "n": 1 } })).await;
    let task = format!("{at}/tasks/{}", task["id"].as_str().unwrap());
    assert_eq!(holder.get(&task).await["status"], "running");

    client.ok("PUT a2a/agents/p", json!({ "public": true })).await;
    assert_eq!(nobody.ok(&card, Value::Null).await["url"], agent["url"]);
    nobody.refused(&send, Value::Null, 401, "token").await;
    stranger.refused(&format!("GET {task}"), Value::Null, 404, "no such task").await;
    stranger.ok(&send, Value::Null).await;
    stranger.refused(&send, Value::Null, 503, "2 tasks a minute").await;
    let old = holder
        .ok(&format!("POST {at}/rpc"), json!({ "jsonrpc": "2.0", "id": 1, "method": "tasks/get" }))
        .await;
    assert_eq!(old["error"]["code"], -32009);

    client.ok("PUT a2a/agents/p", json!({ "enabled": false })).await;
    holder.refused(&send, Value::Null, 409, "disabled").await;
    holder.ok(&format!("POST {task}/cancel"), Value::Null).await;
    assert_eq!(holder.get(&task).await["status"], "canceled");
}
