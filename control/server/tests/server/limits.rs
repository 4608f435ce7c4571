//! Requests that are too large, too deep or too many.

use caged_server::Plan;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::fixture::{Host, eventually};

#[tokio::test(flavor = "multi_thread")]
async fn an_account_past_its_rate_waits_and_slows_no_other() {
    let host = Host::new("[server]\nrequest_rate = 3").await;
    let [noisy, quiet] = ["noisy", "quiet"].map(|name| host.owner(name, Plan::Team));
    for _ in 0..3 {
        noisy.get("account").await;
    }
    noisy.refused("GET account", Value::Null, 429, "request_rate").await;
    let refusal = noisy.request("GET account").send().await.unwrap();
    let wait: u8 = refusal.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((1..=60).contains(&wait));

    quiet.get("account").await;
    for _ in 0..5 {
        host.client.get("account").await;
    }
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_with_too_many_connections_is_turned_away_and_no_other() {
    let host = Host::new("[server]\nconnections = 3").await;
    let url = host.client.request("GET account").build().unwrap().url().clone();
    let connect = async || {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.2:0".parse().unwrap()).unwrap();
        socket.connect(url.authority().parse().unwrap()).await.unwrap()
    };
    let silent = [connect().await, connect().await, connect().await];
    let mut answer = String::new();
    connect().await.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 429") && answer.contains("`connections`"), "{answer}");
    host.client.get("account").await;

    drop(silent);
    eventually(async || {
        let (mut stream, mut status) = (connect().await, [0; 12]);
        stream.write_all(b"GET /v1/account HTTP/1.1\r\nHost: localhost\r\n\r\n").await.ok()?;
        stream.read_exact(&mut status).await.ok()?;
        (status == *b"HTTP/1.1 401").then_some(())
    })
    .await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_sends_all_of_a_huge_body_first_still_reads_the_refusal() {
    let host = Host::new("").await;
    let url = host.client.request("GET account").build().unwrap().url().clone();
    let mut stream = TcpStream::connect(url.authority()).await.unwrap();
    let body = vec![b' '; 64 << 20];
    let head = format!(
        "POST /v1/sandboxes HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
         Content-Length: {}\r\n\r\n",
        host.client.key,
        body.len()
    );
    stream.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("32 MiB"), "{answer}");
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn json_of_any_depth_is_refused() {
    let host = Host::new("").await;
    let deep =
        format!("{{\"name\": \"a\", \"stages\": [{{\"config\": {}", "{\"a\": [".repeat(20_000));
    for route in ["POST sandboxes", "POST pipelines", "POST personas", "POST secrets"] {
        let answer = host.client.request(route).body(deep.clone()).send().await.unwrap();
        assert_eq!(answer.status(), 400, "{route}");
    }
    host.end().await;
}
