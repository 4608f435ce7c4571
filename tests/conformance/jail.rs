//! What a jailed monitor is kept from, as the host's `/proc` shows it.

use std::fs;
use std::path::{Path, PathBuf};

use caged::{Health, Isolation, Sandbox, SandboxState};

use crate::fixture::{Fixture, Host, run, sh};

/// Its folder in `/proc`. It is the only process of its name that has the sandbox's disk open.
fn monitor_of(sandbox: &Sandbox) -> Option<PathBuf> {
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let is_monitor =
        |it: &PathBuf| fs::read(it.join("cmdline")).is_ok_and(|it| it == b"caged-monitor\0");
    let has_disk =
        |it: &PathBuf| descriptors(it).iter().any(|(file, _)| file.contains(sandbox.id()));
    processes.filter(is_monitor).find(has_disk)
}

/// What each leads to, and whether it can be written.
fn descriptors(process: &Path) -> Vec<(String, bool)> {
    let describe = |entry: fs::DirEntry| {
        let is_writable = !entry.metadata().ok()?.permissions().readonly();
        Some((fs::read_link(entry.path()).ok()?.display().to_string(), is_writable))
    };
    fs::read_dir(process.join("fd")).into_iter().flatten().flatten().filter_map(describe).collect()
}

/// The host must have Landlock, and control groups of version 2.
pub async fn as_root_a_monitor_has_its_own_descriptors_and_nothing_else(isolation: Isolation) {
    // The first sandbox of a state folder writes the template that later ones start from.
    let sandbox = Fixture::new(isolation).await;
    assert_eq!(sandbox.info().notices, [""; 0]);
    let monitor = monitor_of(&sandbox).unwrap();
    let read = |file| fs::read_to_string(monitor.join(file)).unwrap();

    for line in ["Seccomp:\t2", "NoNewPrivs:\t1", "CapPrm:\t0000000000000000"] {
        assert!(read("status").contains(line), "{line} in {}", read("status"));
    }
    assert!(!read("status").contains("Uid:\t0"));
    for kind in ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"] {
        let of = |process: &Path| fs::read_link(process.join("ns").join(kind)).unwrap();
        assert_ne!(of(&monitor), of(Path::new("/proc/self")));
    }
    assert_eq!((read("mounts").lines().count(), read("environ").as_str()), (1, ""));
    assert_eq!(fs::read_dir(monitor.join("root")).unwrap().count(), 0);

    let group = read("cgroup").trim().replacen("0::", "/sys/fs/cgroup", 1);
    let limit = |file| fs::read_to_string(Path::new(&group).join(file)).unwrap();
    assert_eq!(["memory.max", "pids.max"].map(limit), ["671088640\n", "32\n"]);

    let mut files = descriptors(&monitor);
    files.retain(|(file, _)| file.starts_with('/') && !file.starts_with("/memfd:"));
    files.retain(|(file, _)| file != "/dev/kvm" && !file.ends_with("/pagemap"));
    let is_its_own = |file: &str| file.contains(sandbox.id()) || file.ends_with(".erofs");
    assert!(files.iter().all(|(file, _)| is_its_own(file)), "{files:?}");
    assert_eq!(files.iter().filter(|(_, is_writable)| *is_writable).count(), 1, "{files:?}");

    sandbox.destroy().await.unwrap();
    assert!(!monitor.exists() && !Path::new(&group).exists());
}

pub async fn killing_one_monitor_ends_one_sandbox(isolation: Isolation) {
    let victim = Fixture::new(isolation).await;
    let neighbour = victim.host.sandbox(isolation).create().await.unwrap();
    let monitor = monitor_of(&victim).unwrap();
    let mut kill = std::process::Command::new("sh");
    kill.args(["-c", "kill -KILL $0"]).arg(monitor.file_name().unwrap());
    assert!(kill.status().unwrap().success());

    let error = victim.first_error().await.data;
    assert!(error["message"].as_str().unwrap().contains("jailed monitor was killed"), "{error}");
    let mut events = victim.events();
    while events.next().await.unwrap().is_some() {}
    assert_eq!(victim.info().state, SandboxState::Destroyed);
    assert_eq!(sh(&neighbour, "echo alive").await, "alive\n");
}

/// It starts no VM, so it needs no KVM.
#[tokio::test(flavor = "multi_thread")]
async fn the_doctor_tries_the_jail_that_the_config_asks_for() {
    run(false, ask_the_doctor()).await;
}

async fn ask_the_doctor() {
    let host = Host::new();
    let jail = async || {
        let checks = host.engine.doctor().await.unwrap();
        checks.into_iter().find(|check| check.name == "jail").unwrap()
    };
    assert!(jail().await.detail.starts_with("off"));
    fs::write(host.home.join("config.toml"), "jail = true\n").unwrap();
    let check = jail().await;
    let lacks_a_wall = check.detail.contains("cgroup") || check.detail.contains("Landlock");
    assert!(check.detail == "each monitor is confined" || lacks_a_wall, "{check:?}");
    assert_eq!(check.health == Health::Ok, !lacks_a_wall);
    assert_eq!(host.sandbox_folders(), 0);
}
