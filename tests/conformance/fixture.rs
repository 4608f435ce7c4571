//! A sandbox in a state folder of its own, and ways to look at its record.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use caged::{Engine, Event, EventKind, Isolation, Network, Process, Sandbox, SandboxBuilder};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

tokio::task_local! {
    static JAIL: bool;
}

/// Turns a hang into a failure. It is no measure of speed: an emulated host is very slow.
pub async fn run(jail: bool, case: impl Future<Output = ()>) {
    let case = JAIL.scope(jail, case);
    tokio::time::timeout(Duration::from_secs(600), case).await.expect("the case hangs");
}

/// An engine that has a jail if this case is to.
pub fn open_engine(home: &Path) -> Engine {
    Engine::builder().home(home).jail(JAIL.get()).open().unwrap()
}

pub struct Host {
    pub engine: Engine,
    pub home: PathBuf,
    pub scratch: TempDir,
}

impl Host {
    pub fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        // Too long for a socket's path, and with what a mount option would need escaped.
        let home = scratch.path().join(format!("state, with: a space {}", "x".repeat(150)));
        Self { engine: open_engine(&home), home, scratch }
    }

    pub fn sandbox(&self, isolation: Isolation) -> SandboxBuilder {
        let builder = self.engine.sandbox().isolation(isolation).cpus(1).memory_mib(256);
        // Only the network suite, which has a namespace of its own, may send traffic.
        let builder = builder.network(Network::None);
        // An emulated guest can be starved for longer than the default.
        let builder = builder.heartbeat_timeout(Duration::from_secs(120));
        match isolation {
            Isolation::Vm => builder.kernel(std::env::var_os("CAGED_TEST_KERNEL").unwrap()),
            _ => builder,
        }
    }

    pub fn sandbox_folders(&self) -> usize {
        std::fs::read_dir(self.home.join("sandboxes")).unwrap().count()
    }
}

pub struct Fixture {
    sandbox: Sandbox,
    pub host: Host,
}

impl Deref for Fixture {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Fixture {
    pub async fn new(isolation: Isolation) -> Self {
        Self::with(isolation, |builder| builder).await
    }

    pub async fn with(
        isolation: Isolation,
        set: impl FnOnce(SandboxBuilder) -> SandboxBuilder,
    ) -> Self {
        let host = Host::new();
        Self { sandbox: set(host.sandbox(isolation)).create().await.unwrap(), host }
    }

    /// Drops the handle, and keeps the state folder.
    pub fn into_host(self) -> Host {
        self.host
    }

    /// Runs a script that must succeed, and returns its output.
    pub async fn sh(&self, script: &str) -> String {
        sh(self, script).await
    }

    pub async fn record(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for session in self.host.engine.sessions_of(self.id()).await.unwrap() {
            events.extend(self.host.engine.events(&session.id, 0, u32::MAX).await.unwrap());
        }
        events
    }

    /// Waits for the first `error` event.
    pub async fn first_error(&self) -> Event {
        self.first(|event| event.kind == EventKind::Error).await
    }

    /// Waits for the first event that is `wanted`.
    pub async fn first(&self, wanted: impl Fn(&Event) -> bool) -> Event {
        let mut events = self.events();
        loop {
            let event = events.next().await.unwrap().expect("the sandbox had no such event");
            if wanted(&event) {
                return event;
            }
        }
    }

    /// The record, which must have no `error` event, by kind.
    pub async fn clean_record(&self) -> Record {
        let events = self.record().await;
        let errors: Vec<_> = events.iter().filter(|event| event.kind == EventKind::Error).collect();
        assert!(errors.is_empty(), "{errors:#?}");
        Record(events)
    }
}

pub async fn sh(sandbox: &Sandbox, script: &str) -> String {
    let output = sandbox.shell(script).output().await.unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{script}: {:?}\n{stdout}\n{stderr}", output.status);
    stdout
}

/// Reads a process's output until it ends in `marker`.
pub async fn read_until(process: &mut Process, marker: &str) -> String {
    let mut seen = Vec::new();
    while !seen.ends_with(marker.as_bytes()) {
        let byte = process.stdout.as_mut().unwrap().read_u8().await;
        seen.push(
            byte.unwrap_or_else(|_| {
                panic!("no {marker:?} in {:?}", String::from_utf8_lossy(&seen))
            }),
        );
    }
    String::from_utf8(seen).unwrap()
}

pub struct Record(pub Vec<Event>);

impl Record {
    pub fn starts(&self, program: &str) -> impl Iterator<Item = &Event> {
        self.0.iter().filter(move |event| event.data["argv"][0] == program)
    }

    /// The start of a program that ran once.
    pub fn start(&self, program: &str) -> &Event {
        let starts: Vec<_> = self.starts(program).collect();
        assert_eq!(starts.len(), 1, "starts of {program} in {:#?}", self.0);
        starts[0]
    }

    pub fn end(&self, start: &Event) -> &Value {
        let mut ends = self.0.iter().filter(|event| event.data["start"] == start.sequence);
        let end = ends.next().unwrap_or_else(|| panic!("no end for {start:#?}"));
        assert_eq!(ends.next(), None);
        &end.data
    }

    /// Each file event but the kept contents, as `program operation path [to]`.
    pub fn files(&self) -> Vec<String> {
        let describe = |data: &Value| {
            let by = self.0.iter().find(|event| data["command"] == event.sequence);
            let by = by.map_or(&Value::Null, |start| &start.data["argv"][0]);
            let words = [by, &data["operation"], &data["path"], &data["to"]];
            words.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
        };
        let files = self.0.iter().filter(|event| event.kind == EventKind::FileOp);
        let files = files.filter(|event| event.data["operation"] != "content");
        files.map(|event| describe(&event.data)).collect()
    }
}
