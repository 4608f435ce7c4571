//! MCP clients that misbehave.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::fixture::{Client, Host, Socket, eventually};

fn request(method: &str, params: &Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }).to_string()
}

fn exec(command: &str) -> String {
    request("tools/call", &json!({ "name": "terminal_exec", "arguments": { "command": command } }))
}

async fn ask(socket: &mut Socket, message: String) -> Value {
    socket.send(Message::text(message)).await.unwrap();
    serde_json::from_slice(&socket.next().await.unwrap().unwrap().into_data()).unwrap()
}

async fn open(client: &Client, sandbox: &str, revision: &str) -> Socket {
    let mut socket = client.socket(&format!("{sandbox}/mcp?"), "mcp").await.unwrap();
    let hello = json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": { "name": "a", "version": "1" } });
    assert_eq!(
        ask(&mut socket, request("initialize", &hello)).await["result"]["protocolVersion"],
        revision
    );
    socket
}

fn post(client: &Client, sandbox: &str, message: String) -> reqwest::RequestBuilder {
    let request = client.request(&format!("POST {sandbox}/mcp")).body(message);
    request
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_messages_get_the_protocols_errors_and_the_next_one_works() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({})).await);
    let mut socket = open(client, &sandbox, "2024-11-05").await;
    for (message, code) in [
        ("{\"jsonrpc\": ".to_owned(), -32700),
        ("[".repeat(100_000), -32700),
        (json!({ "id": 7 }).to_string(), -32600),
        (request("tools/dance", &json!({})), -32601),
        (request("tools/call", &json!({ "name": "file_read" })), -32602),
        (request("tools/call", &json!({ "name": 5 })), -32602),
        (exec(&"x".repeat(5 << 20)), -32600),
    ] {
        let by_http: Value =
            post(client, &sandbox, message.clone()).send().await.unwrap().json().await.unwrap();
        for answer in [by_http, ask(&mut socket, message.clone()).await] {
            assert_eq!(answer["error"]["code"], code, "{message:.40}: {answer}");
        }
    }
    let pretty = exec("echo on").replace(',', ",\n");
    assert_eq!(ask(&mut socket, pretty).await["result"]["content"][0]["text"], "on\n");

    let status = async |request: reqwest::RequestBuilder| request.send().await.unwrap().status();
    assert_eq!(
        status(post(client, &sandbox, exec("true")).header("origin", "http://page.test")).await,
        403
    );
    assert_eq!(status(client.request(&format!("GET {sandbox}/mcp"))).await, 405);
    for revision in ["2025-03-26", "2025-06-18", "2025-11-25"] {
        open(client, &sandbox, revision).await;
    }
    drop(socket);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_vanishes_leaves_no_command_and_no_approval() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({})).await);
    let mut socket = open(client, &sandbox, "2025-11-25").await;
    let mut posts = Vec::new();
    for (command, id) in [("sleep 999", "8"), ("rm -rf src", "9")] {
        socket.send(Message::text(exec(command).replace('7', id))).await.unwrap();
        posts.push(tokio::spawn(post(client, &sandbox, exec(command)).send()));
    }
    let there_are = async |count: usize| {
        let sleepers = client.sh(&sandbox, "pgrep -xc sleep; true").await;
        let waiting = client.get("approvals").await.as_array().unwrap().len();
        (sleepers == format!("{count}\n") && waiting == count).then_some(())
    };
    eventually(async || there_are(2).await).await;
    drop(socket);
    posts.iter().for_each(|post| post.abort());
    eventually(async || there_are(0).await).await;
    let replay = format!("{}/replay?type=tool_call", sandbox.replace("sandboxes", "sessions"));
    let cancelled = async || client.get(&replay).await.to_string().matches("\"cancelled\"").count();
    eventually(async || (cancelled().await == 4).then_some(())).await;
    host.end().await;
}
