//! A state folder with a scripted model, its server, and a client for that.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use caged_scripted::Reply;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

const KEY: &str = "sk-ant-made-up";
const ADDRESS: &str = "127.0.0.1:7433";

/// One call to the model, which costs $0.045.
pub const ASK: &str = r#"curl -sSf -o /dev/null https://api.anthropic.com/v1/messages \
    -H "x-api-key: $ANTHROPIC_API_KEY" -d '{"model":"claude-sonnet-4-6","max_tokens":9,"messages":[]}'"#;

pub struct Host {
    pub home: PathBuf,
    pub model: caged_scripted::Server,
    scratch: TempDir,
}

/// Dropping it is a `kill -9`.
pub struct Server(pub Child);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    key: String,
}

impl Host {
    /// `prepare` gets the state folder while it is empty.
    pub fn new(prepare: impl FnOnce(&Path)) -> Self {
        // What a killed server leaves running becomes our child, and so can be counted.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
        let reply = |_: &_| Reply::text("Sure.").tokens(10_000, 1000);
        let model = caged_scripted::Server::https(KEY, reply).unwrap();
        let scratch = TempDir::new().unwrap();
        let home = scratch.path().join("state");
        fs::create_dir(&home).unwrap();
        prepare(&home);
        fs::write(home.join("ca.pem"), model.ca_pem()).unwrap();
        let config = format!(
            "limits.total_memory = '2000GB'\nserver.allow_containers = true\n\
            server.request_rate = 0\n[egress]\nextra_ca = ['ca.pem']
            routes.'api.anthropic.com:443' = '{}'",
            model.address()
        );
        fs::write(home.join("config.toml"), config).unwrap();
        Self { home, model, scratch }
    }

    pub fn caged(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_caged"));
        command.args(args).env("CAGED_HOME", &self.home);
        command.env("CAGED_IMAGE_MIRROR", "none").env("CAGED_LOG", "warn");
        command
    }

    pub fn spawn(&self) -> Server {
        let log = File::options().create(true).append(true).open(self.scratch.path().join("log"));
        Server(self.caged(&["serve", "--listen", ADDRESS]).stderr(log.unwrap()).spawn().unwrap())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.scratch.path().join("log")).unwrap()
    }

    /// Returns once the server answers. Its key and its address are the same for every later one.
    pub async fn serve(&self) -> (Server, Client) {
        #[expect(deprecated, reason = "it is the provider that the product uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let http = reqwest::Client::builder().timeout(Duration::from_secs(600)).build().unwrap();
        let mut server = self.spawn();
        let client = eventually(async || {
            assert!(server.0.try_wait().unwrap().is_none(), "{}", self.log());
            let file = fs::read(self.home.join("client.json")).ok()?;
            let key = serde_json::from_slice::<Value>(&file).unwrap()["api_key"].as_str()?.into();
            let client = Client { http: http.clone(), key };
            client.call("GET account", Value::Null).await.map(|_| client)
        })
        .await;
        client.ok("POST secrets", json!({ "name": "ANTHROPIC_API_KEY", "value": KEY })).await;
        (server, client)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Client {
    /// The status and the answer, or `None` if the server gave no whole one.
    pub async fn call(&self, line: &str, body: Value) -> Option<(u16, Value)> {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("http://{ADDRESS}/v1/{path}");
        let request = self.http.request(method.parse::<Method>().unwrap(), url);
        let request = if body.is_null() { request } else { request.json(&body) };
        let response = request.bearer_auth(&self.key).send().await.ok()?;
        let (status, text) = (response.status().as_u16(), response.text().await.ok()?);
        Some((status, serde_json::from_str(&text).unwrap_or(Value::String(text))))
    }

    /// As [`Self::call`], for what a server that answers must not refuse.
    pub async fn attempt(&self, line: &str, body: Value) -> Option<Value> {
        let (status, answer) = self.call(line, body).await?;
        assert!(status < 300, "{line}: {status} {answer}");
        Some(answer)
    }

    pub async fn ok(&self, line: &str, body: Value) -> Value {
        self.attempt(line, body).await.expect("the server is gone")
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    /// Returns its id.
    pub async fn create(&self, isolation: &str) -> Option<String> {
        let settings = json!({
            "isolation": isolation, "cpus": 1, "memory_mb": 128, "secrets": ["ANTHROPIC_API_KEY"],
        });
        self.attempt("POST sandboxes", settings).await.map(|sandbox| id_of(&sandbox))
    }

    /// The output of a command that must succeed.
    pub async fn sh(&self, id: &str, command: &str) -> Option<String> {
        let line = format!("POST sandboxes/{id}/exec");
        let result = self.attempt(&line, json!({ "command": command })).await?;
        assert_eq!(result["exit_code"], 0, "{command}: {result}");
        result["output"].as_str().map(String::from)
    }

    pub async fn destroy(&self, id: &str) -> Option<Value> {
        self.attempt(&format!("DELETE sandboxes/{id}"), Value::Null).await
    }

    /// Verifies a session, and returns its receipt and its events.
    pub async fn verified(&self, session: &str) -> (Value, Vec<Value>) {
        let receipt = self.ok(&format!("POST sessions/{session}/verify"), Value::Null).await;
        let mut events = Vec::new();
        while receipt["event_count"].as_u64().unwrap() > events.len() as u64 {
            let page = format!("sessions/{session}/replay?limit=1000&after_seq={}", events.len());
            events.extend(items(&self.get(&page).await["events"]));
        }
        (receipt, events)
    }
}

pub fn id_of(object: &Value) -> String {
    object["id"].as_str().unwrap().into()
}

pub fn items(list: &Value) -> Vec<Value> {
    list.as_array().unwrap_or_else(|| panic!("no list: {list}")).clone()
}

pub async fn eventually<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        if let Some(found) = look().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never happened");
}
