//! Budgets, spent here on compute alone.

use caged::Isolation;
use caged_server::Plan;
use serde_json::{Value, json};

use crate::fixture::{Client, Host, SHARED, eventually};

/// Lowers its budget to just above what it has spent, which may have grown meanwhile.
async fn exhaust(client: &Client, sandbox: &str) {
    eventually(async || {
        let budget = client.get(sandbox).await["total_cost"].as_f64().unwrap() + 0.000_001;
        let (status, _) =
            client.call(&format!("PUT {sandbox}/budget"), json!({ "budget": budget })).await;
        (status == 200).then_some(())
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sandbox_that_is_paused_for_its_budget_wakes_when_that_is_raised() {
    let host = Host::new("budget.ceiling = 10").await;
    let client = &host.client;
    let sandbox = client.create(json!({ "budget_usd": 5, "on_budget": "pause" })).await;
    let made = client.get(&sandbox).await;
    assert_eq!([&made["budget"], &made["budget_usd"]], [&json!(5.0); 2]);
    exhaust(client, &sandbox).await;
    client.await_status(&sandbox, "paused").await;
    assert_eq!(client.get(&sandbox).await["over_budget"], true);
    for action in ["resume", "exec"] {
        let line = format!("POST {sandbox}/{action}");
        let problem =
            client.refused(&line, json!({ "command": "true" }), 402, "caged budget").await;
        assert_eq!(problem["reason"]["code"], "over_budget");
    }
    let put = format!("PUT {sandbox}/budget");
    client.refused(&put, json!({ "budget": 11 }), 400, "up to $10.00").await;
    assert_eq!(client.ok(&put, json!({ "budget": 10 })).await["status"], "running");
    assert_eq!(client.sh(&sandbox, "echo on").await, "on\n");
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_also_wakes_if_the_server_has_restarted_since() {
    let host = Host::new("").await;
    let sandbox = host.client.create(json!({ "budget_usd": 5, "on_budget": "pause" })).await;
    exhaust(&host.client, &sandbox).await;
    host.client.await_status(&sandbox, "paused").await;
    let host = Host::start(host.stop().await, Isolation::Container).await.unwrap();
    let raised = host.client.ok(&format!("PUT {sandbox}/budget"), json!({ "budget": 10 })).await;
    assert_eq!(raised["status"], "running");
    host.end().await;
}

async fn a_last_snapshot_outlasts_a_restart_and_is_read_within_the_plan(isolation: Isolation) {
    let host = Host::start(Host::home(SHARED), isolation).await.unwrap();
    let free = host.owner("trial", Plan::Free);
    let sandbox = free.create(json!({ "budget": 5 })).await;
    let [open, delete] =
        ["POST", "DELETE"].map(|method| format!("{method} {sandbox}/last-snapshot"));
    free.sh(&sandbox, "echo saved > work").await;
    exhaust(&free, &sandbox).await;
    free.await_status(&sandbox, "destroyed").await;

    let host = Host::start(host.stop().await, isolation).await.unwrap();
    let free = host.client.with_key(&free.key);
    assert_eq!(free.get("sandboxes").await, json!([]));
    assert_eq!(free.get("sandboxes?last_snapshots=true").await[0]["has_last_snapshot"], true);
    for line in [&open, &delete] {
        host.client.refused(line, Value::Null, 404, "").await;
    }
    let other = free.create(json!({})).await;
    free.refused(&open, Value::Null, 403, "1 at once").await;
    free.ok(&format!("DELETE {other}"), Value::Null).await;

    let reader = format!("sandboxes/{}", free.ok(&open, Value::Null).await["id"].as_str().unwrap());
    assert_eq!(free.sh(&reader, "cat work").await, "saved\n");
    free.refused(
        &format!("PUT {reader}/network"),
        json!({ "network_mode": "full" }),
        400,
        "snapshot",
    )
    .await;
    free.refused(&delete, Value::Null, 409, "").await;
    free.ok(&format!("DELETE {reader}"), Value::Null).await;
    free.ok(&delete, Value::Null).await;
    free.refused(&open, Value::Null, 404, "no last snapshot").await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_containers_last_snapshot_is_read() {
    a_last_snapshot_outlasts_a_restart_and_is_read_within_the_plan(Isolation::Container).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs KVM"]
async fn a_microvms_last_snapshot_is_read() {
    a_last_snapshot_outlasts_a_restart_and_is_read_within_the_plan(Isolation::Vm).await;
}
