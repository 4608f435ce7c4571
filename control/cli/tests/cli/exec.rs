//! `caged exec`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::process::Signal;

use crate::user::{Background, User, eventually, signal, split, with_input};

#[test]
fn words_are_a_shell_line_unless_dashes_come_first() {
    let user = User::with_box(&[]);
    assert_eq!(user.stdout(&["exec", "box", "echo", "$((1 + 1))", "|", "cat"]), "2\n");
    assert_eq!(user.stdout(&["exec", "box", "--", "echo", "$((1 + 1))", "|"]), "$((1 + 1)) |\n");
    let not_text = user.caged(&["exec", "--", "echo"]).arg(OsStr::from_bytes(b"\xff")).output();
    assert_eq!(not_text.unwrap().stdout, b"\xff\n");
    let both = user.caged(&["sandboxes", "exec", "box", "echo a; echo b >&2; exit 3"]).output();
    assert_eq!(split(both.unwrap()), (Some(3), "a\n".into(), "b\n".into()));
}

#[test]
fn flags_choose_the_user_the_variables_the_folder_and_the_limit() {
    let user = User::with_box(&["--env", "A=1,B=1"]);
    let flags = ["--user", "nobody", "--env", "B=2", "--workdir", "/tmp"];
    let seen = user.stdout(&[&["exec", "box"], &flags[..], &["echo $(id -un) $A$B $PWD"]].concat());
    assert_eq!(seen, "nobody 12 /tmp\n");
    let limited = user.caged(&["exec", "--time-limit", "0.2", "box", "sleep 99"]).output();
    assert_eq!(limited.unwrap().status.code(), Some(124));
}

#[test]
fn input_far_beyond_the_window_comes_back_unchanged() {
    let user = User::with_box(&[]);
    let bytes: Vec<u8> = (0..2_000_000u32).flat_map(u32::to_le_bytes).collect();
    let output = with_input(&mut user.caged(&["exec", "box", "cat"]), &bytes).output().unwrap();
    assert!(output.status.success() && output.stdout == bytes);
}

#[test]
fn a_signal_passes_input_that_is_not_read() {
    let user = User::with_box(&[]);
    let mut command = user.caged(&["exec", "box", "trap 'exit 9' TERM; echo up; sleep 999 & wait"]);
    let mut exec = Background::start(command.stdin(std::fs::File::open("/dev/zero").unwrap()));
    exec.stdout_until("up\n");
    signal(&exec.0, Signal::TERM);
    assert_eq!(exec.0.wait().unwrap().code(), Some(9));
}

#[test]
fn output_that_is_not_read_does_not_make_caged_deaf() {
    let user = User::with_box(&[]);
    let mut exec = Background::start(&mut user.caged(&["exec", "box", "trap '' TERM; yes"]));
    exec.stdout_until("y\n");
    eventually(|| {
        signal(&exec.0, Signal::TERM);
        std::thread::sleep(std::time::Duration::from_millis(100));
        exec.0.try_wait().unwrap().is_some()
    });
    assert_eq!(exec.0.wait().unwrap().code(), Some(125));
    eventually(|| !user.exec("cat /proc/[0-9]*/comm || true").contains("yes"));
}
