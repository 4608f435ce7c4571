//! The operator's settings, TLS, and the files that a server leaves.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use caged::{Engine, Isolation};
use caged_server::{Error, Options, Server};
use serde_json::{Value, json};

use crate::fixture::{Client, Host, eventually, http};

#[tokio::test]
async fn a_wrong_setting_names_its_line() {
    for (config, words) in [
        ("[server]\r\n\r\nlisen = 80", "line 3: unknown field `lisen`"),
        ("\u{feff}[server]\nlisten = 'here'", "line 2: give an address and a port"),
        ("[server]\npublic_url = 'example.com'", "line 2: give one with no path"),
        ("[limits]\nmemory = 'lots'", "line 2: give a whole number of MiB"),
        ("[server]\ntls_cert = 'cert.pem'", "both tls_cert and tls_key"),
    ] {
        let error = Host::start(Host::home(config), Isolation::Container).await.err().unwrap();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_server_has_the_folder_and_keeps_its_client_file_working() {
    let host = Host::new("").await;
    let engine = Engine::builder().home(host.home.path()).open().unwrap();
    assert!(matches!(
        Server::start(engine, Options::default()).await,
        Err(Error::AlreadyRunning(_))
    ));

    let path = host.home.path().join("client.json");
    let read = || serde_json::from_slice::<Value>(&std::fs::read(&path).unwrap()).unwrap();
    assert_eq!(read(), json!({ "api_url": host.client.url, "api_key": host.client.key }));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let key = &host.client.get("account/keys").await[0]["id"];
    host.client.ok(&format!("DELETE account/keys/{}", key.as_str().unwrap()), Value::Null).await;
    let renewed =
        eventually(async || Some(read()["api_key"].clone()).filter(|key| *key != host.client.key))
            .await;
    assert_eq!(host.client.with_key(renewed.as_str().unwrap()).get("account").await["id"], "local");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wildcard_certificate_serves_the_api_and_previews() {
    let home = Host::home(
        "[server]\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'\npreview_domain = 'p.localhost'",
    );
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
        -addext subjectAltName=DNS:localhost,DNS:*.p.localhost -addext basicConstraints=CA:false \
        -keyout key.pem -out cert.pem";
    let made = Command::new("openssl").args(make.split_whitespace()).current_dir(&home).output();
    assert!(made.unwrap().status.success());
    let root =
        reqwest::Certificate::from_pem(&std::fs::read(home.path().join("cert.pem")).unwrap());
    let root = root.unwrap();
    let host = Host::start(home, Isolation::Container).await.unwrap();
    let trusting = || http().tls_certs_only([root.clone()]);

    let client = Client { http: trusting().build().unwrap(), ..host.client.clone() };
    assert!(client.url.starts_with("https://localhost:"));
    let sandbox = client.create(json!({})).await;
    let port =
        client.ok(&format!("POST {sandbox}/ports/80/protect"), json!({ "password": "" })).await;
    let url: reqwest::Url = port["preview_url"].as_str().unwrap().parse().unwrap();
    let browser = trusting().resolve(url.domain().unwrap(), ([127, 0, 0, 1], 0).into()).build();
    let answer = browser.unwrap().get(url).send().await.unwrap().text().await.unwrap();
    assert_eq!(answer, "Caged: nothing listens on port 80.\n");
    host.end().await;
}
