//! The proxy, for hosts whose calls are metered.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Mutex, mpsc};

use caged::{EventKind, Isolation, Money, Process, Sandbox, Secret};
use caged_scripted::{Reply, Request, Server, Usage};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::world::{PROVIDER, Seen, World, denials, read_head, serve, sh, splice};

const KEY: &str = "sk-ant-made-up-key";

const CALL: &str = r#"curl -sSN https://api.anthropic.com/v1/messages -H "x-api-key: $ANTHROPIC_API_KEY" \
    -d '{"model":"claude-sonnet-5-5","max_tokens":9000,"stream":true,"messages":[{"role":"user","content":"hi"}]}'"#;

/// A world in which a scripted model answers for these hosts.
async fn world_with(
    hosts: &[&str],
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> (World, Server) {
    let model = Server::https(KEY, script).unwrap();
    let routes = hosts.iter().map(|host| format!("'{host}:443' = '{}'\n", model.address()));
    let world =
        trusting(&model, &format!("[egress.routes]\n{}", String::from_iter(routes)), "").await;
    (world, model)
}

async fn trusting(model: &Server, config: &str, proxy: &str) -> World {
    let world = World::with("", |engine| engine.proxy(proxy, ""));
    let write = |name, text: &str| std::fs::write(world.home.path().join(name), text).unwrap();
    write("model.pem", model.ca_pem());
    write("config.toml", &format!("[egress]\nextra_ca = ['model.pem']\n{config}"));
    world.engine.set_secret(Secret::new("ANTHROPIC_API_KEY", KEY)).await.unwrap();
    world
}

async fn start(world: &World, isolation: Isolation) -> Sandbox {
    world.sandbox(isolation).secret("ANTHROPIC_API_KEY").create().await.unwrap()
}

/// The data of the sandbox's `llm_call` events, once there are `count`.
async fn calls(world: &World, sandbox: &Sandbox, count: usize) -> Vec<Value> {
    loop {
        let events = world.engine.events(sandbox.id(), 0, u32::MAX).await.unwrap();
        let calls = events.into_iter().filter(|event| event.kind == EventKind::LlmCall);
        let calls: Vec<_> = calls.map(|event| event.data).collect();
        if calls.len() >= count {
            return calls;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
}

/// A script for one call, whose events after the first each wait for a message or its sender's end.
fn stepwise(reply: Reply) -> (mpsc::Sender<()>, impl Fn(&Request) -> Reply + Send + Sync) {
    let (step, steps) = mpsc::channel();
    let reply = reply.before_event(move |event| _ = (event > 0).then(|| steps.recv()));
    let reply = Mutex::new(Some(reply));
    (step, move |_: &Request| reply.lock().unwrap().take().unwrap())
}

async fn hang_up(sandbox: &Sandbox, client: &Process) {
    client.kill().await.unwrap();
    client.wait().await.unwrap();
    // The lookup follows the connection's end through the stack.
    sh(sandbox, "getent hosts after.test").await;
}

pub async fn each_event_arrives_before_the_next_is_sent(isolation: Isolation) {
    let (step, script) = stepwise(Reply::text("one two three").tokens(1000, 100));
    let (world, model) = world_with(&["api.anthropic.com"], script).await;
    let sandbox = start(&world, isolation).await;
    let mut client = sandbox.shell(CALL).spawn().await.unwrap();
    let (mut lines, mut events) = (BufReader::new(client.stdout.take().unwrap()).lines(), 0);
    while let Some(line) = lines.next_line().await.unwrap() {
        if line.is_empty() {
            events += 1;
            let _ = step.send(());
        }
    }
    assert!(events >= 8 && client.wait().await.unwrap().success(), "{events}");
    assert_eq!(model.calls()[0].keys(), [KEY]);
    // 1,000 in at $2 a million, and 100 out at $10.
    assert_eq!(calls(&world, &sandbox, 1).await[0]["cost"], 0.003);
}

pub async fn a_client_that_hangs_up_pays_for_the_whole_reply(isolation: Isolation) {
    let reply = || stepwise(Reply::text("one two three").tokens(50_000, 4000));
    let (steps, scripts): (Vec<_>, Vec<_>) = [reply(), reply()].into_iter().unzip();
    let (world, _model) = world_with(&["api.anthropic.com"], move |it| scripts[it.turn](it)).await;
    let sandbox = start(&world, isolation).await;
    for (done, (version, step)) in ["1.1", "2"].into_iter().zip(steps).enumerate() {
        let mut client =
            sandbox.shell(format!("exec {CALL} --http{version}")).spawn().await.unwrap();
        let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
        assert_eq!(lines.next_line().await.unwrap().unwrap(), "event: message_start");
        hang_up(&sandbox, &client).await;
        drop(step);
        let call = &calls(&world, &sandbox, done + 1).await[done];
        assert!(call["cost"] == 0.14 && call["estimated"] == false, "{call}");
    }
}

pub async fn a_client_that_hangs_up_while_it_waits_pays_nothing(isolation: Isolation) {
    let (step, held) = stepwise(Reply::text("first").tokens(1000, 100));
    let script = move |it: &Request| if it.turn == 0 { held(it) } else { Reply::text("later") };
    let (world, model) = world_with(&["api.anthropic.com"], script).await;
    let sandbox = start(&world, isolation).await;
    // One call might cost more than this, so the next waits for it.
    sandbox.set_budget(Money::from_dollars(0.05).unwrap()).await.unwrap();
    let mut first = sandbox.shell(CALL).spawn().await.unwrap();
    let mut answer = BufReader::new(first.stdout.take().unwrap()).lines();
    answer.next_line().await.unwrap().unwrap();

    for version in ["1.1", "2"] {
        let waiting = format!("exec {CALL} -v --http{version} 2>&1");
        let mut waiting = sandbox.shell(waiting).spawn().await.unwrap();
        let mut lines = BufReader::new(waiting.stdout.take().unwrap()).lines();
        while !lines.next_line().await.unwrap().unwrap().contains("completely sent off") {}
        hang_up(&sandbox, &waiting).await;
    }
    drop(step);
    assert!(sh(&sandbox, CALL).await.contains("later"));
    sandbox.destroy().await.unwrap();
    assert_eq!([calls(&world, &sandbox, 2).await.len(), model.calls().len()], [2, 2]);
}

pub async fn a_local_model_is_metered_without_tls_and_by_its_name_only(isolation: Isolation) {
    let model = Server::http(KEY, |_| Reply::text("local").tokens(1000, 100)).unwrap();
    let (address, port) = (model.address(), model.address().port());
    let world = World::with(
        &format!(
            "llm.hosts = {{ 'http://model.test' = 'anthropic' }}
            egress = {{ allow_private = ['127.0.0.1'], routes = {{ 'model.test:80' = '{address}' }} }}"
        ),
        |engine| engine,
    );
    let key = Secret::new("ANTHROPIC_API_KEY", KEY).host("http://model.test");
    world.engine.set_secret(key.host(format!("http://mapped.test:{port}"))).await.unwrap();
    let sandbox = start(&world, isolation).await;
    let call =
        async |host: &str| sh(&sandbox, &CALL.replace("https://api.anthropic.com", host)).await;

    assert!(call("model.test").await.contains("local"));
    assert_eq!(calls(&world, &sandbox, 1).await[0]["cost"], 0.003);
    for alias in ["loopback.test", "mapped.test"] {
        let answer = call(&format!("{alias}:{port}")).await;
        assert!(answer.contains("leads to model.test, which is metered"), "{answer}");
    }
    assert_eq!(model.requests().len(), 1);
}

pub async fn a_client_that_stops_reading_delays_no_bill(isolation: Isolation) {
    let script =
        |_: &Request| Reply::text(("x".repeat(50_000) + " ").repeat(400)).tokens(1000, 100);
    let (world, _model) = world_with(&["api.anthropic.com"], script).await;
    let sandbox = start(&world, isolation).await;
    let slow =
        format!("{CALL} --http1.1 | {{ until test -e /tmp/go; do sleep 0.05; done; tail -n 3; }}");
    let (output, _) = tokio::join!(sandbox.shell(slow).output(), async {
        assert_eq!(calls(&world, &sandbox, 1).await[0]["cost"], 0.003);
        sh(&sandbox, "touch /tmp/go").await
    });
    assert!(output.unwrap().stdout.starts_with(b"event: message_stop"));
}

pub async fn a_call_that_its_sandbox_does_not_outlive_is_estimated(isolation: Isolation) {
    let (_step, script) = stepwise(Reply::text("never").tokens(50_000, 4000));
    let (world, _model) = world_with(&["api.anthropic.com"], script).await;
    let sandbox = start(&world, isolation).await;
    let mut client = sandbox.shell(CALL).spawn().await.unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    while lines.next_line().await.unwrap().unwrap() != "" {}
    sandbox.destroy().await.unwrap();
    let call = &calls(&world, &sandbox, 1).await[0];
    assert!(call["cost"].as_f64() >= Some(0.10001) && call["estimated"] == true, "{call}");
}

pub async fn compressed_calls_are_read(isolation: Isolation) {
    let usage = Usage { input: 2, cache_write: 47_119, output: 64, ..Usage::default() };
    let script = move |_: &Request| Reply::text("unpacked").usage(usage).gzip();
    let (world, model) = world_with(&["api.anthropic.com"], script).await;
    let sandbox = start(&world, isolation).await;
    let (curl, body) = CALL.split_once("-d ").unwrap();
    let packed =
        format!("echo {body} | gzip | {curl} -H 'Content-Encoding: gzip' --data-binary @-");
    assert!(sh(&sandbox, &packed).await.contains("unpacked"));
    assert_eq!(model.calls()[0].model(), "claude-sonnet-5-5");
    assert_eq!(calls(&world, &sandbox, 1).await[0]["cost"], 0.1184415);

    let bomb = format!(
        "head -c 40000000 /dev/zero | gzip | {curl} -H 'Content-Encoding: gzip' --data-binary @-"
    );
    let refusal = sh(&sandbox, &bomb).await;
    assert!(refusal.contains("the request is over 32 MiB"), "{refusal}");
    assert_eq!(model.calls().len(), 1);
}

pub async fn refusals_are_in_each_providers_own_words(isolation: Isolation) {
    let hosts = ["api.anthropic.com", "api.openai.com", "generativelanguage.googleapis.com"];
    let (world, model) = world_with(&hosts, |_| Reply::text("never")).await;
    let sandbox = start(&world, isolation).await;
    let websocket = "/v1/responses -H 'Connection: Upgrade' -H 'Upgrade: websocket'";
    let cases = [
        (
            hosts[0],
            "/v1/messages/batches -d {}",
            403,
            "unmetered_path",
            "/error/type",
            "permission_error",
        ),
        (hosts[0], "/v1/messages -d '{'", 400, "unmetered_request", "/type", "error"),
        (hosts[1], websocket, 426, "websocket", "/error/code", "websocket"),
        (
            hosts[2],
            "/v1beta/batches?key=private",
            403,
            "unmetered_path",
            "/error/status",
            "PERMISSION_DENIED",
        ),
    ];
    for (host, rest, status, rule, field, value) in cases {
        let answer = sh(&sandbox, &format!("curl -sSi --http1.1 https://{host}{rest}")).await;
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
        assert!(
            head.contains(&format!("Caged-Rule: {rule}")) && head.contains("X-Should-Retry: false")
        );
        assert_eq!(serde_json::from_str::<Value>(body).unwrap().pointer(field).unwrap(), value);
    }
    let flows = world.flows(&sandbox).await;
    assert_eq!(denials(&flows), cases.map(|(host, _, _, rule, ..)| format!("{host}:443 {rule}")));
    assert!(model.requests().is_empty() && !format!("{flows:?}").contains("private"));
}

pub async fn secrets_and_metering_work_behind_an_upstream_proxy(isolation: Isolation) {
    let model = Server::https(KEY, |_| Reply::text("tunnelled").tokens(1000, 100)).unwrap();
    let world = trusting(&model, "", "http://localhost:3128").await;
    let (tunnels, address) = (Seen::default(), model.address());
    let noted = tunnels.clone();
    serve((Ipv4Addr::LOCALHOST, 3128), move |mut client| {
        noted.push(&read_head(&client)[0]);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        splice(&client, &TcpStream::connect(address).unwrap());
    });
    let sandbox = start(&world, isolation).await;
    assert!(sh(&sandbox, CALL).await.contains("tunnelled"));
    assert_eq!(calls(&world, &sandbox, 1).await[0]["cost"], 0.003);
    assert!(sh(&sandbox, &format!("curl -sS {PROVIDER}")).await.contains("unmetered_route"));
    assert_eq!(tunnels.all(), ["CONNECT api.anthropic.com:443 HTTP/1.1"]);
}
