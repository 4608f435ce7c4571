//! Running commands.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use caged::{Error, Isolation};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::fixture::{Fixture, read_until};

pub async fn streams_are_separate_and_byte_exact(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    // Every byte value, over several windows, with a period that no buffer's size divides.
    let input: Vec<u8> = (0..=255).chain([0]).cycle().take(1 << 20).collect();
    let mut process = sandbox.shell("tee /dev/stderr; printf e >&2; exit 7").spawn().await.unwrap();
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let mut stdin = process.stdin.take().unwrap();
    tokio::try_join!(
        async { stdin.write_all(&input).await.and(stdin.shutdown().await) },
        process.stdout.as_mut().unwrap().read_to_end(&mut stdout),
        process.stderr.as_mut().unwrap().read_to_end(&mut stderr),
    )
    .unwrap();
    assert!(stdout == input && stderr == [&input[..], b"e"].concat());
    assert_eq!(process.wait().await.unwrap().code(), 7);
}

pub async fn arguments_environment_and_folder_are_the_given_ones(isolation: Isolation) {
    let sandbox =
        Fixture::with(isolation, |new| new.env("A", "1").env("B", "1").workdir("/a b")).await;
    let args = ["%s|".as_bytes(), b"", b"$(x) 'y'\n", b"\xff"].map(OsStr::from_bytes);
    let printed = sandbox.command("printf").args(args).output().await.unwrap();
    assert_eq!(printed.stdout, b"|$(x) 'y'\n|\xff|");

    let env = sandbox.command("env").env("B", "2").env("PATH", "/usr/bin").output().await.unwrap();
    let env = String::from_utf8(env.stdout).unwrap();
    let env: Vec<_> = env.lines().filter(|line| !line.ends_with("ca-certificates.crt")).collect();
    let tools = "CAGED_MCP_URL=http://127.0.0.7:7434/mcp";
    assert_eq!(env, ["A=1", "B=2", tools, "HOME=/root", "LANG=C.UTF-8", "PATH=/usr/bin"]);

    assert_eq!(sandbox.sh("mkdir c; pwd; ls /proc/self/fd").await, "/a b\n0\n1\n2\n3\n");
    assert_eq!(sandbox.command("pwd").cwd("c").output().await.unwrap().stdout, b"/a b/c\n");
    let signals = sandbox.command("grep").args(["^Sig[BI]", "/proc/self/status"]).output().await;
    assert_eq!(signals.unwrap().stdout, b"SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

pub async fn a_command_that_cannot_start_says_why(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    for (program, kind) in
        [("nope", ErrorKind::NotFound), ("/etc/hosts", ErrorKind::PermissionDenied)]
    {
        let error = sandbox.command(program).spawn().await.unwrap_err();
        assert!(matches!(&error, Error::Program { error, .. } if error.kind() == kind), "{error}");
    }
    let error = sandbox.command("true").cwd("/nowhere").spawn().await.unwrap_err();
    assert!(error.to_string().contains("no folder \"/nowhere\""), "{error}");
    assert!(matches!(sandbox.command("echo").arg("a\0b").spawn().await, Err(Error::Invalid(_))));

    let record = sandbox.clean_record().await;
    assert_eq!(record.end(record.start("nope"))["exit_code"], 127);
    assert_eq!(sandbox.sh("echo fine").await, "fine\n");
}

pub async fn silent_stdin_and_background_processes_do_not_delay_the_end(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let mut process = sandbox.command("echo").arg("hi").spawn().await.unwrap();
    assert!(process.wait().await.unwrap().success());
    assert_eq!(read_until(&mut process, "\n").await, "hi\n");

    // The background process outlives the command, and may still write to its output.
    let script = "mkfifo go done; (read _ < go; echo late; echo alive > done) & echo now";
    assert_eq!(sandbox.sh(script).await, "now\n");
    assert_eq!(sandbox.sh("echo > go; cat done").await, "alive\n");
}

pub async fn kill_and_timeout_leave_no_descendant(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let bystander = sandbox.command("cat").spawn().await.unwrap();
    // One child is ordinary. The other leaves the session, and is orphaned.
    let script = "sleep 999 & (setsid sleep 999 &); \
        until [ $(pgrep -cx sleep) = 2 ]; do :; done; echo up; wait";
    // A zombie would count, so this also shows that orphans are reaped.
    let none_left = "while pgrep -x sleep > /dev/null; do :; done";

    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let mut process = sandbox.shell(script).spawn().await.unwrap();
        read_until(&mut process, "up\n").await;
        process.signal(signal).await.unwrap();
        let status = process.wait().await.unwrap();
        assert_eq!((status.signal(), status.timed_out()), (Some(signal), false));
        sandbox.sh(none_left).await;
    }

    let output = sandbox.shell(script).timeout(Duration::from_secs(2)).output().await.unwrap();
    assert_eq!((output.status.code(), output.status.timed_out()), (137, true));
    sandbox.sh(none_left).await;
    assert_eq!(bystander.try_wait(), None);
}

pub async fn a_slow_reader_gets_everything_and_stalls_only_its_own_command(isolation: Isolation) {
    const TOTAL: u64 = 100_000_000;
    let sandbox = Fixture::new(isolation).await;
    let script = format!("truncate -s {TOTAL} big; exec dd bs=50000 < big");
    let mut writer = sandbox.shell(script).spawn().await.unwrap();

    // What the writer has read, once that stops growing, is all that is buffered anywhere.
    let settled = r#"until [ "${new:-0}" != 0 ] && [ $new = "$old" ]; do old=$new; sleep 1
        new=$(awk '/^pos/ { print $2 }' /proc/$(pgrep -x dd)/fdinfo/0); done; echo $new"#;
    let buffered: u64 = sandbox.sh(settled).await.trim().parse().unwrap();
    assert!(buffered < 1 << 20, "{buffered} bytes are buffered");

    let read = tokio::io::copy(writer.stdout.as_mut().unwrap(), &mut tokio::io::sink()).await;
    assert_eq!(read.unwrap(), TOTAL);
    assert!(writer.wait().await.unwrap().success());
}

pub async fn a_dropped_or_overlong_output_ends_its_writer(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let mut process = sandbox.command("yes").spawn().await.unwrap();
    read_until(&mut process, "y\n").await;
    process.stdout = None;
    assert_eq!(process.wait().await.unwrap().signal(), Some(libc::SIGPIPE));

    let overlong = sandbox.command("yes").output_limit(100_000).output().await;
    assert!(matches!(overlong, Err(Error::TooLarge(_))), "{overlong:?}");
    sandbox.sh("while pgrep -x yes > /dev/null; do :; done").await;
}

pub async fn fifty_parallel_commands_keep_their_own_results(isolation: Isolation) {
    let sandbox = Arc::new(Fixture::with(isolation, |new| new.cpus(2)).await);
    let mut commands = JoinSet::new();
    for n in 0..50 {
        let sandbox = Arc::clone(&sandbox);
        commands.spawn(async move {
            let output = sandbox.shell(format!("echo out{n}; echo err{n} >&2; exit {n}")).output();
            let output = output.await.unwrap();
            assert_eq!(output.status.code(), n);
            assert_eq!(output.stdout, format!("out{n}\n").as_bytes());
            assert_eq!(output.stderr, format!("err{n}\n").as_bytes());
        });
    }
    commands.join_all().await;
    let record = sandbox.clean_record().await;
    let mut codes: Vec<_> =
        record.starts("sh").map(|start| record.end(start)["exit_code"].as_i64()).collect();
    codes.sort_unstable();
    assert_eq!(codes, (0..50).map(Some).collect::<Vec<_>>());
}
