//! The server, over loopback HTTP: a warm command, calls to tools, storing events, and paging through them.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use caged::Isolation;
use caged_server::Server;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::Options;
use crate::engine::Host;
use crate::race::{Contender, race, timed};
use crate::report::Report;

const LINE: &str = "echo hi";

/// The most that one request may add, and that one page holds.
const BATCH: usize = 1000;
const EVENTS_PER_RUN: usize = 20_000;
const LONG_SESSION: usize = 1_000_000;

struct Api {
    host: Host,
    http: reqwest::Client,
    url: String,
    key: String,
}

pub fn run(isolation: Isolation, options: &Options, report: &mut Report) -> Result<()> {
    let api = Api::start(isolation)?;
    let kernel = (isolation == Isolation::Vm).then(|| options.kernel()).transpose()?;
    for name in ["short", "long"] {
        let settings = json!({ "name": name, "cpus": 1, "network_mode": "none", "kernel": kernel });
        api.send(api.request(Method::POST, "sandboxes").json(&settings))?;
    }
    let measured = measure(&api, isolation, options, report);
    for name in ["short", "long"] {
        api.send(api.request(Method::DELETE, &format!("sandboxes/{name}")))?;
    }
    measured
}

fn measure(api: &Api, isolation: Isolation, options: &Options, report: &mut Report) -> Result<()> {
    let remote = Contender::new(format!("Caged {isolation}"), || timed(|| api.exec()));
    let local = Contender::new("Local spawn", || timed(spawn_locally));
    report.add(format!("`sh -c '{LINE}'` over HTTP"), race(vec![remote, local], options.runs)?);
    measure_tools(api, options, report)?;
    // The rest does not depend on the isolation, and an emulated host would take an hour.
    if isolation == Isolation::Vm {
        return Ok(());
    }

    let store = Contender::new("Caged", || timed(|| api.ingest("long", EVENTS_PER_RUN)));
    let title = format!("{EVENTS_PER_RUN} events stored, {BATCH} to a request");
    report.add(title, race(vec![store], options.runs)?);

    let so_far = (options.runs.get() + 1) * EVENTS_PER_RUN;
    api.ingest("long", LONG_SESSION.saturating_sub(so_far))?;
    api.ingest("short", 2 * BATCH)?;
    for (title, filter) in [("A page", ""), ("A page of one type", "&type=tool_call")] {
        let page = |name: &'static str, events: usize| {
            Contender::new(format!("Of {events} events"), move || {
                timed(|| api.page(name, events / 2, filter))
            })
        };
        let pages = vec![page("long", LONG_SESSION), page("short", 2 * BATCH)];
        report.add(format!("{title}: {BATCH} events from mid-session"), race(pages, options.runs)?);
    }
    Ok(())
}

/// Each tool over MCP, beside the route that does the same with no gate and no `tool_call` event.
fn measure_tools(api: &Api, options: &Options, report: &mut Report) -> Result<()> {
    let (path, content) = ("note", "A line of text.\n".repeat(256));
    for (tool, arguments, method, route) in [
        ("terminal_exec", json!({ "command": LINE }), Method::POST, "exec"),
        (
            "filesystem_write",
            json!({ "path": path, "content": content }),
            Method::PUT,
            "files/content",
        ),
        ("filesystem_read", json!({ "path": path }), Method::GET, "files/content"),
    ] {
        let route = format!("sandboxes/short/{route}?path={path}");
        let bare = || api.send(api.request(method.clone(), &route).json(&arguments)).map(drop);
        let contenders = vec![
            Contender::new("By MCP", || timed(|| api.call_tool(tool, &arguments))),
            Contender::new("The bare operation, by REST", || timed(bare)),
        ];
        report.add(format!("A call to `{tool}`"), race(contenders, options.runs)?);
    }
    Ok(())
}

fn spawn_locally() -> Result<()> {
    let output = Command::new("sh").args(["-c", LINE]).output()?;
    ensure!(output.stdout == b"hi\n", "the local command went wrong");
    Ok(())
}

impl Api {
    fn start(isolation: Isolation) -> Result<Self> {
        let host = Host::new()?;
        let listen = Some(([127, 0, 0, 1], 0).into());
        let options =
            caged_server::Options { listen, isolation: Some(isolation), ..Default::default() };
        let server = host.runtime.block_on(Server::start(host.engine.clone(), options))?;
        let (url, key) = (server.client().api_url.clone(), server.client().api_key.clone());
        host.runtime.spawn(server.run(std::future::pending()));
        #[expect(deprecated, reason = "it is the provider that the product uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Ok(Self { host, http: reqwest::Client::builder().no_proxy().build()?, url, key })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{path}", self.url)).bearer_auth(&self.key)
    }

    fn send(&self, request: RequestBuilder) -> Result<Value> {
        self.host.runtime.block_on(async {
            let response = request.send().await?;
            let (status, body) = (response.status(), response.text().await?);
            ensure!(status.is_success(), "{status}: {body}");
            Ok(serde_json::from_str(&body).unwrap_or_default())
        })
    }

    fn exec(&self) -> Result<()> {
        let request = self.request(Method::POST, "sandboxes/short/exec");
        let result = self.send(request.json(&json!({ "command": LINE })))?;
        ensure!(result["output"] == "hi\n", "the command went wrong: {result}");
        Ok(())
    }

    fn call_tool(&self, name: &str, arguments: &Value) -> Result<()> {
        let params = json!({ "name": name, "arguments": arguments });
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let request = self.request(Method::POST, "sandboxes/short/mcp");
        let request = request.header("accept", "application/json, text/event-stream");
        let answer = self.send(request.json(&call))?;
        ensure!(answer["result"]["isError"] == false, "the call went wrong: {answer}");
        Ok(())
    }

    fn ingest(&self, sandbox: &str, count: usize) -> Result<()> {
        let payload = json!({ "tool": "filesystem_write", "path": "/workspace/src/main.rs" });
        let event = json!({ "type": "tool_call", "sandbox_id": sandbox, "payload": payload });
        let body = json!({ "events": vec![event; BATCH] }).to_string();
        for _ in 0..count / BATCH {
            let answer =
                self.send(self.request(Method::POST, "events/ingest").body(body.clone()))?;
            ensure!(answer["accepted"] == BATCH, "events were refused: {answer}");
        }
        Ok(())
    }

    fn page(&self, sandbox: &str, after: usize, filter: &str) -> Result<()> {
        let path = format!("sessions/{sandbox}/replay?after_seq={after}{filter}");
        let page = self.send(self.request(Method::GET, &path))?;
        ensure!(page["events"].as_array().context("no events")?.len() == BATCH, "a short page");
        Ok(())
    }
}
