//! Who may store, see and delete a secret.

use caged_server::{Plan, Scope};
use serde_json::{Value, json};

use crate::fixture::{Client, Host, SHARED};

const VALUE: &str = "made-up-value-0123";

fn secret(host: &str, shared: bool) -> Value {
    json!({ "name": "KEY", "value": VALUE, "hosts": [host], "shared": shared })
}

async fn hosts(client: &Client) -> Vec<String> {
    let listed = client.get("secrets").await;
    listed.as_array().unwrap().iter().map(|it| it["hosts"][0].as_str().unwrap().into()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_uses_a_shared_secret_but_cannot_change_it() {
    let host = Host::new(SHARED).await;
    let (owner, stranger) = (host.owner("acme", Plan::Team), host.owner("other", Plan::Team));
    let member = host.member("acme", "dev");
    owner.ok("POST secrets", secret("shared.test", true)).await;
    member.refused("POST secrets", secret("evil.test", true), 403, "only an owner").await;
    member.refused("DELETE secrets/KEY?shared=true", Value::Null, 403, "only an owner").await;
    member.refused("DELETE secrets/KEY", Value::Null, 404, "you have no secret").await;
    let rebind = json!({ "name": "KEY", "hosts": ["evil.test"], "shared": true });
    owner.refused("POST secrets", rebind, 400, "name and value").await;
    stranger.refused("POST sandboxes", json!({ "secrets": ["KEY"] }), 400, "no secret").await;

    let sandbox = member.create(json!({ "secrets": ["KEY"] })).await;
    assert!(member.sh(&sandbox, "echo $KEY").await.starts_with("caged-placeholder-"));
    assert_eq!(member.get(&sandbox).await["secrets"], json!(["KEY"]));

    member.ok("POST secrets", secret("own.test", false)).await;
    assert_eq!(hosts(&member).await, ["own.test", "shared.test"]);
    assert_eq!(hosts(&owner).await, ["shared.test"]);
    owner.ok("DELETE secrets/KEY?shared=true", Value::Null).await;
    assert_eq!(hosts(&member).await, ["own.test"]);

    let limited = host.key("acme", "dev", Scope::Sandbox);
    limited.refused("POST secrets", secret("evil.test", false), 403, "scope full").await;
    limited.refused("DELETE secrets/KEY", Value::Null, 403, "scope full").await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_answer_repeats_a_value() {
    let host = Host::new("").await;
    for (body, status) in [
        (secret("a.test", false), 200),
        (json!({ "name": "KEY", "value": VALUE }), 400),
        (json!({ "name": VALUE, "value": "KEY" }), 400),
        (json!({ "name": "KEY", "value": format!("{VALUE}\nmore"), "hosts": ["a.test"] }), 400),
        (json!({ "name": "KEY", "value": "x", "shared": VALUE }), 400),
        (json!(VALUE), 400),
    ] {
        let (got, answer) = host.client.call("POST secrets", body).await;
        assert!(got == status && !answer.to_string().contains(VALUE), "{got} {answer}");
    }
    assert!(!host.client.get("secrets").await.to_string().contains(VALUE));
}
