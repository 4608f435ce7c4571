//! Commands on a terminal.

use caged::{Isolation, Process};
use tokio::io::AsyncWriteExt;

use crate::fixture::{Fixture, read_until};

const PROMPT: &str = "ready> ";

async fn press(shell: &mut Process, keys: &str) {
    shell.stdin.as_mut().unwrap().write_all(keys.as_bytes()).await.unwrap();
}

async fn answer(shell: &mut Process, keys: &str) -> String {
    press(shell, keys).await;
    read_until(shell, PROMPT).await
}

pub async fn a_shell_has_job_control_and_follows_a_resize(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let command = sandbox.command("bash").arg("--norc").env("PS1", PROMPT).terminal(24, 80);
    let mut shell = command.spawn().await.unwrap();
    read_until(&mut shell, PROMPT).await;
    assert!(answer(&mut shell, "stty size; tty >&2\n").await.contains("24 80\r\n/dev/pts/0\r\n"));
    shell.resize(50, 132).await.unwrap();
    press(&mut shell, "stty size\n").await;
    read_until(&mut shell, "50 132\r\n").await;
    read_until(&mut shell, PROMPT).await;

    // `S+` is a sleeping process in the foreground, and `T` a stopped one. The priority is ours.
    let sleep_becomes = |state| {
        format!("until ps -o stat= -C sleep | tr -d '<N' | grep -qx '{state} *'; do :; done")
    };
    press(&mut shell, "sleep 999\n").await;
    sandbox.sh(&sleep_becomes("S+")).await;
    assert!(answer(&mut shell, "\x1a").await.contains("Stopped"));
    sandbox.sh(&sleep_becomes("[Tt]")).await;
    press(&mut shell, "fg\n").await;
    sandbox.sh(&sleep_becomes("S+")).await;
    answer(&mut shell, "\x03").await;

    press(&mut shell, "exit\n").await;
    assert_eq!(shell.wait().await.unwrap().code(), 130);
    let record = sandbox.clean_record().await;
    assert_eq!(record.end(record.start("sleep"))["signal"], libc::SIGINT);

    let last_words = sandbox.command("seq").arg("5000").terminal(24, 80).output().await.unwrap();
    assert!(last_words.stdout.ends_with(b"4999\r\n5000\r\n"));
}
