//! A server in a state folder of its own, and a client for it.

use std::time::Duration;

use caged::{Engine, Isolation};
use caged_server::{Accounts, Dashboard, Error, Options, Plan, Role, Scope, Server};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::{WebSocketStream, client_async, tungstenite};

pub type Socket = WebSocketStream<TcpStream>;

/// Lets a server with several accounts run containers.
pub const SHARED: &str = "[server]\nallow_containers = true\n";

/// The server passes these on, whatever they hold.
pub const DASHBOARD: Dashboard = Dashboard {
    index_html: "<!doctype html>",
    app_js: "app()",
    app_css: "a::after { content: '</STYLE>' }",
    icon_svg: "<svg/>",
    offline_js: "show('<!--<script></SCRIPT>')",
};

pub struct Host {
    /// The operator.
    pub client: Client,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<()>,
    pub home: TempDir,
}

#[derive(Clone)]
pub struct Client {
    pub http: reqwest::Client,
    pub url: String,
    pub key: String,
}

impl Host {
    pub async fn new(config: &str) -> Self {
        Self::start(Self::home(config), Isolation::Container).await.unwrap()
    }

    pub fn home(config: &str) -> TempDir {
        let home = TempDir::new().unwrap();
        std::fs::write(home.path().join("config.toml"), config).unwrap();
        home
    }

    pub async fn start(home: TempDir, isolation: Isolation) -> Result<Self, Error> {
        Self::start_with(home, Options { isolation: Some(isolation), ..Options::default() }).await
    }

    pub async fn start_with(home: TempDir, options: Options) -> Result<Self, Error> {
        let listen = Some(([127, 0, 0, 1], 0).into());
        let options = Options { listen, dashboard: Some(DASHBOARD), ..options };
        let server = Server::start(Engine::builder().home(home.path()).open()?, options).await?;
        let (url, key) = (server.client().api_url.clone(), server.client().api_key.clone());
        let (stop, stopped) = oneshot::channel();
        let serving = tokio::spawn(server.run(async { drop(stopped.await) }));
        Ok(Self { client: Client { http: http().build().unwrap(), url, key }, stop, serving, home })
    }

    pub fn has_exited(&self) -> bool {
        self.serving.is_finished()
    }

    pub async fn stop(self) -> TempDir {
        drop(self.stop);
        self.serving.await.unwrap();
        self.home
    }

    /// Destroys every sandbox, since only Caged can delete a container's files.
    pub async fn end(self) {
        let home = self.stop().await;
        let engine = Engine::builder().home(home.path()).open().unwrap();
        for info in engine.sandboxes().await.unwrap() {
            let attach = async || engine.attach(&info.id).await.ok();
            eventually(attach).await.destroy().await.unwrap();
        }
    }

    /// Prices a minute of the sandboxes that these tests make.
    pub fn charge(&self, dollars: u32) {
        std::fs::write(self.home.path().join("prices.toml"), format!("compute.micro = {dollars}"))
            .unwrap();
    }

    pub fn accounts(&self) -> Accounts {
        Accounts::open(self.home.path()).unwrap()
    }

    /// The owner of a new account.
    pub fn owner(&self, account: &str, plan: Plan) -> Client {
        self.accounts().create(account, plan, "owner").unwrap();
        self.key(account, "owner", Scope::Full)
    }

    pub fn member(&self, account: &str, name: &str) -> Client {
        self.accounts().add_member(account, name, Role::Member).unwrap();
        self.key(account, name, Scope::Full)
    }

    pub fn key(&self, account: &str, member: &str, scope: Scope) -> Client {
        let member = self.accounts().member(account, member).unwrap();
        self.client.with_key(&self.accounts().create_key(&member, "test", scope).unwrap().1)
    }
}

pub fn http() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "it is the provider that the product uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    builder.timeout(Duration::from_secs(300))
}

impl Client {
    pub fn with_key(&self, key: &str) -> Self {
        Self { key: key.into(), ..self.clone() }
    }

    /// `line` is a method and a path, which is under `/v1` unless it starts with a slash.
    pub fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let base = if path.starts_with('/') { "" } else { "/v1/" };
        let url = format!("{}{base}{path}", self.url);
        self.http.request(method.parse::<Method>().unwrap(), url).bearer_auth(&self.key)
    }

    /// The status, and the body as JSON or else as a string.
    pub async fn call(&self, line: &str, body: Value) -> (u16, Value) {
        let request =
            if body.is_null() { self.request(line) } else { self.request(line).json(&body) };
        let response = request.send().await.unwrap();
        let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
        (status, serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    pub async fn ok(&self, line: &str, body: Value) -> Value {
        let (status, answer) = self.call(line, body).await;
        assert!(status < 300, "{line}: {status} {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), Value::Null).await
    }

    /// Checks that the answer is a problem with this status, whose detail has these words.
    pub async fn refused(&self, line: &str, body: Value, status: u16, words: &str) -> Value {
        let (got, problem) = self.call(line, body).await;
        let detail = problem["detail"].as_str().unwrap_or_default();
        assert!(got == status && detail.contains(words), "{line}: {got} {problem}");
        assert_eq!((&problem["status"], &problem["error"]), (&json!(status), &problem["detail"]));
        problem
    }

    /// Makes a sandbox, and returns its path.
    pub async fn create(&self, settings: Value) -> String {
        let sandbox = self.ok("POST sandboxes", small(settings)).await;
        format!("sandboxes/{}", sandbox["id"].as_str().unwrap())
    }

    /// The holder of a new agent's key to a sandbox.
    pub async fn agent(&self, sandbox: &str) -> Self {
        self.with_key(
            self.ok(&format!("POST {sandbox}/keys"), Value::Null).await["key"].as_str().unwrap(),
        )
    }

    /// Waits until a call waits for a person, and returns its path.
    pub async fn approval(&self) -> String {
        let id = async || self.get("approvals").await[0]["id"].as_str().map(str::to_owned);
        format!("approvals/{}", eventually(id).await)
    }

    pub async fn sh(&self, sandbox: &str, command: &str) -> String {
        let result = self.ok(&format!("POST {sandbox}/exec"), json!({ "command": command })).await;
        assert_eq!(result["exit_code"], 0, "{result}");
        result["output"].as_str().unwrap().into()
    }

    pub async fn await_status(&self, sandbox: &str, status: &str) {
        eventually(async || (self.get(sandbox).await["status"] == status).then_some(())).await;
    }

    /// `path` must end in `?` or `&`. The error is the status of a refusal.
    pub async fn socket(&self, path: &str, protocol: &str) -> Result<Socket, u16> {
        let address = self.url.trim_start_matches("http://");
        let url = format!("ws://{address}/v1/{path}token={}", self.key);
        let mut request = url.into_client_request().unwrap();
        request.headers_mut().insert("sec-websocket-protocol", protocol.parse().unwrap());
        match client_async(request, TcpStream::connect(address).await.unwrap()).await {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }
}

pub fn small(mut settings: Value) -> Value {
    for (name, value) in
        [("network_mode", json!("none")), ("cpus", json!(1)), ("memory_mb", json!(256))]
    {
        settings.as_object_mut().unwrap().entry(name).or_insert(value);
    }
    settings
}

pub async fn eventually<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(found) = look().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("it never happened");
}
