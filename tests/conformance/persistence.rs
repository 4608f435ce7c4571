//! Stopping, restarting, and sleeping by itself.

use std::time::Duration;

use caged::{Error, Isolation, SandboxState, SessionStatus};

use crate::fixture::{Fixture, Host, open_engine, sh};

const IDLE: Duration = Duration::from_secs(2);

pub async fn a_file_written_just_before_a_stop_is_whole_after_it(isolation: Isolation) {
    // It saves its state when it is asked to end, as a database would.
    let service = "echo boot >> boots; trap 'echo asked > goodbye; exit' TERM; trap '' HUP
        echo > /dev/shm/up; while :; do sleep 1; done";
    let set = |new: caged::SandboxBuilder| {
        new.persistent(true)
            .env("KEPT", "yes")
            .init_script("echo init >> boots")
            .service("db", service)
    };
    let sandbox = Fixture::with(isolation, set).await;
    let wait_for_service = "until [ -e /dev/shm/up ]; do sleep 0.1; done";
    sandbox.sh(wait_for_service).await;
    let sum = sandbox.sh("head -c 3M /dev/urandom > big; rm /etc/issue; cksum big").await;
    sandbox.stop().await.unwrap();
    assert_eq!(sandbox.state(), SandboxState::Stopped);
    assert!(matches!(sandbox.command("true").spawn().await, Err(Error::State(_))));

    sandbox.wake().await.unwrap();
    assert!(matches!(sandbox.wake().await, Err(Error::State(_))));
    sandbox.sh(wait_for_service).await;
    assert_eq!(sandbox.sh("! test -e /etc/issue && cksum big").await, sum);
    assert_eq!(sandbox.sh("cat boots goodbye; echo $KEPT").await, "init\nboot\nboot\nasked\nyes\n");
    sandbox.destroy().await.unwrap();
    sandbox.clean_record().await;
    assert_eq!(sandbox.host.sandbox_folders(), 0);
}

pub async fn another_engine_takes_over_what_a_dropped_handle_left(isolation: Isolation) {
    let host = Host::new();
    let sandbox = host.sandbox(isolation).name("kept").persistent(true).create().await.unwrap();
    sh(&sandbox, "echo mine > file; sync").await;
    let other = open_engine(&host.home);
    let error = other.attach("kept").await.unwrap_err();
    assert!(error.to_string().contains("another process"), "{error}");

    drop(sandbox);
    assert_eq!(other.sandbox_info("kept").await.unwrap().state, SandboxState::Stopped);
    // The guest's tasks let go of the folder on the runtime's next turns.
    let sandbox = loop {
        match other.attach("kept").await {
            Err(Error::State(_)) => tokio::time::sleep(Duration::from_millis(10)).await,
            attached => break attached.unwrap(),
        }
    };
    sandbox.wake().await.unwrap();
    assert_eq!(sh(&sandbox, "cat file").await, "mine\n");
    assert_eq!(sandbox.destroy().await.unwrap().status(), SessionStatus::Completed);
}

pub async fn silent_work_is_not_idleness_and_use_ends_a_sleep(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.idle_timeout(IDLE)).await;
    let terminal = sandbox.terminal("main", 24, 80).await.unwrap();
    sandbox.sh("sleep 4").await;
    terminal.write(b"sleep 4; echo > /dev/shm/waited\n").await.unwrap();
    let spin = "until [ -e /dev/shm/waited ]; do sleep 1; done
        (end=$((SECONDS + 4)); while ((SECONDS < end)); do :; done; echo > /done) &";
    assert!(sandbox.command("bash").args(["-c", spin]).output().await.unwrap().status.success());

    let done = sandbox.first(|event| event.data["path"] == "/done").await;
    let asleep = sandbox.first(|event| event.data["state"] == "paused").await;
    assert!(done.session_id == asleep.session_id && done.sequence < asleep.sequence);
    assert_eq!(asleep.data["reason"], "it was idle for 2 s");

    assert_eq!(sandbox.sh("pgrep -c bash").await, "1\n");
    assert!(sandbox.host.engine.sessions_of(sandbox.id()).await.unwrap().len() > 1);
}

pub async fn a_lifetime_ends_even_a_stopped_sandbox(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.lifetime(Duration::from_secs(3))).await;
    // On a slow host its time may be up already.
    let _ = sandbox.stop().await;
    sandbox.destroyed().await;
    assert!(sandbox.info().reason.unwrap().contains("end of the life"));
}

pub async fn a_failed_guest_keeps_a_persistent_disk(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.persistent(true).record_limit_mib(1)).await;
    let flood = "echo mine > file; sync; long=$(printf %0100000d 0)
        for n in $(seq 20); do /bin/true $long; done; sleep 999";
    sandbox.shell(flood).output().await.unwrap_err();
    let info = sandbox.info();
    assert_eq!(info.state, SandboxState::Error);
    assert!(info.reason.unwrap().contains("limit of 1 MiB"));
    sandbox.wake().await.unwrap();
    assert_eq!(sandbox.sh("cat file").await, "mine\n");
}
