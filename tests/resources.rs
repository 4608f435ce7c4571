//! Nothing outlives its sandbox. Counting a process's resources needs a test binary of its own.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

use std::fs;
use std::time::Duration;

use caged::{Engine, Isolation};

#[derive(Debug, PartialEq)]
struct Held {
    descriptors: usize,
    monitor_threads: usize,
    network_threads: usize,
    children: String,
    kvm_mappings: usize,
    tasks: usize,
}

fn held() -> Held {
    let of_threads = |file: &'static str| {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        threads.map(move |thread| fs::read_to_string(thread.path().join(file)).unwrap_or_default())
    };
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    Held {
        descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
        monitor_threads: of_threads("status")
            .filter(|status| status.contains("Seccomp:\t2"))
            .count(),
        network_threads: of_threads("comm").filter(|name| name.contains("caged-egress")).count(),
        children: of_threads("children").collect(),
        kvm_mappings: maps.matches("kvm").count(),
        tasks: tokio::runtime::Handle::current().metrics().num_alive_tasks(),
    }
}

async fn nothing_outlives_a_sandbox(isolation: Isolation) {
    let home = tempfile::TempDir::new().unwrap();
    let engine = Engine::builder().home(home.path()).open().unwrap();
    let cycle = async |destroy: bool| {
        let sandbox = engine.sandbox().isolation(isolation).cpus(1).create().await.unwrap();
        let _running = sandbox.command("sleep").arg("999").spawn().await.unwrap();
        if destroy {
            sandbox.destroy().await.unwrap();
        }
    };
    // Tasks end on the runtime's next turns.
    let settled = async || {
        for _ in 0..1000 {
            if held().tasks == 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        held()
    };

    // The first one makes what all of them share.
    cycle(true).await;
    let before = settled().await;
    cycle(true).await;
    cycle(false).await;
    assert_eq!(settled().await, before);
    assert_eq!((before.children.as_str(), before.kvm_mappings, before.tasks), ("", 0, 0));
}

#[tokio::test]
async fn nothing_outlives_a_container() {
    nothing_outlives_a_sandbox(Isolation::Container).await;
}

#[tokio::test]
#[ignore = "needs KVM"]
async fn nothing_outlives_a_microvm() {
    nothing_outlives_a_sandbox(Isolation::Vm).await;
}
