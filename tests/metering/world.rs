//! A scripted model that stands for every provider, and an engine that has its key.

use std::fs;
use std::time::Duration;

use caged::{Engine, EventKind, Isolation, Money, Sandbox, SandboxBuilder, SandboxState, Secret};
use caged_scripted::{Reply, Request, Server};
use serde_json::Value;
use tempfile::TempDir;

pub const KEY: &str = "sk-made-up-0123456789abcdef";

pub const PROVIDERS: [&str; 5] = [
    "api.anthropic.com",
    "api.openai.com",
    "api.x.ai",
    "generativelanguage.googleapis.com",
    "openrouter.ai",
];

/// So that totals are exact.
pub const FREE_COMPUTE: &str = "[compute]\nmicro = 0\n";

/// `post URL BODY` prints the status. `ask` is a call that [`quarter`] makes cost $0.25.
const PRELUDE: &str = r#"post() {
  curl -sS -o /dev/null -w '%{http_code}\n' -H "Authorization: Bearer $MODEL_KEY" \
    -H 'Content-Type: application/json' "https://$1" -d "$2"
}
ask() { post api.anthropic.com/v1/messages '{"model":"claude-sonnet-5-5","max_tokens":64000,"messages":[]}'; }
"#;

/// 25,000 tokens out, at $10 a million.
pub fn quarter(_: &Request) -> Reply {
    Reply::text("Done.").tokens(0, 25_000)
}

pub fn dollars(text: &str) -> Money {
    text.parse().unwrap()
}

pub struct World {
    pub engine: Engine,
    pub model: Server,
    pub home: TempDir,
}

impl World {
    pub async fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let (model, home) = (Server::https(KEY, script).unwrap(), TempDir::new().unwrap());
        fs::write(home.path().join("model.pem"), model.ca_pem()).unwrap();
        fs::write(home.path().join("prices.toml"), FREE_COMPUTE).unwrap();
        let world = Self { engine: open(&home, &model), model, home };
        world.engine.set_secret(key(KEY)).await.unwrap();
        world
    }

    /// As if the process had been started again.
    pub fn reopen(&mut self) {
        self.engine = open(&self.home, &self.model);
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.home.path().join(name), text).unwrap();
    }

    pub fn sandbox(&self, isolation: Isolation) -> SandboxBuilder {
        sandbox(&self.engine, isolation).secret("MODEL_KEY")
    }

    /// The data of all of a sandbox's events of one kind.
    pub async fn data(&self, sandbox: &Sandbox, kind: EventKind) -> Vec<Value> {
        let mut data = Vec::new();
        for session in self.engine.sessions_of(sandbox.id()).await.unwrap() {
            let events = self.engine.events_of_kind(&session.id, kind, 0, u32::MAX).await.unwrap();
            data.extend(events.into_iter().map(|event| event.data));
        }
        data
    }

    /// Each budget event, as `scope level spent`.
    pub async fn levels(&self, sandbox: &Sandbox) -> Vec<String> {
        let events = self.data(sandbox, EventKind::Lifecycle).await;
        let budgets = events.iter().filter_map(|data| data.get("budget"));
        budgets
            .map(|it| format!("{} {} {}", it["scope"], it["level"], it["spent"]).replace('"', ""))
            .collect()
    }
}

fn open(home: &TempDir, model: &Server) -> Engine {
    let engine = Engine::builder().home(home.path()).extra_ca(home.path().join("model.pem"));
    let route = |engine: caged::EngineBuilder, host: &str| {
        engine.route(format!("{host}:443"), model.address().to_string())
    };
    PROVIDERS.into_iter().chain(["llm.test"]).fold(engine, route).open().unwrap()
}

pub fn key(value: &str) -> Secret {
    PROVIDERS.into_iter().chain(["llm.test"]).fold(Secret::new("MODEL_KEY", value), Secret::host)
}

pub fn sandbox(engine: &Engine, isolation: Isolation) -> SandboxBuilder {
    let builder = engine.sandbox().isolation(isolation).cpus(1).memory_mib(256);
    // An emulated guest can be starved for longer than the default.
    builder.heartbeat_timeout(Duration::from_secs(120))
}

pub fn script(text: &str) -> String {
    format!("exec 2>&1; {PRELUDE}{text}")
}

/// Both outputs of a script, whatever its exit code.
pub async fn sh(sandbox: &Sandbox, text: &str) -> String {
    String::from_utf8(sandbox.shell(script(text)).output().await.unwrap().stdout).unwrap()
}

/// Starts a script that the budget may end.
pub async fn start(sandbox: &Sandbox, text: &str) -> caged::Process {
    sandbox.shell(script(text)).spawn().await.unwrap()
}

pub async fn until_paused(sandbox: &Sandbox) {
    while sandbox.state() != SandboxState::Paused {
        assert_eq!(sandbox.state(), SandboxState::Running);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
