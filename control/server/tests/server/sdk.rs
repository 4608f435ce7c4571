//! PyPI's `caged-sdk`, unmodified, against the server.

use std::env;

use caged::Isolation;
use tokio::process::Command;

use crate::fixture::Host;

#[tokio::test(flavor = "multi_thread")]
async fn the_published_python_sdk_works() {
    run("test_sdk.py").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn its_alert_and_notification_calls_work() {
    run("test_alerts.py").await;
}

async fn run(file: &str) {
    let sdk = env::var_os("CAGED_TEST_SDK").expect("`cargo xtask test` installs the SDK");
    let host = Host::start(Host::home(""), Isolation::Container).await.unwrap();
    let mut python = Command::new("python3");
    python.arg(format!("{}/../../tests/sdk/{file}", env!("CARGO_MANIFEST_DIR")));
    python
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| name == "PATH"))
        .env("PYTHONPATH", sdk);
    python.env("CAGED_API_URL", &host.client.url).env("CAGED_API_KEY", &host.client.key);
    let output = python.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    host.end().await;
}
