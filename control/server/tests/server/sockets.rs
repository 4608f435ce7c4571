//! The terminal socket, as the contract's clients use it.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;

use crate::fixture::{Host, Socket, eventually};

async fn send(socket: &mut Socket, frame: Value) {
    socket.send(Message::text(frame.to_string())).await.unwrap();
}

async fn type_in(socket: &mut Socket, keys: &str) {
    send(socket, json!({ "type": "input", "data": keys })).await;
}

/// The output until `marker`, with any other frame as its JSON.
async fn read_until(socket: &mut Socket, marker: &str) -> String {
    let mut seen = String::new();
    while !seen.contains(marker) {
        let frame = socket.next().await.expect(&seen).unwrap();
        let report: Value = serde_json::from_slice(&frame.into_data()).unwrap_or_default();
        seen += &report["data"].as_str().map_or_else(|| report.to_string(), str::to_owned);
    }
    seen
}

#[tokio::test(flavor = "multi_thread")]
async fn a_terminal_has_job_control_and_hangs_up_with_its_socket() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({})).await);
    let mut socket =
        client.socket(&format!("{sandbox}/terminal?rows=9&cols=50&"), "mcp").await.unwrap();
    let await_sleep = async |states: &str| {
        let look = "ps -o stat= -C sleep | cut -c1 | tr R S";
        eventually(async || (client.sh(&sandbox, look).await.trim() == states).then_some(())).await;
    };
    type_in(&mut socket, "sleep 99\n").await;
    await_sleep("S").await;
    type_in(&mut socket, "\x1a").await;
    read_until(&mut socket, "Stopped").await;
    type_in(&mut socket, "fg\n").await;
    await_sleep("S").await;
    type_in(&mut socket, "\x03").await;
    await_sleep("").await;

    send(&mut socket, json!({ "type": "ping" })).await;
    read_until(&mut socket, "pong").await;
    send(&mut socket, json!({ "type": "resize", "rows": 31, "cols": 99 })).await;
    type_in(&mut socket, "stty size; printf '\\303'; sleep 0.2; printf '\\251!'; sleep 99\n").await;
    assert!(read_until(&mut socket, "é!").await.contains("31 99"));
    await_sleep("S").await;
    drop(socket);
    await_sleep("").await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_terminal_with_no_size_gives_the_newer_sdks_clean_output() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({})).await);
    let mut socket = client.socket(&format!("{sandbox}/terminal?"), "terminal").await.unwrap();
    let long = format!("echo {} | wc -c; echo hi!there; (exit 4)\n", "x".repeat(9000));
    for keys in ["stty -echo; echo BEGIN\n", &long, "echo EXIT$?; exit\n"] {
        type_in(&mut socket, keys).await;
    }
    let seen = read_until(&mut socket, "\"exit\"").await;
    assert!(seen.starts_with("BEGIN\n9001\nhi!there\nEXIT4\n"), "{seen:?}");
    assert!(socket.next().await.unwrap().unwrap().is_close());
    host.end().await;
}
