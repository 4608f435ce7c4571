//! The tools with which an agent drives a sandbox. Every call passes the gate, and is recorded.

mod catalog;
mod files;
mod gate;
mod git;
mod guest;
mod http;
mod journal;
mod lines;
mod mcp;
mod processes;
mod rest;
mod screen;
mod tape;

use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::catalog::Order;
pub use self::catalog::Tool;
use self::gate::Pass;
pub(super) use self::guest::serve_guest;
pub(super) use self::journal::OpenCalls;
use self::processes::Processes;
pub(super) use self::screen::equip_desktop;
use super::Sandbox;
use crate::Autonomy;
use crate::error::{Error, Result};
use crate::record::entry::{Entry, Outcome};

/// The most text in one result. More would crowd a model's context.
const MAX_TEXT: usize = 32 << 10;

const MAX_CALLS: usize = 32;

/// A sandbox's tools, in one caller's hands.
#[derive(Clone, Debug)]
pub struct Toolbox {
    sandbox: Sandbox,
    via: &'static str,
    caller: Option<String>,
}

/// What a tool answers. Its text is the guest's, and may be hostile.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolResult {
    /// What happened or, after an error, what to do about it.
    pub text: String,
    /// A screenshot, as a PNG.
    pub image: Option<Vec<u8>>,
    /// Whether it failed, or was refused.
    pub is_error: bool,
}

/// What all of a sandbox's callers share.
pub(super) struct Workbench {
    calls: Semaphore,
    processes: Processes,
    /// Held from an edit's read to its write, so that parallel edits of a file all land.
    editing: tokio::sync::Mutex<()>,
}

impl Default for Workbench {
    fn default() -> Self {
        let (processes, editing) = Default::default();
        Self { calls: Semaphore::new(MAX_CALLS), processes, editing }
    }
}

impl Sandbox {
    /// Its tools for agents: files, terminal, git, processes, HTTP and screen.
    pub fn tools(&self) -> Toolbox {
        Toolbox { sandbox: self.clone(), via: "library", caller: None }
    }

    /// Changes how much its tools do without asking, from their next call.
    pub async fn set_autonomy(&self, autonomy: Autonomy) -> Result<()> {
        let sandbox = self.clone();
        self.in_turn(async move {
            let info = sandbox.info();
            if info.state == crate::SandboxState::Destroyed {
                return Err(info.refusal());
            }
            sandbox.update(move |info| info.autonomy = autonomy).await?;
            let Ok(run) = sandbox.live_run() else { return Ok(()) };
            let state = crate::SandboxState::Running;
            run.log.push(crate::Source::Host, &Entry::Autonomy { state, autonomy });
            run.log.store().await
        })
        .await
    }
}

impl Toolbox {
    /// Describes each tool, for a model.
    pub fn list(&self) -> &[Tool] {
        catalog::tools()
    }

    /// Has the record name who calls.
    #[must_use]
    pub fn caller(self, name: impl Into<String>) -> Self {
        Self { caller: Some(name.into()), ..self }
    }

    /// Has the record name the transport.
    #[doc(hidden)]
    #[must_use]
    pub fn via(self, via: &'static str) -> Self {
        Self { via, ..self }
    }

    /// Calls a tool, which may first wait for a [person](crate::Engine::approvals). A failure or a
    /// refusal is a result, for the model to act on. Dropping the future ends the call.
    ///
    /// An unknown tool is [`Error::NotFound`]. Other errors are the sandbox's, such as a pause.
    pub async fn call(&self, tool: &str, mut arguments: Value) -> Result<ToolResult> {
        let _slot = self.take_slot()?;
        let (result, real_path) = self.attempt(tool, &arguments).await?;
        // A link may lead to what a rule guards, so its target passes the gate too.
        let Some(path) = real_path else { return Ok(result) };
        arguments["path"] = path.into();
        Ok(self.attempt(tool, &arguments).await?.0)
    }

    fn take_slot(&self) -> Result<SemaphorePermit<'_>> {
        self.sandbox.0.workbench.calls.try_acquire().map_err(|_| {
            Error::Capacity(format!("{MAX_CALLS} calls are under way; wait for one to end"))
        })
    }

    /// Also returns where its path leads, if it failed because that has a link in it.
    async fn attempt(&self, tool: &str, arguments: &Value) -> Result<(ToolResult, Option<String>)> {
        let mut pass = Pass::begin(self, tool, arguments).await?;
        let Some(order) = Order::parse(tool, arguments).transpose() else {
            pass.judge(arguments).await?;
            pass.end(Outcome::Denied, None).await?;
            let known: Vec<_> = self.list().iter().map(|tool| &*tool.name).collect();
            return Err(Error::NotFound(format!(
                "there is no such tool; choose from {}",
                known.join(", ")
            )));
        };
        let work = async {
            let order = order?;
            pass.clear(arguments).await?;
            self.run(order).await
        };
        let (outcome, result, real_path) = match work.await {
            Ok(result) => {
                (if result.is_error { Outcome::Error } else { Outcome::Ok }, result, None)
            }
            Err(Error::Forbidden(why)) => (Outcome::Denied, ToolResult::error(why), None),
            Err(error) => match self.follow_link(tool, arguments, &error).await {
                Some(real) => {
                    let why = format!("the path has a link in it, and leads to {real}");
                    (Outcome::Error, ToolResult::error(why), Some(real))
                }
                None => (Outcome::Error, ToolResult::error(error.to_string()), None),
            },
        };
        pass.end(outcome, Some(&result.text)).await?;
        Ok((result, real_path))
    }

    async fn run(&self, order: Order) -> Result<ToolResult> {
        use Order::*;
        match order {
            FilesystemRead { path, offset, limit } => self.read(&path, offset, limit).await,
            FilesystemWrite { path, content } => self.write(&path, &content).await,
            FilesystemEdit { path, old_text, new_text, replace_all } => {
                self.edit(&path, (&old_text, &new_text), replace_all).await
            }
            FilesystemList { path, offset } => self.list_folder(&path, offset).await,
            FilesystemSearch { pattern, path, contains } => {
                self.search(&path, pattern, contains).await
            }
            FilesystemDelete { path, recursive } => self.delete(&path, recursive).await,
            TerminalExec { command, cwd, timeout, timeout_ms } => {
                self.exec(&command, &cwd, timeout.or(timeout_ms.map(|ms| ms / 1000.0))).await
            }
            GitStatus { cwd } => self.git(&cwd, &["status"]).await,
            GitDiff { cwd, staged } => self.git_diff(&cwd, staged).await,
            GitLog { cwd, count } => self.git_log(&cwd, count).await,
            GitCommit { cwd, message } => self.git_commit(&cwd, &message).await,
            GitBranch { cwd, name } => self.git_branch(&cwd, name.as_deref()).await,
            GitPush { cwd, remote, branch } => {
                self.git_push(&cwd, remote.as_deref(), branch.as_deref()).await
            }
            ProcessStart { command, cwd } => self.start_process(&command, &cwd).await,
            ProcessList {} => Ok(self.list_processes()),
            ProcessOutput { id, offset, wait } => self.process_output(id, offset, wait).await,
            ProcessKill { id, signal } => self.kill_process(id, signal).await,
            HttpRequest { url, method, headers, body, timeout } => {
                self.fetch(&url, method.as_deref(), &headers, body.as_deref(), timeout).await
            }
            ScreenScreenshot {} => self.screenshot().await,
            ScreenClick { x, y, button, count } => self.click((x, y), button, count).await,
            ScreenType { text } => self.type_text(&text).await,
            ScreenKey { keys } => self.press(&keys).await,
            ScreenScroll { x, y, direction, amount } => {
                self.scroll((x, y), direction, amount).await
            }
            ScreenDrag { x, y, to_x, to_y } => self.drag((x, y), (to_x, to_y)).await,
        }
    }

    /// The absolute path, without `.` and `..`: the same one for the gate and for the guest.
    fn locate(&self, path: &str) -> String {
        let workdir = &self.sandbox.0.ledger.info.borrow().workdir;
        caged_trust::resolve(&workdir.to_string_lossy(), path)
    }
}

impl ToolResult {
    fn ok(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    fn error(text: impl Into<String>) -> Self {
        Self { is_error: true, ..Self::ok(text) }
    }
}
