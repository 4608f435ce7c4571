//! A user with a state folder of their own.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub struct User(pub TempDir);

impl User {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn home(&self) -> PathBuf {
        self.0.path().join("state")
    }

    pub fn caged(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_caged"));
        command.args(args).env("CAGED_HOME", self.home()).env_remove("CAGED_API_URL");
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
    pub fn stdout(&self, args: &[&str]) -> String {
        let (code, stdout, stderr) = split(self.caged(args).output().unwrap());
        assert_eq!(code, Some(0), "{stderr}");
        stdout
    }

    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.stdout(&[args, &["--json"]].concat())).unwrap()
    }

    pub fn sandbox_folders(&self) -> usize {
        std::fs::read_dir(self.home().join("sandboxes")).map_or(0, Iterator::count)
    }
}

pub fn split(output: Output) -> (Option<i32>, String, String) {
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code(), text(output.stdout), text(output.stderr))
}

pub fn read_until(from: &mut impl Read, marker: &str) -> String {
    let mut seen = Vec::new();
    while !seen.ends_with(marker.as_bytes()) {
        let mut byte = [0];
        let read = from.read_exact(&mut byte);
        read.unwrap_or_else(|_| panic!("no {marker:?} in {:?}", String::from_utf8_lossy(&seen)));
        seen.extend(byte);
    }
    String::from_utf8(seen).unwrap()
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let met = (0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    });
    assert!(met, "it never happened");
}
