//! Snapshots of files: what they keep, where they restore, and how many may be had.

use std::fs::{self, File};
use std::process::Command;

use caged::{Error, Isolation, Network, Sandbox, SandboxState, Trigger};

use crate::fixture::{Fixture, Host, sh};

/// The `x` of extended attributes, as the image has no tool for them.
const CHANGE: &str = r#"
rm /etc/issue; rm -r /usr/share/dpkg; mv /etc/skel /etc/moved; echo more >> /etc/debian_version
rm -r /etc/apt; mkdir /etc/apt; echo only > /etc/apt/only
mkdir -p d/e; echo one > d/e/file; ln d/e/file hard; ln -s d/nowhere soft; mkfifo pipe
chown -h 1234:5678 soft d/e; chmod 4751 hard; echo odd > .wh.odd; head -c 300K /dev/urandom > big
perl -e 'syscall(188, my $p = "big", my $n = "user.note", my $v = "kept", 4, 0) == 0 or die $!'
touch -d @1000000000 big"#;

const DESCRIBE: &str = r#"
ls -A /etc/apt /etc/moved; ls -d /etc/issue /usr/share/dpkg /etc/skel 2>/dev/null
find . -mindepth 1 \( -type d -printf '%p %m %U:%G\n' -o -printf '%p %y %m %U:%G %n %l\n' \) | sort
cksum big hard .wh.odd /etc/debian_version /etc/passwd; stat -c %Y big
perl -e 'syscall(191, my $p = "big", my $n = "user.note", $v = " " x 4, 4); print $v'"#;

async fn from(host: &Host, snapshot: &str, isolation: Isolation) -> Sandbox {
    let builder = host.engine.sandbox_from(snapshot).await.unwrap();
    builder.isolation(isolation).network(Network::None).create().await.unwrap()
}

pub async fn a_restore_undoes_all_that_came_after_and_spares_the_processes(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let engine = &sandbox.host.engine;
    sandbox.sh("echo early > early").await;
    sandbox.snapshot().create().await.unwrap();
    sandbox.sh(&format!("set -e; rm early; {CHANGE}")).await;
    let saved = sandbox.sh(DESCRIBE).await;
    assert!(saved.ends_with("kept") && saved.contains("./hard f 4751 0:0 2"), "{saved}");
    let snapshot = sandbox.snapshot().name("good").description("a note").create().await.unwrap();
    assert_eq!((snapshot.trigger, snapshot.has_memory), (Trigger::Manual, false));

    let later = "rm -r d big /etc/passwd; echo new > new; echo back > /etc/issue; echo x >> hard
        sleep 999 >/dev/null 2>&1 &";
    sandbox.sh(later).await;
    engine.restore_snapshot("good", &sandbox).await.unwrap();
    assert_eq!(sandbox.sh(DESCRIBE).await, saved);
    assert_eq!(sandbox.sh("pgrep -c sleep").await, "1\n");
    let record = sandbox.clean_record().await;
    assert!(record.0.iter().any(|event| event.data["restored"] == snapshot.id));

    // It outlasts its sandbox, and a child outlasts it.
    sandbox.destroy().await.unwrap();
    let child = from(&sandbox.host, "good", isolation).await;
    engine.delete_snapshot("good").await.unwrap();
    assert_eq!(sh(&child, DESCRIBE).await, saved);
    assert_eq!(sh(&child, "cat /etc/hostname").await.trim(), child.id().replace('_', "-"));
    assert_eq!(child.info().forked_from, Some(snapshot.id));
}

/// It is listed for microVMs, since it needs both.
pub async fn files_cross_between_the_isolations(_: Isolation) {
    let host = Host::new();
    for (first, second) in
        [(Isolation::Container, Isolation::Vm), (Isolation::Vm, Isolation::Container)]
    {
        let sandbox = host.sandbox(first).create().await.unwrap();
        let saved = sh(&sandbox, &format!("set -e; {CHANGE}\nset +e; {DESCRIBE}")).await;
        let id = sandbox.snapshot().create().await.unwrap().id;
        assert_eq!(sh(&from(&host, &id, second).await, DESCRIBE).await, saved, "from a {first}");
    }
}

pub async fn an_archive_holds_no_deleted_file_and_opens_on_another_host(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.env("PLAIN", "not-for-export")).await;
    // More snapshots than stay layers of their own.
    for turn in 0..18 {
        sandbox.sh(&format!("rm -f gone*; echo deleted-since > gone{turn}")).await;
        sandbox.snapshot().create().await.unwrap();
    }
    let saved = sandbox.sh(&format!("set -e; rm gone*; {CHANGE}\nset +e; {DESCRIBE}")).await;
    sandbox.snapshot().name("work").create().await.unwrap();
    let path = sandbox.host.scratch.path().join("work.tar.gz");
    sandbox.host.engine.export_snapshot("last", File::create(&path).unwrap()).await.unwrap();
    let contents = Command::new("tar").arg("-xzOf").arg(&path).output().unwrap();
    let text = String::from_utf8_lossy(&contents.stdout);
    assert!(contents.status.success() && text.contains("one\n"));
    assert!(!text.contains("deleted-since") && !text.contains("not-for-export"));

    let other = Host::new();
    let imported = other.engine.import_snapshot(File::open(&path).unwrap(), None).await.unwrap();
    assert_eq!((imported.name.as_deref(), imported.trigger), (Some("work"), Trigger::Import));
    assert_eq!(sh(&from(&other, "work", isolation).await, DESCRIBE).await, saved);

    let whole = fs::read(&path).unwrap();
    for bad in [whole[..whole.len() - 4].to_vec(), b"not an archive".to_vec(), Vec::new()] {
        let error =
            other.engine.import_snapshot(std::io::Cursor::new(bad), None).await.unwrap_err();
        assert!(matches!(error, Error::Invalid(_)), "{error:?}");
    }
    assert_eq!(fs::read_dir(other.home.join("snapshots")).unwrap().count(), 1);
}

pub async fn automatic_snapshots_make_room_and_manual_ones_stay(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let (engine, home) = (&sandbox.host.engine, &sandbox.host.home);
    fs::write(home.join("config.toml"), "[snapshots]\nper_sandbox = 2\nper_account = \"2MB\"")
        .unwrap();
    let triggers = async || {
        let all = engine.snapshots_of(sandbox.id()).await.unwrap();
        all.into_iter().map(|it| it.trigger).collect::<Vec<_>>()
    };
    for _ in 0..3 {
        sandbox.sleep().await.unwrap();
        sandbox.wake().await.unwrap();
    }
    sandbox.sh("echo asleep > file").await;
    sandbox.sleep().await.unwrap();
    assert_eq!(triggers().await, [Trigger::Pause; 2]);
    sandbox.snapshot().name("asleep").create().await.unwrap();
    assert_eq!(sh(&from(&sandbox.host, "asleep", isolation).await, "cat file").await, "asleep\n");
    sandbox.wake().await.unwrap();

    sandbox.sh("head -c 3M /dev/urandom > big").await;
    let error = sandbox.snapshot().create().await.unwrap_err();
    assert!(error.to_string().contains("per_account"), "{error}");
    assert_eq!(triggers().await, [Trigger::Manual, Trigger::Pause]);
    sandbox.sh("rm big").await;
    sandbox.snapshot().create().await.unwrap();
    let error = sandbox.snapshot().create().await.unwrap_err();
    assert!(error.to_string().contains("per_sandbox"), "{error}");

    sandbox.sleep().await.unwrap();
    assert_eq!(
        (sandbox.state(), triggers().await),
        (SandboxState::Paused, vec![Trigger::Manual; 2])
    );
    sandbox.wake().await.unwrap();
    assert_eq!(sandbox.first_error().await.data["code"], "snapshot_failed");
    let stranger = engine.as_owner("other", "owner");
    assert!(matches!(stranger.sandbox_from("asleep").await, Err(Error::NotFound(_))));
}

pub async fn a_damaged_snapshot_changes_nothing(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    sandbox.sh("head -c 100K /dev/urandom > file").await;
    let id = sandbox.snapshot().create().await.unwrap().id;
    sandbox.sh("echo mine > file").await;
    let folder = sandbox.host.home.join("snapshots").join(&id).join("files");
    let layer = fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&layer).unwrap();
    let middle = bytes.len() - 50_000;
    bytes[middle] ^= 1;
    for (bytes, cause) in [(&bytes[..], "damaged"), (&bytes[..middle], "cut short")] {
        fs::write(&layer, bytes).unwrap();
        let error = sandbox.host.engine.restore_snapshot(&id, &sandbox).await.unwrap_err();
        assert!(matches!(&error, Error::Snapshot(why) if why.contains(cause)), "{error:?}");
        assert_eq!(sandbox.sh("cat file").await, "mine\n");
    }
}

pub async fn a_containers_fork_has_its_files_and_says_so(isolation: Isolation) {
    let set = |new: caged::SandboxBuilder| {
        new.env("KEPT", "yes").init_script("echo init >> log").service("db", "echo boot >> log")
    };
    let booted = |count| format!("until [ $(wc -l < log) = {count} ]; do sleep 0.1; done");
    let sandbox = Fixture::with(isolation, set).await;
    sandbox.sh(&booted(2)).await;
    for fork in sandbox.fork(2).await.unwrap() {
        let seen = sh(&fork, &format!("{}; cat log; echo $KEPT", booted(3))).await;
        assert_eq!(seen, "init\nboot\nboot\nyes\n");
        assert!(fork.info().notices.iter().any(|it| it.contains("not its processes")));
    }
    let error = sandbox.snapshot().memory(true).create().await.unwrap_err();
    assert!(matches!(error, Error::Unsupported(_)), "{error:?}");
    assert!(matches!(sandbox.fork(0).await, Err(Error::Invalid(_))));

    fs::write(sandbox.host.home.join("config.toml"), "[limits]\ntotal_memory = 600").unwrap();
    assert!(matches!(sandbox.fork(2).await, Err(Error::Capacity(_))));
    assert_eq!(sandbox.host.engine.sandboxes().await.unwrap().len(), 1);
}

pub async fn a_cached_init_script_runs_once(isolation: Isolation) {
    let host = Host::new();
    let stamp = async |variable| {
        let script = "head -c 8 /dev/urandom | od > stamp";
        let new = host.sandbox(isolation).env("V", variable).init_script(script).cache_setup(true);
        let sandbox = new.service("once", "echo up >> up").create().await.unwrap();
        let seen = sh(&sandbox, "until [ -s up ]; do sleep 0.1; done; cat stamp up").await;
        sandbox.destroy().await.unwrap();
        seen
    };
    let first = stamp("1").await;
    assert_eq!(stamp("1").await, first);
    assert_ne!(stamp("2").await, first);
    assert_eq!(host.engine.snapshots().await.unwrap(), []);
    let refused = host.sandbox(isolation).cache_setup(true).create().await;
    assert!(matches!(refused, Err(Error::Invalid(_))));
}
