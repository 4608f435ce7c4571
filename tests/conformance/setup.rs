//! Init scripts and services that fail.

use std::sync::Mutex;

use caged::{Error, Isolation, Progress, SandboxState};

use crate::fixture::{Fixture, Host};

pub async fn a_failed_init_script_shows_its_output_and_leaves_its_record(isolation: Isolation) {
    let host = Host::new();
    let script = "echo one; echo two >&2; (exit 7); echo three";
    let error = host.sandbox(isolation).persistent(true).init_script(script).create().await;
    let Err(Error::Setup { message, output, .. }) = error else { panic!("{error:?}") };
    assert_eq!([message, output], ["init_script failed with exit code 7", "one\ntwo"]);
    assert_eq!(host.sandbox_folders(), 0);
    let events = host.engine.events("last", 0, 100).await.unwrap();
    assert!(events.iter().any(|event| event.data["code"] == "setup_failed"));
    assert_eq!(host.engine.sandbox_info("last").await.unwrap().state, SandboxState::Destroyed);
}

pub async fn deferred_setup_can_be_mended_and_a_failed_service_is_an_event(isolation: Isolation) {
    let set = |new: caged::SandboxBuilder| {
        new.defer_setup(true).init_script("cat needed").service("web", "echo no port; exit 3")
    };
    let sandbox = Fixture::with(isolation, set).await;
    assert!(matches!(sandbox.finish_setup(|_| {}).await, Err(Error::Setup { .. })));
    sandbox.write_file("needed", "here\n").await.unwrap();

    let lines = Mutex::new(Vec::new());
    let report = |progress: Progress<'_>| lines.lock().unwrap().push(format!("{progress:?}"));
    sandbox.finish_setup(report).await.unwrap();
    assert_eq!(*lines.lock().unwrap(), [r#"Step("Running init_script")"#, r#"Output("here")"#]);
    assert!(matches!(sandbox.finish_setup(|_| {}).await, Err(Error::State(_))));

    let failure = sandbox.first(|event| event.data["code"] == "service_failed").await.data;
    assert_eq!(failure["message"], "the service web ended with exit code 3");
    assert_eq!(failure["console"], "no port");
}

pub async fn destroying_a_pending_sandbox_ends_its_setup(isolation: Isolation) {
    let host = Host::new();
    let pending = host.sandbox(isolation).init_script("sleep 999").declare().await.unwrap();
    let sandbox = host.engine.attach(&pending.info().id).await.unwrap();
    let destroy = async {
        let mut events = sandbox.events();
        while events.next().await.unwrap().unwrap().data["argv"][0] != "sleep" {}
        assert!(matches!(sandbox.command("true").spawn().await, Err(Error::State(_))));
        sandbox.destroy().await.unwrap();
    };
    assert!(matches!(tokio::join!(pending.start(), destroy).0, Err(Error::Ended(_))));
    assert_eq!(host.sandbox_folders(), 0);
}
