//! One account tries every route on each kind of object that another has.

use caged_server::Plan;
use serde_json::{Value, json};

use crate::access::{guarded_routes, status};
use crate::fixture::{Client, Host, SHARED, eventually};

/// One of each kind: the start of its routes, and its id.
async fn make_objects(owner: &Client) -> Vec<(&'static str, String)> {
    let id = |object: &Value| object["id"].as_str().unwrap().to_owned();
    let sandbox = owner.cause_alert("mine").await;
    let snapshot = owner.ok(&format!("POST {sandbox}/snapshots"), json!({})).await;
    let session = owner.get("sessions/last").await;
    let stages = json!([{ "name": "X", "type": "await_approval" }]);
    let pipeline = owner.ok("POST pipelines", json!({ "name": "p", "stages": stages })).await;
    owner.ok("POST pipelines/p/runs", Value::Null).await;
    let agent = owner.ok("POST a2a/agents", json!({ "pipeline_id": "p" })).await;
    let role = owner.ok("POST roles", crate::workforce::role("clerk", json!({}))).await;
    let persona = owner.ok("POST roles/clerk/install", Value::Null).await;
    let call = json!({ "name": "filesystem_write", "arguments": { "path": "a", "content": "" } });
    let shift = owner.start_shift("clerk", json!({ "task": call.to_string() })).await;
    let approval = owner.approval().await;
    let key = owner.ok("POST account/keys", json!({ "name": "spare" })).await;
    owner.ok("POST auth/browser", json!({ "key": owner.key })).await;
    let told = async || owner.get("notifications").await["notifications"].get(0).cloned();
    let sandbox = &sandbox["sandboxes/".len()..];
    vec![
        ("a2a/agents", id(&agent)),
        ("account/keys", id(&key["info"])),
        ("account/sessions", id(&owner.get("account/sessions").await[0])),
        ("alerts", id(&owner.await_alerts(1).await[0])),
        ("approvals", approval["approvals/".len()..].into()),
        ("notifications", id(&eventually(told).await)),
        ("personas", id(&persona)),
        ("pipelines", id(&pipeline)),
        ("roles", id(&role)),
        ("sandboxes", sandbox.into()),
        ("sessions", id(&session)),
        ("shifts", id(&shift["shift"])),
        ("snapshots", id(&snapshot)),
        ("trust/sandboxes", sandbox.into()),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn no_route_finds_or_lists_another_accounts_objects() {
    let host = Host::new(SHARED).await;
    let owner = host.owner("acme", Plan::Unlimited);
    let objects = make_objects(&owner).await;
    let outsiders = [host.owner("other", Plan::Unlimited), host.client.clone()];

    let mut wrong = Vec::new();
    for route in guarded_routes(&owner).await {
        let (method, path) = route.0.split_once(" /v1/").unwrap_or_default();
        let Some((kind, rest)) = path.split_once("/{id}") else {
            for outsider in outsiders.iter().filter(|_| method == "GET" && !path.contains('{')) {
                let listing = outsider.call(&route.0, Value::Null).await.1.to_string();
                let shown = objects.iter().filter(|(_, id)| listing.contains(id));
                wrong.extend(shown.map(|(kind, _)| format!("{} lists {kind}", route.0)));
            }
            continue;
        };
        // Every account has its own rules, under the same ids.
        if kind == "alerts/rules" {
            continue;
        }
        let object = objects.iter().find(|object| object.0 == kind);
        let (_, id) = object.unwrap_or_else(|| panic!("make an object for {}", route.0));
        // So a 404 below is for who asks, and not for a wrong id.
        if method == "GET" && rest.is_empty() {
            assert_eq!(status(&owner, &route, id).await, 200, "{route:?}");
        }
        for outsider in &outsiders {
            let status = status(outsider, &route, id).await;
            wrong.extend((status != 404).then(|| format!("{} gives {status}", route.0)));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    host.end().await;
}
