//! `caged run`.

use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::user::{CONTAINER, User, eventually, read_until, signal, split};

/// Returns the kernel's release, as the sandbox saw it.
fn main_job(isolation: &str) -> String {
    let user = User::new();
    let script = "uname -r; git init -q demo; echo hi > demo/note.txt; exit 3";
    let run = user.caged(&["run", "--isolation", isolation, "--", "sh", "-c", script]).output();
    let (code, stdout, stderr) = split(run.unwrap());
    assert_eq!(code, Some(3), "{stderr}");

    let receipt = user.json(&["receipt", "last"]);
    assert_eq!(receipt["isolation"], isolation);
    assert!(stderr.contains(receipt["head_hash"].as_str().unwrap()), "{stderr}");
    let replay = user.stdout(&["replay"]);
    for line in [
        "run      uname -r",
        "run      git init -q demo",
        "write    /workspace/demo/note.txt",
        "exit 3",
    ] {
        assert!(replay.contains(line), "{replay}");
    }
    assert!(user.stdout(&["verify"]).contains("verifies"));
    assert_eq!(user.sandbox_folders(), 0);
    stdout
}

#[test]
fn the_main_job_runs_in_a_container() {
    assert_eq!(main_job("container"), fs::read_to_string("/proc/sys/kernel/osrelease").unwrap());
}

#[test]
#[ignore = "needs KVM"]
fn the_main_job_runs_in_a_microvm() {
    let release = main_job("vm");
    assert!(release.starts_with("6.12") && release.ends_with("-caged\n"), "{release}");
}

#[test]
fn input_reaches_the_command_and_the_hosts_environment_does_not() {
    let user = User::new();
    let mut command =
        user.sh(&["--env", "A=1,B=2", "--workdir", "/w"], "cat; echo $A$B$SECRET $PWD");
    let mut child = command.env("SECRET", "made-up").stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"\0\xff\r\n").unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"\0\xff\r\n12 /w\n");
}

#[test]
fn a_silent_open_input_does_not_hold_the_run() {
    let user = User::new();
    let mut child = user.sh(&[], "echo hi").stdin(Stdio::piped()).spawn().unwrap();
    let _held_open = child.stdin.take();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"hi\n");
}

#[test]
fn a_closed_output_gives_the_command_sigpipe() {
    let user = User::new();
    let mut child = user.sh(&[], "exec yes").spawn().unwrap();
    read_until(&mut child.stdout.take().unwrap(), "y\n");
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(141));
}

#[test]
fn failures_have_the_usual_exit_codes() {
    let user = User::new();
    let code = |args: &[&str]| {
        user.caged(&[&["run", "--isolation", "container"], args].concat())
            .output()
            .unwrap()
            .status
            .code()
    };
    assert_eq!(code(&["--time-limit", "0.2", "sleep", "99"]), Some(124));
    assert_eq!(code(&["/etc/hosts"]), Some(126));
    assert_eq!(code(&["missing"]), Some(127));
}

#[test]
fn a_signal_reaches_the_command() {
    let user = User::new();
    let mut child =
        user.sh(&[], "trap 'echo caught; exit 9' TERM; echo up; sleep 99 & wait").spawn().unwrap();
    read_until(child.stdout.as_mut().unwrap(), "up\n");
    signal(&child, Signal::TERM);
    let (code, stdout, _) = split(child.wait_with_output().unwrap());
    assert_eq!((code, stdout.as_str()), (Some(9), "caught\n"));
}

#[test]
fn a_signal_that_kills_the_command_kills_caged_after_the_receipt() {
    let user = User::new();
    let mut child = user.sh(&[], "echo up; exec sleep 99").spawn().unwrap();
    read_until(child.stdout.as_mut().unwrap(), "up\n");
    signal(&child, Signal::TERM);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(Signal::TERM.as_raw()));
    assert!(split(output).2.contains("receipt"));
}

#[test]
fn nothing_runs_on_after_sigint_and_then_sigkill() {
    let user = User::new();
    // The folder's name is unique, and so finds the command among the host's processes.
    let marker = user.0.path().to_str().unwrap();
    let is_running = || {
        let cmdline =
            |process: fs::DirEntry| fs::read_to_string(process.path().join("cmdline")).ok();
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter_map(cmdline)
            .any(|line| line.starts_with("sh\0") && line.contains(marker))
    };
    let mut child =
        user.sh(&[], &format!("trap '' INT; echo up; sleep 999; : {marker}")).spawn().unwrap();
    read_until(child.stdout.as_mut().unwrap(), "up\n");
    assert!(is_running());
    assert_eq!(user.json(&["sessions"])[0]["status"], "active");

    signal(&child, Signal::INT);
    signal(&child, Signal::KILL);
    child.wait().unwrap();
    eventually(|| !is_running());
    eventually(|| user.json(&["sessions"])[0]["status"] != "active" && user.sandbox_folders() == 0);
    let replay = user.stdout(&["replay"]);
    assert!(replay.contains("sh #2: killed by signal 9") && replay.contains("destroyed"));
    assert!(user.stdout(&["verify"]).contains("verifies"));
}

#[test]
fn a_suspended_caged_stops_its_command_until_it_is_continued() {
    let user = User::new();
    let mut command = user.sh(&["--name", "box"], "echo $$; read line; echo $line");
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let pid = read_until(child.stdout.as_mut().unwrap(), "\n");
    let is_stopped =
        |status: String| status.contains("(stopped)") || status.contains("(tracing stop)");

    signal(&child, Signal::TSTP);
    eventually(|| is_stopped(fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap()));
    eventually(|| is_stopped(user.exec(&format!("cat /proc/{}/status", pid.trim()))));
    signal(&child, Signal::CONT);
    child.stdin.take().unwrap().write_all(b"on\n").unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, b"on\n");
}

#[test]
fn a_start_that_fails_halfway_shows_why_and_leaves_nothing() {
    let user = User::new();
    let script = r"sleep 999 & printf 'no\033[2J luck\n'; exit 7";
    let error = user.error(&[&CONTAINER[..], &["--init-script", script]].concat());
    assert_eq!(error.matches(r"| no\u{1b}[2J luck").count(), 1, "{error}");
    assert_eq!((user.json(&["list"]), user.sandbox_folders()), (json!([]), 0));
}

#[test]
fn bad_input_gets_one_sentence_and_leaves_nothing() {
    let user = User::new();
    for (flags, expected) in [
        (&["--cpus", "many"][..], "from 1 to 8"),
        (&["--cpus", "9"], "from 1 to 8"),
        (&["--memroy", "1"], "--memory"),
        (&["--memory", "1TB"], "512MB or 2GB"),
        (&["--env", "A"], "NAME=VALUE"),
        (&["--kernel", "/etc/passwd"], "vmlinux"),
        (&["--template", "ubuntu"], "choose from: minimal"),
        (&["--template", "debian:0"], "CAGED_IMAGE_MIRROR"),
        (&["--budget", "0"], "above zero"),
        (&["--secrets", "KEY"], "caged secrets set KEY"),
        (&["--network", "allowlist"], "--allowlist"),
        (&["--network", "none", "--allowlist", "a.test"], "leave --network out"),
        (&["--allowlist", "a.test,*"], "is not a name"),
        (&["--pcap", "/nowhere/capture"], "/nowhere/capture"),
        (&["--name", "\x1b[2J"], "not a valid name"),
    ] {
        let (code, stdout, stderr) = split(user.sh(flags, "echo ran").output().unwrap());
        assert!(matches!(code, Some(2 | 125)) && stdout.is_empty(), "{flags:?}: {code:?}");
        assert!(stderr.contains(expected) && !stderr.contains('\x1b'), "{stderr}");
        assert_eq!(stderr.lines().count(), 1, "{stderr}");
    }
    assert_eq!(user.sandbox_folders(), 0);
    assert_eq!(user.stdout(&["sessions", "--json"]), "[]\n");
}
