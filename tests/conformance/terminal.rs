//! Commands on a terminal.

use caged::Terminal;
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

async fn read_view_until(terminal: &mut Terminal, marker: &str) -> String {
    let mut seen = String::new();
    while !seen.contains(marker) {
        seen += &String::from_utf8_lossy(&terminal.read().await.expect(&seen));
    }
    seen
}

pub async fn a_terminal_outlasts_its_views_and_is_recorded(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.env("PATH", "/own:/usr/bin")).await;
    let mut first = sandbox.terminal("main", 24, 80).await.unwrap();
    first
        .write(b"for n in 1 2 3; do echo tick$n; sleep 0.3; done; echo > /ticked\n")
        .await
        .unwrap();
    read_view_until(&mut first, "tick1").await;
    drop(first);
    sandbox.first(|event| event.data["path"] == "/ticked").await;
    sandbox.sleep().await.unwrap();
    sandbox.wake().await.unwrap();

    let mut second = sandbox.terminal("main", 30, 100).await.unwrap();
    assert_eq!(sandbox.terminals(), [("main".into(), 30, 100)]);
    second.write(b"echo $(stty size) $PATH; exit 5\n").await.unwrap();
    let mut seen = read_view_until(&mut second, "30 100 /own:/usr/bin").await;
    assert!(seen.contains("tick1\r\ntick2\r\ntick3"), "{seen}");
    while let Some(more) = second.read().await {
        seen += &String::from_utf8_lossy(&more);
    }
    assert_eq!(second.wait().await.unwrap().code(), 5);
    assert_eq!(sandbox.terminals(), []);

    sandbox.destroy().await.unwrap();
    let (mut recorded, mut times) = (Vec::new(), Vec::new());
    for event in sandbox.record().await.iter().filter(|event| event.data["phase"] == "output") {
        let hash = event.data["blob"].as_str().unwrap();
        recorded.extend(sandbox.host.engine.blob(&event.session_id, hash).await.unwrap());
        let timing: Vec<(u64, usize)> =
            serde_json::from_value(event.data["timing"].clone()).unwrap();
        times.extend(timing);
        assert!(event.data["command"].is_u64(), "{event:?}");
    }
    assert_eq!(String::from_utf8(recorded).unwrap(), seen);
    assert_eq!(times.iter().map(|(_, len)| len).sum::<usize>(), seen.len());
    assert!(times.is_sorted_by_key(|&(at, _)| at) && times.last().unwrap().0 >= 900, "{times:?}");
}
