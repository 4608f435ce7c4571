//! A user with a state folder of their own.

use std::io::{Read, Seek, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const CONTAINER: [&str; 5] = ["run", "--isolation", "container", "--network", "none"];

/// Dropping it stops their server.
pub struct User(pub TempDir);

impl User {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// One who has a container with no network, named `box`.
    pub fn with_box(flags: &[&str]) -> Self {
        let user = Self::new();
        user.stdout(&[&CONTAINER[..], &["--name", "box"], flags].concat());
        user
    }

    pub fn home(&self) -> PathBuf {
        self.0.path().join("state")
    }

    pub fn caged(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_caged"));
        command.args(args).env("CAGED_HOME", self.home());
        // No test may reach a registry.
        command.env("CAGED_IMAGE_MIRROR", "none");
        command.env_remove("CAGED_API_URL").env_remove("CAGED_API_KEY");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `caged run` of a script, in a container.
    pub fn sh(&self, flags: &[&str], script: &str) -> Command {
        self.caged(
            &[&["run", "--isolation", "container"], flags, &["--", "sh", "-c", script]].concat(),
        )
    }

    /// The output of a call that must succeed.
    #[track_caller]
    pub fn stdout(&self, args: &[&str]) -> String {
        succeed(&mut self.caged(args))
    }

    /// The complaint of a call that must fail.
    #[track_caller]
    pub fn error(&self, args: &[&str]) -> String {
        fail(&mut self.caged(args))
    }

    /// The output of a script that must succeed in `box`.
    #[track_caller]
    pub fn exec(&self, script: &str) -> String {
        self.stdout(&["exec", "box", "--", "sh", "-c", script])
    }

    pub fn status(&self) -> Value {
        self.json(&["status", "box"])["status"].take()
    }

    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.stdout(&[args, &["--json"]].concat())).unwrap()
    }

    pub fn kill_server(&self) {
        let pid = std::fs::read_to_string(self.home().join("server.lock")).unwrap();
        kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    }

    pub fn sandbox_folders(&self) -> usize {
        std::fs::read_dir(self.home().join("sandboxes")).map_or(0, Iterator::count)
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let _ = self.caged(&["serve", "--stop"]).output();
    }
}

/// A command that would run for ever, and is killed when this is dropped.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn stdout_until(&mut self, marker: &str) -> String {
        read_until(self.0.stdout.as_mut().unwrap(), marker)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let (code, stdout, stderr) = split(command.output().unwrap());
    assert_eq!(code, Some(0), "{stderr}");
    stdout
}

#[track_caller]
pub fn fail(command: &mut Command) -> String {
    let (code, stdout, stderr) = split(command.output().unwrap());
    assert!(matches!(code, Some(1 | 125)), "{code:?}: {stdout}{stderr}");
    stderr
}

/// Gives a command these bytes as its input.
pub fn with_input(command: &mut Command, bytes: impl AsRef<[u8]>) -> &mut Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes.as_ref()).and_then(|()| file.rewind()).unwrap();
    command.stdin(file)
}

pub fn split(output: Output) -> (Option<i32>, String, String) {
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

#[track_caller]
pub fn read_until(from: &mut (impl Read + AsFd), marker: &str) -> String {
    const PATIENCE: Timespec = Timespec { tv_sec: 120, tv_nsec: 0 };
    let mut seen = Vec::new();
    while !seen.ends_with(marker.as_bytes()) {
        let mut byte = [0];
        let is_ready = poll(&mut [PollFd::new(from, PollFlags::IN)], Some(&PATIENCE)) != Ok(0);
        let is_read = is_ready && from.read_exact(&mut byte).is_ok();
        assert!(is_read, "no {marker:?} in {:?}", String::from_utf8_lossy(&seen));
        seen.extend(byte);
    }
    String::from_utf8(seen).unwrap()
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
