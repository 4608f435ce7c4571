//! SDKs against the server: PyPI's `caged-sdk`, unmodified, and ours, as installed packages.

use std::path::{Path, PathBuf};
use std::{env, fs};

use caged::Isolation;
use serde_json::Value;
use tokio::process::Command;

use crate::fixture::Host;

#[tokio::test(flavor = "multi_thread")]
async fn the_published_python_sdk_works() {
    run_published("test_sdk.py").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn its_alert_and_notification_calls_work() {
    run_published("test_alerts.py").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn our_python_sdk_works_both_blocking_and_awaited() {
    let mut python = command("python3");
    python.env("PYTHONPATH", installed("CAGED_TEST_CLIENTS").join("python"));
    run(python.arg(checkout("sdk/python/tests/test_client.py"))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn our_typescript_sdk_works() {
    let mut node = command("node");
    run(node.arg(installed("CAGED_TEST_CLIENTS").join("typescript/client.test.mjs"))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn our_sdks_are_built_from_the_document_that_is_served() {
    let host = Host::new("").await;
    let served = host.client.get("openapi.json").await;
    host.end().await;
    let fresh = Path::new(env!("CARGO_TARGET_TMPDIR")).join("openapi.json");
    fs::write(&fresh, format!("{served:#}\n")).unwrap();
    let kept = fs::read(checkout("sdk/openapi.json")).unwrap();
    let kept: Value = serde_json::from_slice(&kept).unwrap();
    assert!(kept == served, "the API has changed; copy {} into sdk/", fresh.display());
}

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn installed(variable: &str) -> PathBuf {
    env::var_os(variable).expect("`cargo xtask test` installs the SDKs").into()
}

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env::vars_os().filter(|(name, _)| name == "PATH"));
    command
}

async fn run_published(file: &str) {
    let mut python = command("python3");
    python.env("PYTHONPATH", installed("CAGED_TEST_SDK"));
    run(python.arg(checkout("tests/sdk").join(file))).await;
}

async fn run(tests: &mut Command) {
    let host = Host::start(Host::home(""), Isolation::Container).await.unwrap();
    tests.env("CAGED_API_URL", &host.client.url).env("CAGED_API_KEY", &host.client.key);
    let output = tests.output().await.unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
    host.end().await;
}
