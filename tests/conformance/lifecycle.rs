//! Starting, pausing and ending, also by surprise.

use std::fs;
use std::time::{Duration, SystemTime};

use caged::{
    Error, EventKind, Isolation, Repo, SandboxBuilder, SandboxState, SessionStatus, Source,
};
use tokio::io::AsyncReadExt;

use crate::fixture::{Fixture, Host, open_engine, read_until, sh};

fn unix_time() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

pub async fn sleep_stops_every_process_and_the_clock_stays_right(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    // It makes no system call but to print a gap in the time that it sees.
    let spinner = "last=$EPOCHREALTIME; echo up; while now=$EPOCHREALTIME; do
        (( ${now/./} - ${last/./} > 3000000 )) && echo gap && exit; last=$now; done";
    let mut spinner = sandbox.command("bash").args(["-c", spinner]).spawn().await.unwrap();
    read_until(&mut spinner, "up\n").await;

    sandbox.sleep().await.unwrap();
    assert!(matches!(sandbox.sleep().await, Err(Error::State(_))));
    assert!(matches!(sandbox.command("true").spawn().await, Err(Error::State(_))));
    assert!(matches!(sandbox.read_file("/etc/hosts").await, Err(Error::State(_))));
    tokio::time::sleep(Duration::from_secs(4)).await;
    sandbox.wake().await.unwrap();
    read_until(&mut spinner, "gap\n").await;

    let before = unix_time();
    let guest: f64 = sandbox.sh("date +%s.%N").await.trim().parse().unwrap();
    assert!((before - 1.0..unix_time() + 1.0).contains(&guest), "{guest} is not near {before}");

    sandbox.sleep().await.unwrap();
    assert_eq!(sandbox.destroy().await.unwrap().status(), SessionStatus::Completed);
    let record = sandbox.clean_record().await;
    let states: Vec<_> = record.0.iter().filter_map(|event| event.data["state"].as_str()).collect();
    assert_eq!(states, ["running", "paused", "running", "paused", "running", "destroyed"]);
    for session in sandbox.host.engine.sessions_of(sandbox.id()).await.unwrap() {
        sandbox.host.engine.verify(&session.id).await.unwrap();
    }
}

pub async fn destroy_frees_the_disk_and_keeps_the_record(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.name("doomed")).await;
    let mut live = sandbox.events();
    let mut process = sandbox.shell("echo 1 > file; echo up; read _").spawn().await.unwrap();
    read_until(&mut process, "up\n").await;

    let receipt = sandbox.destroy().await.unwrap();
    assert_eq!(process.wait().await.unwrap().signal(), Some(libc::SIGKILL));
    assert_eq!(sandbox.host.sandbox_folders(), 0);
    assert_eq!(sandbox.destroy().await.unwrap(), receipt);
    assert!(matches!(sandbox.command("true").spawn().await, Err(Error::Ended(_))));
    assert!(matches!(sandbox.sleep().await, Err(Error::Ended(_))));

    let reopened = open_engine(&sandbox.host.home);
    for which in [sandbox.id(), receipt.session_id(), "doomed", "last"] {
        assert_eq!(reopened.verify(which).await.unwrap(), receipt);
    }
    assert_eq!((receipt.isolation(), receipt.status()), (isolation, SessionStatus::Completed));
    let record = sandbox.clean_record().await;
    assert_eq!(record.files(), ["sh create /workspace/file", "sh write /workspace/file"]);
    assert_eq!(record.0.last().unwrap().id, receipt.head_hash());
    for event in record.0 {
        assert_eq!(live.next().await.unwrap(), Some(event));
    }
    assert_eq!(live.next().await.unwrap(), None);
}

pub async fn sandboxes_share_nothing_and_recovery_spares_them(isolation: Isolation) {
    let host = Host::new();
    let (first, second) = tokio::join!(
        host.sandbox(isolation).name("one").create(),
        host.sandbox(isolation).create()
    );
    let (first, second) = (first.unwrap(), second.unwrap());
    sh(&first, "echo mine > /etc/issue; touch /dev/shm/mine; sleep 999 &").await;
    open_engine(&host.home);
    sh(&second, "! grep mine /etc/issue && ! ls /dev/shm/mine && ! pgrep sleep").await;
    assert_eq!(sh(&first, "cat /etc/issue").await, "mine\n");

    let taken = host.sandbox(isolation).name("one").create().await;
    assert!(matches!(taken, Err(Error::NameTaken(_))), "{taken:?}");
    drop((first, second));
    assert_eq!(host.sandbox_folders(), 0);
    let sessions = host.engine.sessions(0, 10).await.unwrap();
    assert_eq!(
        sessions.iter().map(|session| session.status).collect::<Vec<_>>(),
        [SessionStatus::Completed; 2]
    );
}

pub async fn a_full_record_ends_the_sandbox(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.record_limit_mib(1)).await;
    let flood =
        "long=$(printf %0100000d 0); for n in $(seq 20); do /bin/true $long; done; sleep 999";
    let error = sandbox.shell(flood).output().await.unwrap_err();
    assert!(error.to_string().contains("limit of 1 MiB"), "{error}");
    assert_eq!(sandbox.first_error().await.data["code"], "record_full");
    assert_eq!(sandbox.destroy().await.unwrap().status(), SessionStatus::Failed);
}

pub async fn an_unwritable_record_pauses_the_sandbox_and_loses_nothing(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    // It prints the time first, after each file and last, so a pause is a gap between two lines.
    let worker = "echo up $SECONDS; until [[ -e stop ]]; do
        : > made-$((++n)); sleep 0.1; echo $SECONDS; done; echo $SECONDS end";
    let mut worker = sandbox.command("bash").args(["-c", worker]).spawn().await.unwrap();
    read_until(&mut worker, "up ").await;
    let state_after = async |old| loop {
        let state = sandbox.host.engine.sandboxes().await.unwrap()[0].state;
        if state != old {
            return state;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    };

    let database = rusqlite::Connection::open(sandbox.host.home.join("caged.db")).unwrap();
    let full =
        "CREATE TRIGGER no_events BEFORE INSERT ON events BEGIN SELECT raise(ABORT, 'full'); END;
        CREATE TRIGGER no_states BEFORE UPDATE ON sandboxes BEGIN SELECT raise(ABORT, 'full'); END";
    database.execute_batch(full).unwrap();
    assert_eq!(state_after(SandboxState::Running).await, SandboxState::Paused);
    let refusal = sandbox.shell("true").output().await.unwrap_err().to_string();
    assert!(refusal.contains("paused (cannot use the record: full;"), "{refusal}");
    assert!(matches!(sandbox.wake().await, Err(Error::Record(_))));
    let used = sandbox.info().usage;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(sandbox.info().usage, used);

    database.execute_batch("DROP TRIGGER no_states; DROP TRIGGER no_events").unwrap();
    assert_eq!(state_after(SandboxState::Paused).await, SandboxState::Running);
    sandbox.write_file("stop", "").await.unwrap();
    let times = read_until(&mut worker, " end\n").await;
    assert!(worker.wait().await.unwrap().success());
    let times: Vec<u32> = times.split_whitespace().map_while(|time| time.parse().ok()).collect();
    assert!(times.windows(2).any(|pair| pair[1] >= pair[0] + 4), "it ran on: {times:?}");
    assert_eq!(sandbox.first_error().await.data["code"], "record_unwritable");
    let files = crate::fixture::Record(sandbox.record().await).files();
    let recorded = files.iter().filter(|line| line.contains("create /workspace/made-")).count();
    assert_eq!(recorded, times.len() - 2);
    let receipt = sandbox.destroy().await.unwrap();
    assert_eq!(receipt.status(), SessionStatus::Completed);
    sandbox.host.engine.verify_receipt(&receipt).await.unwrap();
}

/// Sends a signal to the agent of a container that this test started.
fn signal_agent(sandbox: &Fixture, namespace: &str, signal: &str) {
    let is_agent = |process: &std::path::Path| {
        fs::read(process.join("cmdline")).is_ok_and(|cmdline| cmdline.starts_with(b"caged-agent"))
            && fs::read_link(process.join("ns/pid")).is_ok_and(|link| link.as_os_str() == namespace)
    };
    let agent = fs::read_dir("/proc").unwrap().flatten().find(|process| is_agent(&process.path()));
    let agent = agent.unwrap_or_else(|| panic!("{} has no agent", sandbox.id())).file_name();
    let kill =
        std::process::Command::new("sh").args(["-c", "kill $0 $1", signal]).arg(agent).status();
    assert!(kill.unwrap().success());
}

pub async fn a_stopped_agent_is_silence_and_a_killed_one_is_failure(isolation: Isolation) {
    let sandbox =
        Fixture::with(isolation, |new| new.heartbeat_timeout(Duration::from_secs(2))).await;
    let namespace = sandbox.sh("readlink /proc/self/ns/pid").await;
    let mut process = sandbox.command("cat").spawn().await.unwrap();

    signal_agent(&sandbox, namespace.trim(), "-STOP");
    let silence = sandbox.first_error().await;
    assert_eq!((&silence.data["code"], silence.source), (&"agent_silent".into(), Source::Host));

    signal_agent(&sandbox, namespace.trim(), "-KILL");
    assert!(matches!(process.wait().await, Err(Error::Ended(_))));
    let cut = process.stdout.take().unwrap().read_to_end(&mut Vec::new()).await;
    assert_eq!(cut.unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    assert_eq!(sandbox.destroy().await.unwrap().status(), SessionStatus::Failed);
    let record = crate::fixture::Record(sandbox.record().await);
    assert!(record.end(record.start("cat"))["exit_code"].is_null());
    assert_eq!(sandbox.host.sandbox_folders(), 0);
}

pub async fn a_frozen_agent_is_silence_and_does_not_outlast_a_timeout(isolation: Isolation) {
    let sandbox =
        Fixture::with(isolation, |new| new.heartbeat_timeout(Duration::from_secs(2))).await;
    // No program can start meanwhile, so this uses only the shell's own commands.
    let script = "mkfifo never; mkdir /sys/fs/cgroup/cold; cd /sys/fs/cgroup/cold; echo 1 > cgroup.procs
        echo 1 > cgroup.freeze; echo > /unseen; read -t 6 <> /workspace/never; echo 0 > cgroup.freeze";
    assert!(sandbox.command("bash").args(["-c", script]).output().await.unwrap().status.success());
    assert_eq!(sandbox.first_error().await.data["code"], "agent_silent");
    let files = crate::fixture::Record(sandbox.record().await).files();
    assert!(files.contains(&"bash create /unseen".to_owned()), "{files:?}");

    let script =
        "echo 1 > /sys/fs/cgroup/cold/cgroup.procs; echo 1 > /sys/fs/cgroup/cold/cgroup.freeze";
    let script = format!("echo $$ > /sys/fs/cgroup/cgroup.procs; {script}; while :; do :; done");
    let error = sandbox.shell(script).timeout(Duration::from_secs(10)).output().await.unwrap_err();
    assert!(error.to_string().contains("after it was to be killed"), "{error}");
}

pub async fn a_guest_panic_fails_only_its_own_sandbox(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.memory_mib(128)).await;
    let neighbour = sandbox.host.sandbox(isolation).create().await.unwrap();
    let panic = "echo 2 > /proc/sys/vm/panic_on_oom; dd if=/dev/zero of=/dev/null bs=100M count=1 &
        dd if=/dev/zero of=/dev/shm/f bs=60M count=1; wait; sleep 999";
    let error = sandbox.shell(panic).output().await.unwrap_err();
    assert!(error.to_string().contains("Kernel panic"), "{error}");

    let event = sandbox.first_error().await;
    assert_eq!((event.kind, event.source), (EventKind::Error, Source::Host));
    assert!(event.data["console"].as_str().unwrap().contains("Kernel panic"), "{event:#?}");
    let receipt = sandbox.destroy().await.unwrap();
    assert_eq!(receipt.status(), SessionStatus::Failed);
    sandbox.host.engine.verify_receipt(&receipt).await.unwrap();
    assert_eq!(sh(&neighbour, "echo fine").await, "fine\n");
    assert_eq!(sandbox.host.sandbox_folders(), 1);
}

async fn assert_refused(host: &Host, builder: SandboxBuilder, expected: &str) {
    let error = builder.create().await.unwrap_err().to_string();
    assert!(error.contains(expected) && !error.contains('\n'), "{error}");
    assert_eq!(host.sandbox_folders(), 0);
    assert_eq!(host.engine.sessions(0, 1).await.unwrap(), []);
    assert_eq!(host.engine.all_sandboxes(0, 1).await.unwrap(), []);
}

pub async fn bad_settings_leave_nothing_behind(isolation: Isolation) {
    let host = Host::new();
    let new = || host.sandbox(isolation);
    for (builder, expected) in [
        (new().cpus(9), "from 1 to 8"),
        (new().memory_mib(64), "from 128 to 8192"),
        (new().disk_gib(0), "from 1 to 50"),
        (new().name("a b"), "not a valid name"),
        (new().name("last"), "read as an id"),
        (new().env("A=B", ""), "not a variable's name"),
        (new().workdir("here"), "must start with /"),
        (new().template("nope"), "minimal"),
        (new().kernel("/nowhere"), "cannot open the kernel /nowhere"),
        (new().kernel("/etc/passwd"), "/etc/passwd"),
        (new().sensitive_path("secrets/"), "end it in /**"),
        (new().sensitive_path("../x"), "without '..'"),
        (new().sensitive_path("["), "close its brackets"),
        (new().package("a; b"), "is not a package"),
        (new().package("jq"), "the network mode is none"),
        (new().service("a/b", "true"), "not a valid name"),
        (new().repo(Repo::new("git@example.com:a/b")), "give an https:// address"),
        (new().workdir("/etc/passwd/sub"), "cannot create the working folder"),
    ] {
        assert_refused(&host, builder, expected).await;
    }
}

pub async fn a_start_that_fails_halfway_leaves_nothing_behind(isolation: Isolation) {
    let host = Host::new();
    let new = || host.sandbox(isolation);
    assert_refused(&host, new().start_timeout(Duration::ZERO), "did not answer").await;
    assert_refused(&host, new().workdir("/etc/passwd/sub"), "cannot create the working folder")
        .await;
}

pub async fn a_tree_of_any_depth_is_removed(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.summarised_folders(["workspace"])).await;
    sandbox.sh("perl -e 'mkdir(q(d), 0) && chdir(q(d)) or die for 1..3000'; chown 9 d").await;
    sandbox.destroy().await.unwrap();
    assert_eq!(sandbox.host.sandbox_folders(), 0);
}
