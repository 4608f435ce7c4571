//! The server, through a real client.
#![expect(clippy::unwrap_used, reason = "these are tests")]

use std::io::Read;
use std::sync::{Arc, Mutex, mpsc};

use caged_scripted::{Format, Reply, Server, Usage};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::net::TcpStream;

const KEY: &str = "sk-made-up";
const USAGE: Usage = Usage {
    input: 1,
    cache_read: 20,
    cache_write: 300,
    cache_write_long: 4000,
    output: 50,
    reasoning: 10,
};

fn talkative() -> Server {
    let reply = || Reply::text("Let me look.").and_tool("shell", json!({"run": "ls -l"}));
    Server::https(KEY, move |_| reply().usage(USAGE)).unwrap()
}

fn request(url: &str, key: &str, body: &Value) -> hyper::Request<String> {
    hyper::Request::post(url).header("x-api-key", key).body(body.to_string()).unwrap()
}

async fn send_http2(server: &Server, request: hyper::Request<String>) -> Response<Incoming> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(server.ca_pem().as_bytes()).unwrap()).unwrap();
    #[expect(deprecated, reason = "it is the provider that the product uses")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap();
    let mut config = config.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let name = request.uri().host().unwrap().to_owned().try_into().unwrap();
    let stream = TcpStream::connect(server.address()).await.unwrap();
    let stream = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, stream).await;
    let shaking = http2::handshake(TokioExecutor::new(), TokioIo::new(stream.unwrap()));
    let (mut sender, connection) = shaking.await.unwrap();
    tokio::spawn(connection);
    sender.send_request(request).await.unwrap()
}

async fn send_plain(server: &Server, key: &str, body: &Value) -> Response<Incoming> {
    let stream = TokioIo::new(TcpStream::connect(server.address()).await.unwrap());
    let (mut sender, connection) = http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender.send_request(request("/v1/messages", key, body)).await.unwrap()
}

/// The body, or each event of the stream.
async fn ask(server: &Server, url: &str, body: Value) -> Vec<Value> {
    let response = send_http2(server, request(url, KEY, &body)).await;
    let body = response.into_body().collect().await.unwrap().to_bytes();
    let lines = str::from_utf8(&body).unwrap().lines();
    lines.filter_map(|line| serde_json::from_str(line.trim_start_matches("data: ")).ok()).collect()
}

fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

#[tokio::test]
async fn anthropic_streams_running_totals_and_pieces_that_add_up() {
    let server = talkative();
    let url = "https://api.anthropic.com/v1/messages?beta=true";
    let events = ask(&server, url, json!({"model": "claude", "stream": true})).await;
    assert_eq!(joined(&events, "/delta/text"), "Let me look.");
    assert_eq!(joined(&events, "/delta/partial_json"), r#"{"run":"ls -l"}"#);
    let (start, end) = (&events[0]["message"]["usage"], &events[events.len() - 2]["usage"]);
    assert_eq!(start["cache_creation"]["ephemeral_1h_input_tokens"], 4000);
    assert_eq!([&start["output_tokens"], &end["output_tokens"], &end["input_tokens"]], [1, 50, 1]);

    let [seen] = &server.calls()[..] else { panic!("not one call") };
    assert_eq!((seen.format, seen.version), (Some(Format::Anthropic), Version::HTTP_2));
    assert_eq!(
        [&seen.host, &seen.query, seen.model()],
        ["api.anthropic.com", "beta=true", "claude"]
    );
}

#[tokio::test]
async fn chat_streams_usage_only_when_asked() {
    let (server, url) = (talkative(), "https://api.openai.com/v1/chat/completions");
    let events = ask(&server, url, json!({"stream": true})).await;
    assert!(events.iter().all(|event| event.get("usage").is_none()));
    let arguments = joined(&events, "/choices/0/delta/tool_calls/0/function/arguments");
    assert_eq!(arguments, r#"{"run":"ls -l"}"#);

    let asking = json!({"stream": true, "stream_options": {"include_usage": true}});
    let last = ask(&server, url, asking).await.pop().unwrap();
    assert_eq!(last["choices"], json!([]));
    assert_eq!([&last["usage"]["prompt_tokens"], &last["usage"]["completion_tokens"]], [4321, 50]);
}

#[tokio::test]
async fn xai_and_gemini_count_reasoning_apart() {
    let server = talkative();
    let xai = ask(&server, "https://api.x.ai/v1/chat/completions", json!({})).await;
    assert_eq!(
        [&xai[0]["usage"]["completion_tokens"], &xai[0]["usage"]["total_tokens"]],
        [40, 4371]
    );

    let url = "https://gemini.test/v1beta/models/flash:streamGenerateContent?alt=sse";
    let chunks = ask(&server, url, json!({})).await;
    assert_eq!(joined(&chunks, "/candidates/0/content/parts/0/text"), "Let me look.");
    let (last, usage) = (&chunks[2], &chunks[2]["usageMetadata"]);
    assert_eq!(last["modelVersion"], "flash");
    assert_eq!([&usage["candidatesTokenCount"], &usage["thoughtsTokenCount"]], [40, 10]);
}

#[tokio::test]
async fn a_responses_stream_ends_on_the_whole_response() {
    let url = "https://api.openai.com/v1/responses";
    let whole = ask(&talkative(), url, json!({})).await.remove(0);
    let events = ask(&talkative(), url, json!({"stream": true})).await;
    assert_eq!(events.last().unwrap()["response"], whole);
    assert_eq!(joined(&events, "/delta"), r#"Let me look.{"run":"ls -l"}"#);
    assert_eq!(whole["usage"]["input_tokens"], 4321);
}

#[tokio::test]
async fn wrong_keys_and_token_counts_take_no_turn() {
    let server = Server::http(KEY, |request| Reply::error(429, request.turn.to_string())).unwrap();
    assert_eq!(send_plain(&server, "another", &json!({})).await.status(), 401);
    let response = send_plain(&server, KEY, &json!({})).await;
    assert_eq!(response.status(), 429);
    let body = response.into_body().collect().await.unwrap().to_bytes();
    assert_eq!(serde_json::from_slice::<Value>(&body).unwrap()["error"]["message"], "0");
    assert_eq!(server.requests()[0].keys(), ["another"]);

    let server = talkative();
    let count = ask(&server, "https://a.test/v1/messages/count_tokens", json!("0123456789")).await;
    assert_eq!((&count[0], server.calls().len()), (&json!({"input_tokens": 3}), 0));
}

#[tokio::test]
async fn a_held_gzip_stream_gives_its_first_event_and_can_then_be_cut() {
    let (release, gate) = mpsc::channel::<()>();
    let gate = Mutex::new(Some(gate));
    let server = Server::http(KEY, move |_| {
        let gate = gate.lock().unwrap().take().unwrap();
        let hold = move |event| (event == 1).then(|| gate.recv()).map_or((), drop);
        Reply::text("Hello").gzip().before_event(hold).cut_after(1)
    });
    let server = server.unwrap();
    let mut body = send_plain(&server, KEY, &json!({"stream": true})).await.into_body();
    let first = body.frame().await.unwrap().unwrap().into_data().unwrap();
    let mut start = [0; 20];
    flate2::read::GzDecoder::new(&first[..]).read_exact(&mut start).unwrap();
    assert_eq!(&start, b"event: message_start");
    drop(release);
    body.collect().await.unwrap_err();
}
