//! Who may do what.

use caged_server::{Plan, Scope};
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::fixture::{Client, Host, SHARED, small};

/// A body that the route takes, so that a refusal is for the caller alone.
fn body_for(route: &str) -> Value {
    // These refuse a key that they do not know.
    let strict = ["/pipelines", "/a2a", "/personas", "/roles"].iter().any(|it| route.contains(it));
    match route.rsplit('/').next() {
        Some("rating") => return json!({ "stars": 1 }),
        Some("visibility") => return json!({ "visibility": "public" }),
        Some("fork") if strict => return json!({ "name": "x" }),
        _ if route == "PUT /v1/pipelines/{id}" => {
            return json!({ "name": "x", "stages": [{ "name": "x", "command": "true" }] });
        }
        _ if strict => return json!({}),
        _ => {}
    }
    json!({
        "command": "true", "content": "", "network_mode": "none", "password": "", "name": "x",
        "user_code": "x", "events": [], "budget": 1, "sequence": 1, "autonomy": "trusted",
    })
}

/// Each route that needs a key, from the server's own document, and whether it is a socket.
pub async fn guarded_routes(client: &Client) -> Vec<(String, bool)> {
    let mut routes = Vec::new();
    for (path, methods) in client.get("openapi.json").await["paths"].as_object().unwrap() {
        let guarded =
            methods.as_object().unwrap().iter().filter(|(_, it)| it["security"].is_null());
        routes.extend(guarded.map(|(method, it)| {
            (format!("{} {path}", method.to_uppercase()), it["responses"]["101"].is_object())
        }));
    }
    assert!(routes.len() > 40, "{routes:?}");
    routes
}

pub async fn status(client: &Client, route: &(String, bool), id: &str) -> u16 {
    let line = route.0.replace("{id}", id).replace("{port}", "80").replace("{hash}", "0");
    let line = line.replace("{sequence}", "1").replace("{name}", "X");
    let line = line.replace("{run}", "last").replace("{key}", "k").replace("{version}", "1");
    let line = line.replace("{provider}", "openai").replace("{path}", "v1/models");
    let line = format!("{line}?path=/etc/hosts&name=x&");
    if route.1 {
        let socket = client.socket(line.trim_start_matches("GET /v1/"), "terminal").await;
        return socket.err().unwrap_or(101);
    }
    client.request(&line).json(&body_for(&route.0)).send().await.unwrap().status().as_u16()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_route_checks_the_key_its_scope_and_whose_sandbox_it_is() {
    let host = Host::new(SHARED).await;
    let (owner, stranger) =
        (host.owner("acme", Plan::Unlimited), host.owner("other", Plan::Unlimited));
    let (maker, colleague) = (host.member("acme", "maker"), host.member("acme", "colleague"));
    let reader = host.key("acme", "owner", Scope::ReadOnly);
    let sandbox = maker.create(json!({ "name": "web" })).await;
    let session = maker.get("sessions/web").await;

    for route in guarded_routes(&owner).await {
        assert_eq!(
            status(&owner.with_key("caged_sk_wrong"), &route, "web").await,
            401,
            "{route:?}"
        );
        let is_harmless = ["/verify", "/browser/link"].iter().any(|end| route.0.ends_with(end));
        let writes = route.1 || !(route.0.starts_with("GET") || is_harmless);
        if writes {
            assert_eq!(status(&reader, &route, "web").await, 403, "{route:?}");
        }
        for id in [&session["sandbox_id"], &session["id"], &json!("web"), &json!("last")] {
            for outsider in
                [&stranger, &colleague, &host.client].iter().filter(|_| route.0.contains("{id}"))
            {
                assert_eq!(
                    status(outsider, &route, id.as_str().unwrap()).await,
                    404,
                    "{route:?} {id}"
                );
            }
        }
    }
    for (client, count) in [(&owner, 1), (&reader, 1), (&colleague, 0), (&stranger, 0)] {
        assert_eq!(client.get("sandboxes?all=true").await.as_array().unwrap().len(), count);
        assert_eq!(client.get("sessions").await["pagination"]["total"], count);
    }
    let event = json!({ "events": [{ "type": "error", "session_id": session["id"] }] });
    assert_eq!(
        stranger.ok("POST events/ingest", event).await,
        json!({ "accepted": 0, "errors": 1 })
    );
    assert_eq!(owner.sh(&sandbox, "echo mine too").await, "mine too\n");
    stranger.create(json!({ "name": "web" })).await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agents_key_opens_only_its_own_sandboxs_gated_routes() {
    let host = Host::new("").await;
    let (own, other) = (host.client.create(json!({})).await, host.client.create(json!({})).await);
    let agent = host.client.agent(&own).await;
    let mut open = Vec::new();
    for route in guarded_routes(&host.client).await {
        for (sandbox, whose) in [(&own, "own"), (&other, "other")] {
            let id = sandbox.trim_start_matches("sandboxes/");
            if (whose == "own" || route.0.contains("{id}"))
                && status(&agent, &route, id).await != 403
            {
                open.push(route.0.replace("/v1/sandboxes/{id}", whose));
            }
        }
    }
    open.sort();
    let expected = "GET own, GET own/files, GET own/files/content, GET own/llm/{provider}/{path}, \
        GET own/mcp, GET own/terminal, POST /v1/auth/socket-ticket, POST own/exec, \
        POST own/llm/{provider}/{path}, POST own/mcp, PUT own/files/content";
    assert_eq!(open.join(", "), expected);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_operator_uses_the_host_itself() {
    let host = Host::new(SHARED).await;
    let (tenant, limited) =
        (host.owner("acme", Plan::Pro), host.key("local", "operator", Scope::Sandbox));
    for client in [&tenant, &limited] {
        for line in
            ["POST prune", "POST server/stop", "DELETE images?name=x", "POST images/import?name=x"]
        {
            client.refused(line, Value::Null, 403, "only the operator").await;
        }
        client
            .refused("POST sandboxes", json!({ "pcap": "/tmp/x" }), 403, "only the operator")
            .await;
    }
    let image = "localhost:1/private:1";
    tenant.refused("POST sandboxes", json!({ "template": image }), 403, "ask its operator").await;
    tenant.refused("POST images/pull", json!({ "name": image }), 403, "ask its operator").await;
    tenant.refused("GET /metrics", Value::Null, 403, "only the operator").await;
    limited.refused("POST account/keys", json!({ "name": "x" }), 403, "scope full").await;

    let metrics = limited.get("/metrics").await;
    let refused = "caged_http_requests_total{route=\"/v1/prune\",status=\"403\"} 2";
    assert!(metrics.as_str().unwrap().contains(refused), "{metrics}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_server_refuses_containers() {
    let host = Host::new("").await;
    let sandbox = host.client.create(json!({})).await;
    host.client.ok(&format!("POST {sandbox}/stop"), Value::Null).await;
    host.owner("second", Plan::Free);
    host.client.refused("POST sandboxes", small(json!({})), 403, "second account").await;
    host.client
        .refused(&format!("POST {sandbox}/resume"), Value::Null, 403, "allow_containers")
        .await;
    assert_eq!(host.client.get("sandboxes?all=true").await.as_array().unwrap().len(), 1);
    host.end().await;

    let host = Host::new("[server]\npublic_url = 'https://example.com'").await;
    host.client.refused("POST sandboxes", small(json!({})), 403, "public_url").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_is_stored_hashed_and_revoking_it_closes_its_sockets() {
    let host = Host::new("").await;
    let made =
        host.client.ok("POST account/keys", json!({ "name": "ci", "scope": "sandbox" })).await;
    let client = host.client.with_key(made["key"].as_str().unwrap());
    for file in ["accounts.db", "accounts.db-wal"] {
        let stored = std::fs::read(host.home.path().join(file)).unwrap();
        assert!(!String::from_utf8_lossy(&stored).contains(&client.key));
    }

    let sandbox = client.create(json!({})).await;
    let ticket = client.ok("POST auth/socket-ticket", Value::Null).await;
    let ticket = client.with_key(ticket["ticket"].as_str().unwrap());
    let path = format!("{sandbox}/terminal?rows=9&");
    assert_eq!(ticket.call("GET account", Value::Null).await.0, 401);
    let posing = client.http.get(format!("{}/v1/account?token={}", client.url, ticket.key));
    assert_eq!(posing.header("upgrade", "websocket").send().await.unwrap().status(), 401);
    let mut socket = ticket.socket(&path, "terminal").await.unwrap();
    assert_eq!(ticket.socket(&path, "terminal").await.err(), Some(401));

    let revoke = format!("DELETE account/keys/{}", made["info"]["id"].as_str().unwrap());
    let exec = format!("POST {sandbox}/exec");
    let cut =
        client.refused(&exec, json!({ "command": "touch begun; sleep 999" }), 401, "meanwhile");
    tokio::join!(cut, async {
        host.client.sh(&sandbox, "until [ -e begun ]; do sleep 0.1; done").await;
        host.client.ok(&revoke, Value::Null).await;
    });
    while !socket.next().await.unwrap().unwrap().is_close() {}
    client.refused("GET account", Value::Null, 401, "revoked").await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_device_login_gets_a_key_of_whoever_approves_it() {
    let host = Host::new("").await;
    let (device, approver) = (host.client.with_key(""), host.owner("acme", Plan::Pro));
    let login = device.ok("POST auth/device/code", json!({})).await;
    let poll = async || device.call("POST auth/device/token", login.clone()).await;
    assert_eq!(poll().await.1["error"], "authorization_pending");

    let approve = "POST auth/device/approve";
    approver.refused(approve, json!({ "user_code": "AAAA-AAAA" }), 404, "no login waits").await;
    let code = login["user_code"].as_str().unwrap().to_lowercase();
    approver.ok(approve, json!({ "user_code": code })).await;
    let key = poll().await.1["access_token"].as_str().unwrap().to_owned();
    assert_eq!(device.with_key(&key).get("account").await["name"], "acme");
    assert_eq!(poll().await.1["error"], "expired_token");
}
