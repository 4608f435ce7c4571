//! The operator's limits, and running into a sandbox's own.

use caged::{Error, Isolation};

use crate::fixture::{Fixture, Host};

pub async fn ceilings_and_capacity_are_the_operators(isolation: Isolation) {
    let host = Host::new();
    let limits = "[limits]\ncpus = 1\nmemory = \"0.5GB\"\ntotal_memory = 600\n";
    std::fs::write(host.home.join("config.toml"), limits).unwrap();
    let error = host.sandbox(isolation).cpus(2).create().await.unwrap_err();
    assert!(error.to_string().contains("--cpus up to 1"), "{error}");

    let first = host.sandbox(isolation).memory_mib(512).create().await.unwrap();
    assert!(matches!(host.sandbox(isolation).create().await, Err(Error::Capacity(_))));
    first.stop().await.unwrap();
    let _second = host.sandbox(isolation).create().await.unwrap();
    assert!(matches!(first.wake().await, Err(Error::Capacity(_))));
}

pub async fn an_out_of_memory_kill_names_the_flag(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.memory_mib(128)).await;
    // The hog is bounded, for a host that has no cgroup to hold it.
    let hog = sandbox.shell("head -c 200M /dev/zero | tail > /dev/null").output().await.unwrap();
    let is_unlimited = sandbox.info().notices.iter().any(|notice| notice.contains("memory"));
    assert_eq!(hog.status.success(), is_unlimited);
    let errors = sandbox.record().await.into_iter().filter(|it| it.data["code"] == "out_of_memory");
    let named = errors.filter(|it| it.data["message"].as_str().unwrap().contains("--memory"));
    assert_eq!(named.count(), usize::from(!is_unlimited));
}

pub async fn a_full_disk_names_the_flag_and_still_boots(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.disk_gib(1)).await;
    // Allocating writes nothing, so it costs the host nothing.
    sandbox.sh("! fallocate -l 2G big").await;
    let error = sandbox.first_error().await.data;
    assert_eq!(error["code"], "disk_full");
    assert!(error["message"].as_str().unwrap().contains("--disk"), "{error}");
    sandbox.stop().await.unwrap();
    sandbox.wake().await.unwrap();
    sandbox.sh("rm big; echo room > file").await;
}
