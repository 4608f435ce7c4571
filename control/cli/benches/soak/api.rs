//! Has Schemathesis make requests from the OpenAPI document, as the owner of a second account.

use std::process::Command;
use std::{env, fs};

use crate::host::Host;

/// A stream of events never ends, and the key is needed throughout.
const OPTIONS: &str = "-m schemathesis.cli run http://127.0.0.1:7433/v1/openapi.json --no-color \
    --checks not_a_server_error --phases coverage,fuzzing --max-examples 25 --continue-on-failure \
    --request-timeout 60 --suppress-health-check all --warnings off \
    --exclude-path-regex /events$|/account/keys/";

/// Made-up ids reach only the lookup, so the second pass names what the first has made.
const PASSES: [&str; 2] = ["", "[parameters]\n'path.id' = 'last'\n'path.run' = 'last'"];

pub async fn no_request_fails_the_server() -> String {
    let host = Host::new(|_| {});
    let (mut server, _) = host.serve().await;
    let account = host.caged(&["accounts", "create", "acme", "--owner", "owner"]).output().unwrap();
    let header =
        format!("Authorization: Bearer {}", String::from_utf8(account.stdout).unwrap().trim());
    let folder = tempfile::tempdir().unwrap();
    let mut report = String::new();
    for settings in PASSES {
        fs::write(folder.path().join("schemathesis.toml"), settings).unwrap();
        let mut python = Command::new("python3");
        python.args(OPTIONS.split(' ')).args(["--header", &header]).current_dir(&folder);
        let output =
            python.env("PYTHONPATH", env::var_os("CAGED_TEST_FUZZER").unwrap()).output().unwrap();
        let [printed, errors] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(output.status.success(), "{printed}{errors}");
        report += printed.split_once("API Operations").unwrap().1;
    }
    assert!(host.caged(&["serve", "--stop"]).status().unwrap().success());
    assert!(server.0.wait().unwrap().success());
    assert!(!host.log().contains("panicked"), "{}", host.log());
    report
}
