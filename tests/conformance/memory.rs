//! What only a microVM can do: save its processes, and go on from there.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use caged::{Error, Isolation, Sandbox, SandboxState};
use tokio::io::AsyncReadExt;

use crate::fixture::{Fixture, Host, open_engine, sh};

/// Answers each connection with a count that it keeps nowhere else, and chatters meanwhile.
const SERVER: &str = r#"exec perl -MIO::Socket::INET -e '$| = 1; print "up\n";
    $port = IO::Socket::INET->new(Listen => 9, LocalPort => 7000);
    while ($client = $port->accept) { print "x" x 99999; print $client ++$count; close $client }'"#;

const IDENTITY: &str = "hostname; cat /proc/sys/kernel/random/boot_id; od -N16 /dev/urandom
    getent hosts $(cat /etc/hostname)";

async fn count(sandbox: &Sandbox) -> u32 {
    let mut answer = String::new();
    sandbox.connect(7000).await.unwrap().read_to_string(&mut answer).await.unwrap();
    answer.parse().unwrap()
}

async fn serving(isolation: Isolation) -> Fixture {
    let sandbox = Fixture::with(isolation, |new| new.persistent(true)).await;
    let mut server = sandbox.shell(SERVER).spawn().await.unwrap();
    let mut chatter = server.stdout.take().unwrap();
    tokio::spawn(async move { tokio::io::copy(&mut chatter, &mut tokio::io::sink()).await });
    while sandbox.connect(7000).await.is_err() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(count(&sandbox).await, 2);
    sandbox
}

async fn assert_clock_is_right(sandbox: &Sandbox) {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, theirs, after) = (now(), sh(sandbox, "date +%s").await, now());
    let theirs = theirs.trim().parse().unwrap();
    assert!((before - 1..=after + 1).contains(&theirs), "{theirs} is not in {before}..{after}");
}

/// The last of the memory's parts under `folder`.
fn newest_memory(folder: &Path) -> PathBuf {
    let parts = fs::read_dir(folder.join("memory")).unwrap();
    parts.map(|entry| entry.unwrap().path()).max().unwrap()
}

pub async fn five_forks_answer_from_their_parents_memory_and_diverge(isolation: Isolation) {
    let parent = serving(isolation).await;
    parent.sh("echo parent > file; cat /proc/sys/kernel/random/boot_id").await;
    let forks = parent.fork(5).await.unwrap();
    let mut lines: Vec<_> = parent.sh(IDENTITY).await.lines().map(str::to_owned).collect();
    assert_eq!(count(&parent).await, 3);
    parent.destroy().await.unwrap();

    for (fork, asked) in forks.iter().zip(0..) {
        for expected in 3..=3 + asked {
            assert_eq!(count(fork).await, expected);
        }
        lines.extend(
            sh(fork, &format!("echo {asked} >> file; {IDENTITY}")).await.lines().map(Into::into),
        );
    }
    // The last line of `od` is only the length.
    lines.retain(|line| line != "0000020");
    let distinct: std::collections::BTreeSet<_> = lines.iter().collect();
    assert_eq!(distinct.len(), 6 * 4, "{lines:#?}");

    sh(&forks[4], "sync").await;
    let grandchild = forks[4].fork(1).await.unwrap().remove(0);
    assert_eq!(count(&grandchild).await, 8);
    grandchild.stop().await.unwrap();
    // As a crash in its destruction would leave it: with only the layers that it shares.
    let disk = parent.host.home.join("sandboxes").join(grandchild.id()).join("disk");
    let mut layers: Vec<_> = fs::read_dir(disk).unwrap().map(|it| it.unwrap().path()).collect();
    layers.sort();
    let [.., shared, live, _base] = &layers[..] else { panic!("{layers:?}") };
    let before = fs::remove_file(live).and_then(|()| fs::read(shared)).unwrap();
    grandchild.wake().await.unwrap();
    assert_eq!(sh(&grandchild, "echo >> other; sync; cat file").await, "parent\n4\n");
    assert!(fs::read(shared).unwrap() == before);

    let engine = &parent.host.engine;
    sh(&forks[0], "pkill perl; while pgrep perl; do sleep 0.1; done").await;
    forks[0].destroy().await.unwrap();
    engine.verify(forks[0].id()).await.unwrap();
    let events = engine.events(forks[0].id(), 0, u32::MAX).await.unwrap();
    let server = events.iter().find(|event| event.data["argv"][0] == "perl").unwrap();
    assert_eq!(
        (&events[0].data["forked_from"], &server.data["resumed"]),
        (&parent.id().into(), &true.into())
    );
    assert!(events.iter().any(|it| it.data["start"] == server.sequence && it.data["signal"] == 15));
    assert!(events.iter().any(|event| event.data["path"] == "/workspace/file"));
    assert!(events.iter().all(|it| it.data["path"] != "/etc/hosts" && it.data["code"].is_null()));
}

pub async fn a_second_sandbox_is_restored_from_the_first_ones_template(isolation: Isolation) {
    let first = Fixture::new(isolation).await;
    let own = first.sh(&format!("echo mine > file; {IDENTITY}")).await;
    let templates = first.host.home.join("booted");
    let template = fs::read_dir(&templates).unwrap().next().unwrap().unwrap().path();
    // Long enough for a stale clock to show.
    tokio::time::sleep(Duration::from_secs(4)).await;

    let second = first.host.sandbox(isolation).create().await.unwrap();
    assert_eq!(second.start_times().rootfs, Duration::ZERO);
    assert_clock_is_right(&second).await;
    let other = sh(&second, &format!("! test -e file && {IDENTITY}")).await;
    assert_eq!(own.lines().zip(other.lines()).filter(|(a, b)| a == b).count(), 1, "{own}{other}");

    // Those that run on it have it mapped, so it is replaced and not cut.
    let memory = newest_memory(&template);
    fs::remove_file(&memory).and_then(|()| fs::write(&memory, "short")).unwrap();
    let third = first.host.sandbox(isolation).create().await.unwrap();
    assert_ne!(third.start_times().rootfs, Duration::ZERO);
    assert_ne!(newest_memory(&template), memory);
    assert_eq!(first.sh("cat file").await, "mine\n");
}

pub async fn a_memory_snapshot_that_is_refused_still_has_its_files(isolation: Isolation) {
    let sandbox = serving(isolation).await;
    let (engine, home) = (&sandbox.host.engine, &sandbox.host.home);
    // More saves than stay parts of their own, of the memory and of the disk.
    let mut sizes = Vec::new();
    for turn in 0..18 {
        sandbox.write_file(format!("file{turn}"), "written").await.unwrap();
        sandbox.sh("sync").await;
        let taken = sandbox.snapshot().memory(true).name("warm").create().await.unwrap();
        sizes.push(
            fs::metadata(newest_memory(&home.join("snapshots").join(taken.id))).unwrap().len(),
        );
    }
    let whole = fs::read_dir(home.join("booted")).unwrap().next().unwrap().unwrap().path();
    let whole = fs::metadata(newest_memory(&whole)).unwrap().len();
    assert!(sizes[1..].iter().all(|size| *size < whole / 2), "{sizes:?} beside {whole}");
    sandbox.destroy().await.unwrap();

    let from = async || engine.sandbox_from("warm").await.unwrap();
    let child = from().await.create().await.unwrap();
    assert_eq!(count(&child).await, 3);
    let all_files = "echo 3 > /proc/sys/vm/drop_caches; cat file* | wc -c";
    assert_eq!(sh(&child, all_files).await, "126\n");
    child.destroy().await.unwrap();

    let error = from().await.cpus(2).create().await.unwrap_err();
    assert!(error.to_string().contains("other processors"), "{error}");
    let id = engine.snapshot_info("warm").await.unwrap().id;
    let memory = newest_memory(&home.join("snapshots").join(id));
    File::options().write(true).open(memory).unwrap().set_len(5000).unwrap();
    let error = from().await.create().await.unwrap_err();
    assert!(matches!(&error, Error::Snapshot(why) if why.contains("cut short")), "{error:?}");
    assert_eq!(
        sh(&from().await.files_only(true).create().await.unwrap(), all_files).await,
        "126\n"
    );
}

pub async fn a_long_sleep_and_a_suspension_keep_the_processes(isolation: Isolation) {
    let sandbox = serving(isolation).await;
    let Host { home, engine, .. } = &sandbox.host;
    let config = "[snapshots]\npage_out_after = 1\n[limits]\ntotal_memory = 256";
    fs::write(home.join("config.toml"), config).unwrap();
    sandbox.sleep().await.unwrap();
    while !sandbox.info().is_paged_out {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let in_its_place = sandbox.host.sandbox(isolation).declare().await.unwrap();
    assert!(matches!(sandbox.wake().await, Err(Error::Capacity(_))));
    drop(in_its_place);
    sandbox.wake().await.unwrap();
    assert_eq!(count(&sandbox).await, 3);
    assert_clock_is_right(&sandbox).await;

    sandbox.sh("echo unsynced > file").await;
    sandbox.suspend().await.unwrap();
    let id = sandbox.id().to_owned();
    assert_eq!(engine.sandbox_info(&id).await.unwrap().suspended, Some(SandboxState::Running));
    let host = sandbox.into_host();
    tokio::time::sleep(Duration::from_secs(4)).await;
    let sandbox = open_engine(&host.home).attach(&id).await.unwrap();
    sandbox.unsuspend().await.unwrap();
    assert_eq!(count(&sandbox).await, 4);
    assert_clock_is_right(&sandbox).await;

    sandbox.sleep().await.unwrap();
    sandbox.suspend().await.unwrap();
    sandbox.unsuspend().await.unwrap();
    assert_eq!(sandbox.state(), SandboxState::Paused);
    sandbox.wake().await.unwrap();
    assert_eq!(count(&sandbox).await, 5);

    sandbox.suspend().await.unwrap();
    fs::remove_file(newest_memory(&host.home.join("sandboxes").join(&id))).unwrap();
    sandbox.wake().await.unwrap();
    assert!(sandbox.info().notices.iter().any(|it| it.contains("not its processes")));
    assert_eq!(sh(&sandbox, "cat file; pgrep -c perl || true").await, "unsynced\n0\n");
}
