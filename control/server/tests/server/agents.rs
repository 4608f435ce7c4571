//! What an agent's key can do by REST and at a terminal.

use caged_server::Scope;
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::fixture::{Host, Socket, eventually};

/// Types each piece, and returns all that is said until the socket closes.
async fn typing(mut socket: Socket, pieces: &[&str]) -> String {
    for data in pieces {
        socket
            .send(Message::text(json!({ "type": "input", "data": data }).to_string()))
            .await
            .unwrap();
    }
    let mut said = String::new();
    while let Some(Ok(Message::Text(frame))) = socket.next().await {
        said += &frame;
    }
    said
}

#[tokio::test(flavor = "multi_thread")]
async fn its_commands_files_and_typing_pass_the_gate() {
    let host = Host::new("").await;
    let (owner, sandbox) =
        (&host.client, host.client.create(json!({ "autonomy": "supervised" })).await);
    owner
        .sh(&sandbox, "echo hidden > .env; mkdir -p a/b src; ln -s a/b deep; ln -s ../.env a/c")
        .await;
    let (agent, exec) = (owner.agent(&sandbox).await, format!("POST {sandbox}/exec"));
    assert_eq!(agent.sh(&sandbox, "echo free").await, "free\n");
    agent.refused(&exec, json!({ "command": "cat .env" }), 403, "secret-paths").await;
    for (method, path) in [("GET", ".env"), ("GET", "deep/../c"), ("PUT", "a/c")] {
        let line = format!("{method} {sandbox}/files/content?path={path}");
        agent.refused(&line, json!({ "content": "" }), 403, "secret-paths").await;
    }
    let around = format!("PUT {sandbox}/files/content?path=missing/../a/c");
    agent.refused(&around, json!({ "content": "" }), 400, "is missing").await;

    let terminal =
        async |protocol| agent.socket(&format!("{sandbox}/terminal?"), protocol).await.unwrap();
    let said = typing(terminal("terminal").await, &["echo $((6*", "7)); exit\n"]).await;
    assert!(said.contains("42"), "{said}");
    for (protocol, pieces, words) in [
        ("terminal", &["cat .e", "n\\\n", "v\r", "exit\n"][..], "secret-paths"),
        ("terminal", &["cat .ex\x7fnv\n"], "plain lines"),
        ("mcp", &["cat .env\n"], "secret-paths"),
    ] {
        let said = typing(terminal(protocol).await, pieces).await;
        assert!(said.contains(words) && !said.contains("hidden"), "{said}");
    }
    assert_eq!(
        agent.socket(&format!("{sandbox}/terminal?session=a&"), "terminal").await.err(),
        Some(403)
    );

    let person = async {
        let approve = format!("POST {}/approve", owner.approval().await);
        agent.refused(&approve, Value::Null, 403, "an agent's key").await;
        let told =
            eventually(async || owner.get("notifications").await["notifications"].get(0).cloned());
        assert_eq!(told.await["type"], "approval_requested");
        assert_eq!(owner.ok(&approve, json!({ "reason": "fine" })).await["decided_by"], "operator");
        owner.refused(&approve, Value::Null, 409, "already").await;
    };
    assert_eq!(tokio::join!(agent.sh(&sandbox, "rm -r src; ls"), person).0, "a\ndeep\n");

    let id = owner.get(&format!("{sandbox}/keys")).await[0]["id"].take();
    let session = sandbox.replace("sandboxes", "sessions");
    let replay = owner.get(&format!("{session}/replay?type=tool_call")).await;
    let events = replay["events"].as_array().unwrap();
    assert!(
        events.len() == 10 && events.iter().all(|event| event["data"]["caller"] == id),
        "{replay}"
    );

    let mut leaver = terminal("terminal").await;
    let line = json!({ "type": "input", "data": "rm -r a\n" });
    leaver.send(Message::text(line.to_string())).await.unwrap();
    let approve = format!("POST {}/approve", owner.approval().await);
    drop(leaver);
    eventually(async || {
        let replay = owner.get(&format!("{session}/replay?type=tool_call")).await;
        (replay["events"][11]["data"]["approval"]["state"] == "withdrawn").then_some(())
    })
    .await;
    owner.refused(&approve, Value::Null, 409, "withdrawn").await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_ends_at_its_time_when_revoked_and_with_its_maker() {
    let host = Host::new("").await;
    let (owner, sandbox) = (&host.client, host.client.create(json!({})).await);
    let keys = format!("{sandbox}/keys");
    owner.refused(&format!("POST {keys}"), json!({ "expires_in": u64::MAX }), 400, "30 days").await;
    let brief = owner.ok(&format!("POST {keys}"), json!({ "expires_in": 1 })).await;
    let (revoked, maker) =
        (owner.agent(&sandbox).await, host.key("local", "operator", Scope::Sandbox));
    let orphan = maker.agent(&sandbox).await;
    let socket = revoked.socket(&format!("{sandbox}/mcp?"), "mcp").await.unwrap();

    let listed = owner.get(&keys).await;
    let id = listed.as_array().unwrap().iter().find(|key| key["id"] != brief["id"]).unwrap();
    owner.ok(&format!("DELETE {keys}/{}", id["id"].as_str().unwrap()), Value::Null).await;
    host.accounts().revoke_key(&host.accounts().keys("local").unwrap().pop().unwrap().id).unwrap();
    assert_eq!(typing(socket, &[]).await, "");
    for agent in [owner.with_key(brief["key"].as_str().unwrap()), revoked, orphan] {
        eventually(async || {
            (agent.call(&format!("GET {sandbox}"), Value::Null).await.0 == 401).then_some(())
        })
        .await;
    }
    assert_eq!(owner.get(&keys).await, json!([]));
    host.end().await;
}
