//! Personas, their shifts and teams, and role templates.

use caged::Isolation;
use caged_server::Plan;
use futures_util::StreamExt;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::fixture::{Client, Host, SHARED, eventually, small};

/// Calls one of our tools from inside, for each line of its task.
const HARNESS: &str = r#"printf '%s\n' "$CAGED_TASK" | while read -r call; do
    curl -sS "$CAGED_MCP_URL" -H 'content-type: application/json' -H 'accept: application/json, text/event-stream' \
        -d '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": '"$call"'}'
done"#;

impl Client {
    async fn hire(&self, name: &str, mut settings: Value) -> Value {
        (settings["name"], settings["job_title"]) = (name.into(), "Tester".into());
        self.ok("POST personas", settings).await
    }

    pub async fn start_shift(&self, persona: &str, mut settings: Value) -> Value {
        settings["sandbox"] =
            small(settings["sandbox"].as_object().cloned().unwrap_or_default().into());
        self.ok(&format!("POST personas/{persona}/shifts"), settings).await
    }

    async fn last_shift_ended(&self) -> Value {
        eventually(async || {
            Some(self.get("shifts/last").await).filter(|it| it["status"] != "active")
        })
        .await
    }
}

pub fn role(name: &str, mut more: Value) -> Value {
    let usual = json!({ "name": name, "job_title": "Tester", "category": "engineering", "harness": { "command": HARNESS } });
    for (key, value) in usual.as_object().unwrap() {
        more.as_object_mut().unwrap().entry(key).or_insert(value.clone());
    }
    more
}

fn names(list: &Value, pointer: &str) -> String {
    let names =
        list.as_array().unwrap().iter().map(|it| it.pointer(pointer).unwrap().as_str().unwrap());
    names.collect::<Vec<_>>().join(" ")
}

async fn a_shift_is_held_to_its_tier_its_grants_and_its_guardrails(isolation: Isolation) {
    let host = Host::start(Host::home(""), isolation).await.unwrap();
    let client = &host.client;
    let kpis = json!([{ "metric": "denial_rate", "at_most": 10 }, { "metric": "approvals_per_shift", "at_most": 1 }]);
    let guardrails = json!([{ "id": "books", "action": "deny", "paths": ["books"] }]);
    client
        .ok(
            "POST roles",
            role(
                "clerk",
                json!({ "tools": ["filesystem_*"], "guardrails": guardrails, "kpis": kpis }),
            ),
        )
        .await;
    let persona = client.ok("POST roles/clerk/install", Value::Null).await;
    let write =
        |path| json!({ "name": "filesystem_write", "arguments": { "path": path, "content": "x" } });
    let exec = json!({ "name": "terminal_exec", "arguments": { "command": "true" } });
    let task = format!("{}\n{}\n{}\n{exec}", write("held"), write("free"), write("books/a"));

    let started = client.start_shift("clerk", json!({ "task": task })).await;
    assert_eq!(started["shift"]["tier_enforced"], false);
    let approval = client.approval().await;
    client.ok("PUT personas/clerk", json!({ "autonomy": "trusted" })).await;
    client.ok(&format!("POST {approval}/approve"), Value::Null).await;
    let shift = client.last_shift_ended().await;
    let output = shift["output"].as_str().unwrap();
    assert!(
        output.contains("rule books of the policy sandbox") && output.contains("tool:not-granted"),
        "{shift}"
    );

    let session = client.get(&format!("sessions/{}", shift["session_id"].as_str().unwrap())).await;
    assert_eq!(
        [&shift["status"], &session["status"], &session["persona_id"]],
        [&json!("completed"), &json!("completed"), &persona["id"]]
    );
    let persona = client.get("personas/clerk").await;
    assert_eq!(
        [&persona["cost"], &persona["trust_score"]],
        [&session["cost_usd"], &session["trust_score"]]
    );
    let results =
        [0, 1].map(|index| [&persona["kpis"][index]["value"], &persona["kpis"][index]["met"]]);
    assert_eq!(json!(results), json!([[50.0, false], [1.0, true]]));
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_container() {
    a_shift_is_held_to_its_tier_its_grants_and_its_guardrails(Isolation::Container).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs KVM"]
async fn in_a_microvm() {
    a_shift_is_held_to_its_tier_its_grants_and_its_guardrails(Isolation::Vm).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credential_reaches_one_sandbox_until_any_of_the_ways_that_a_shift_ends() {
    let host = Host::new("").await;
    let (client, other) = (&host.client, host.client.create(json!({})).await);
    client.hire("one", json!({ "autonomy": "trusted" })).await;
    for (end, reason) in [
        ("POST shifts/last/end", "operator ended it"),
        ("DELETE sandboxes/last", "its sandbox is destroyed"),
        ("POST sandboxes/last/stop", "its sandbox is stopped"),
        ("POST personas/one/pause", "its persona was paused"),
        ("POST personas/one/offboard", "its persona was offboarded"),
    ] {
        client.ok("POST personas/one/resume", Value::Null).await;
        let started = client.start_shift("one", json!({})).await;
        let agent = client.with_key(started["credential"]["key"].as_str().unwrap());
        let own = format!("sandboxes/{}", started["shift"]["sandbox_id"].as_str().unwrap());
        assert_eq!(agent.sh(&own, "echo hi").await, "hi\n");
        for line in
            [format!("GET {other}"), "POST personas/one/resume".into(), format!("POST {own}/keys")]
        {
            agent.refused(&line, Value::Null, 403, "an agent's key").await;
        }
        let mut socket = agent.socket(&format!("{own}/mcp?"), "mcp").await.unwrap();
        client.ok(end, Value::Null).await;
        agent.refused(&format!("GET {own}"), Value::Null, 401, "revoked").await;
        while !socket.next().await.unwrap().unwrap().is_close() {}
        assert_eq!(client.last_shift_ended().await["reason"], reason);
    }
    let id = client.get("personas?all=true").await[0]["id"].take();
    for action in ["resume", "shifts"] {
        client
            .refused(
                &format!("POST personas/{}/{action}", id.as_str().unwrap()),
                Value::Null,
                409,
                "offboarded",
            )
            .await;
    }

    client.hire("one", json!({})).await;
    client.start_shift("one", json!({ "expires_in": 3 })).await;
    assert_eq!(client.last_shift_ended().await["status"], "expired");
    let sandbox = client.create(json!({ "persona_id": "one" })).await;
    assert_eq!(client.get(&sandbox).await["autonomy"], "probation");
    let host = Host::start(host.stop().await, Isolation::Container).await.unwrap();
    assert_eq!(host.client.get("shifts/last").await["status"], "interrupted");
    assert_eq!(host.client.get(&sandbox).await["status"], "stopped");
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_personas_budget_holds_across_its_shifts() {
    let host = Host::new("").await;
    let (client, start) = (&host.client, "POST personas/one/shifts");
    client.hire("one", json!({ "budget": 3 })).await;
    let wider = json!({ "sandbox": { "autonomy": "autonomous" } });
    client.refused(start, wider, 400, "the tier is the persona's").await;
    client.refused(start, json!({ "task": "work" }), 400, "nothing to do a task with").await;
    for (asked, given) in [(1, 1.0), (9, 2.0)] {
        client.start_shift("one", json!({ "sandbox": { "budget": asked } })).await;
        assert_eq!(client.get("sandboxes/last").await["budget"], given);
    }
    client.refused(start, Value::Null, 402, "hold all that is left").await;
    for (key, value) in [("budget", json!(9)), ("autonomy", json!("autonomous"))] {
        client
            .refused(
                &format!("PUT sandboxes/last/{key}"),
                json!({ key: value }),
                403,
                "the persona's",
            )
            .await;
    }
    client.ok("POST personas/one/pause", Value::Null).await;
    client.refused(start, Value::Null, 409, "is paused").await;
    client.ok("POST personas/one/resume", Value::Null).await;

    host.charge(60);
    client.start_shift("one", json!({})).await;
    assert!(client.last_shift_ended().await["reason"].as_str().unwrap().contains("budget"));
    client.refused(start, Value::Null, 402, "has spent").await;
    client.ok("DELETE sandboxes/last/last-snapshot", Value::Null).await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_team_has_no_cycle_and_no_long_chain_however_it_is_written() {
    let host = Host::new("").await;
    let client = &host.client;
    for index in 0..12 {
        client.hire(&format!("p{index}"), json!({})).await;
    }
    let manage = async |who: usize, by: String| {
        client.call(&format!("PUT personas/p{who}"), json!({ "manager": by })).await
    };
    // Each of a ring's edges is sound by itself.
    for size in [2, 3, 12].into_iter().cycle().take(9) {
        let answers =
            join_all((0..size).map(|who| manage(who, format!("p{}", (who + 1) % size)))).await;
        let refused: Vec<_> = answers.iter().filter(|(status, _)| *status != 200).collect();
        let words = if size == 12 { "8 is the most" } else { "makes the cycle" };
        assert!(
            !refused.is_empty()
                && refused.iter().all(|it| it.1["detail"].as_str().unwrap().contains(words)),
            "{refused:?}"
        );
        for who in 0..size {
            assert!(
                client.get(&format!("personas/p{who}/chain")).await.as_array().unwrap().len() < 8
            );
        }
        join_all((0..size).map(|who| manage(who, String::new()))).await;
    }
    for (who, by) in [(1, "p0"), (2, "p1"), (3, "p1")] {
        assert_eq!(manage(who, by.into()).await.0, 200);
    }
    let listed = async |path| names(&client.get(path).await, "/name");
    assert_eq!(
        [listed("personas/p3/chain").await, listed("personas/p0/reports").await],
        ["p1 p0", "p1"]
    );
    assert_eq!(listed("personas/p0/reports?all=true").await, "p1 p2 p3");
    client
        .refused(
            "PUT personas/p0",
            json!({ "manager": "p3", "job_title": "x" }),
            400,
            "p0 -> p3 -> p1 -> p0",
        )
        .await;
    assert_eq!(client.get("personas/p0").await["job_title"], "Tester");
    client.ok("POST personas/p1/offboard", Value::Null).await;
    assert_eq!(listed("personas/p0/reports").await, "p2 p3");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_engine_judges_what_is_published_and_each_shipped_role_passes() {
    let host = Host::new("").await;
    for (fault, words) in [
        (json!({ "tools": ["shell"] }), "matches no tool"),
        (json!({ "guardrails": [{ "id": "a", "action": "allow" }] }), "can only restrict"),
        (json!({ "autonomy": "boss" }), "there is no tier"),
        (json!({ "harness": { "agent": "hal" } }), "there is no agent"),
        (
            json!({ "harness": { "agent": "codex", "sandbox": { "network_mode": "none" } } }),
            "must reach its model",
        ),
        (json!({ "harness": { "sandbox": { "allowlist": ["a b"] } } }), "allowlist entry"),
        (json!({ "harness": { "env": { "CAGED_MCP_URL": "" } } }), "only Caged's own"),
        (json!({ "kpis": [{ "metric": "trust_score" }] }), "at_least"),
        (json!({ "category": "magic" }), "`finance`"),
    ] {
        host.client.refused("POST roles", role("a", fault), 400, words).await;
    }
    let shipped = host.client.get("roles").await;
    assert_eq!(shipped.as_array().unwrap().len(), 5);
    for name in names(&shipped, "/definition/name").split(' ') {
        assert_eq!(
            host.client.ok(&format!("POST roles/{name}/install"), Value::Null).await["tier_enforced"],
            true
        );
    }
    let host = Host::start(host.stop().await, Isolation::Container).await.unwrap();
    assert_eq!(host.client.get("roles/code-reviewer").await["latest_version"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_version_is_pinned_counted_forked_rated_and_verified_by_others() {
    let host = Host::new(SHARED).await;
    let (author, reader) = (host.owner("acme", Plan::Pro), host.owner("other", Plan::Pro));
    let first = author
        .ok("POST roles", role("code-reviewer", json!({ "description": "100% picky" })))
        .await;
    let at = format!("roles/{}", first["id"].as_str().unwrap());
    reader.refused(&format!("POST {at}/install"), Value::Null, 404, "no role").await;
    author.ok(&format!("PUT {at}/visibility"), json!({ "visibility": "public" })).await;
    reader
        .refused(
            &format!("PUT {at}/visibility"),
            json!({ "visibility": "private" }),
            403,
            "fork it",
        )
        .await;
    assert_eq!(reader.get("roles/code-reviewer").await["account_id"], "caged");
    for (query, found) in [
        ("q=PICKY+0%25", "acme"),
        ("q=picky&category=finance", ""),
        ("q=_", ""),
        ("verified=true", ""),
    ] {
        assert_eq!(
            names(&reader.get(&format!("roles?{query}")).await, "/account_id").is_empty(),
            found.is_empty(),
            "{query}"
        );
    }

    let (verify, curator) = (format!("PUT {at}/versions/1/verified"), |account| {
        format!("PUT curators/{account}/owner")
    });
    reader.refused(&verify, Value::Null, 403, "only a curator").await;
    reader.refused(&curator("other"), Value::Null, 403, "only the operator").await;
    for account in ["acme", "other"] {
        host.client.ok(&curator(account), Value::Null).await;
    }
    author.refused(&verify, Value::Null, 403, "your own").await;
    reader.ok(&verify, Value::Null).await;
    author.refused(&format!("PUT {at}/rating"), json!({ "stars": 5 }), 403, "your own").await;
    for (client, stars) in [(&reader, 1), (&reader, 4), (&host.client, 5)] {
        client.ok(&format!("PUT {at}/rating"), json!({ "stars": stars })).await;
    }

    author.ok("POST roles", role("code-reviewer", json!({ "autonomy": "autonomous" }))).await;
    let install = format!("POST {at}/install?version=1");
    let installs = join_all(
        (0..8).map(|index| reader.call(&install, json!({ "name": format!("p{}", index / 2) }))),
    )
    .await;
    assert_eq!(
        installs
            .iter()
            .filter(|(status, it)| *status == 201 && it["autonomy"] == "probation")
            .count(),
        4
    );
    let (old, new) = (reader.get(&format!("{at}?version=1")).await, reader.get(&at).await);
    assert_eq!(
        [&old["definition"], &old["verified"], &new["verified"]],
        [&first["definition"], &json!(true), &json!(false)]
    );
    assert_eq!(
        json!([new["version"], new["installs"], new["rating"], new["rating_count"]]),
        json!([2, 4, 4.5, 2])
    );

    let fork = reader.ok(&format!("POST {at}/fork?version=1"), json!({ "name": "mine" })).await;
    assert_eq!(
        json!([
            fork["forked_from"],
            fork["forked_from_version"],
            fork["verified"],
            fork["visibility"]
        ]),
        json!([first["id"], 1, false, "private"])
    );
    author.refused("GET personas/p0", Value::Null, 404, "no persona").await;
}
