//! Snapshots, forks, and what a restart keeps.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use caged::Isolation;
use caged_server::{Plan, Scope};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{Client, Host, SHARED, small};

impl Client {
    /// Takes a snapshot, and returns its path.
    async fn snapshot(&self, sandbox: &str, settings: Value) -> String {
        let (status, made) = self.call(&format!("POST {sandbox}/snapshots"), settings).await;
        assert_eq!(status, 201, "{made}");
        format!("snapshots/{}", made["id"].as_str().unwrap())
    }

    async fn download(&self, snapshot: &str) -> Vec<u8> {
        let answer = self.request(&format!("GET {snapshot}/download/content")).send().await;
        answer.unwrap().error_for_status().unwrap().bytes().await.unwrap().into()
    }

    async fn import(&self, archive: Vec<u8>) -> (u16, Value) {
        let answer = self.request("POST snapshots").body(archive).send().await.unwrap();
        (answer.status().as_u16(), answer.json().await.unwrap())
    }
}

fn path_of(sandbox: &Value) -> String {
    format!("sandboxes/{}", sandbox["id"].as_str().unwrap())
}

fn gunzip(archive: &[u8]) -> Vec<u8> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(archive).unwrap();
    let output =
        Command::new("gunzip").stdin(Stdio::from(file.reopen().unwrap())).output().unwrap();
    assert!(output.status.success());
    output.stdout
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_is_restored_started_from_and_hidden_from_others() {
    let host = Host::new(SHARED).await;
    let owner = host.owner("acme", Plan::Unlimited);
    let (client, colleague) = (host.member("acme", "maker"), host.member("acme", "colleague"));
    let sandbox = client.create(json!({ "env": { "A": "saved" }, "timeout": 77 })).await;
    client.sh(&sandbox, "echo one > file").await;
    let name = "a \"b\"; c/ü";
    let snapshot = client.snapshot(&sandbox, json!({ "name": name, "description": null })).await;
    let listed = client.get(&format!("{sandbox}/snapshots")).await;
    assert_eq!(listed, json!([owner.get(&snapshot).await]));
    let fields = ["name", "description", "status", "trigger"].map(|field| &listed[0][field]);
    assert_eq!(fields, [name, "", "completed", "manual"]);
    let in_memory = json!({ "memory": true });
    client.refused(&format!("POST {sandbox}/snapshots"), in_memory, 422, "files only").await;

    let restore = format!("POST {snapshot}/restore");
    client.refused(&restore, Value::Null, 400, "target_sandbox_id").await;
    for key in ["target_sandbox_id", "sandbox_id"] {
        client.sh(&sandbox, "echo two > file; touch new").await;
        let answer = client.ok(&restore, json!({ key: listed[0]["sandbox_id"] })).await;
        assert_eq!(answer, json!({ "status": "restored" }));
        assert_eq!(client.sh(&sandbox, "ls; cat file").await, "file\none\n");
    }

    let from = json!({ "from_snapshot": listed[0]["id"], "memory_mb": 300 });
    let child = client.ok("POST sandboxes", from.clone()).await;
    let settings = ["cpus", "memory_mb", "timeout", "network_mode", "forked_from"];
    assert_eq!(json!(settings.map(|it| &child[it])), json!([1, 300, 77, "none", listed[0]["id"]]));

    assert_eq!(colleague.get("snapshots").await, json!([]));
    colleague.refused("POST sandboxes", from, 404, "no snapshot").await;
    for line in ["GET @", "DELETE @", "GET @/download", "GET @/download/content", "POST @/restore"]
    {
        colleague.refused(&line.replace('@', &snapshot), Value::Null, 404, "no snapshot").await;
    }
    let theirs = colleague.get(&colleague.create(json!({})).await).await;
    client.refused(&restore, json!({ "target_sandbox_id": theirs["id"] }), 404, "sandbox").await;

    assert_eq!(client.call(&format!("DELETE {snapshot}"), Value::Null).await.0, 204);
    assert_eq!(client.sh(&path_of(&child), "cat file; echo $A").await, "one\nsaved\n");
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_archive_is_bound_by_the_quota_and_not_trusted() {
    let host = Host::new(&format!("{SHARED}[snapshots]\nper_account = '40MB'")).await;
    let (client, tenant) = (&host.client, host.owner("acme", Plan::Pro));
    let sandbox = client.create(json!({})).await;
    let fill = "head -c 34000000 /dev/zero > zeros; head -c 300000 /dev/urandom > noise";
    let sums = client.sh(&sandbox, &format!("{fill}; cksum *")).await;
    let snapshot = client.snapshot(&sandbox, json!({ "name": "kept" })).await;
    let link = client.get(&format!("{snapshot}/download")).await;
    let url = format!("/v1/{snapshot}/download/content");
    assert_eq!(link, json!({ "url": url, "expires_in_seconds": 3600 }));

    // It is longer than any other request may be.
    let tar = gunzip(&client.download(&snapshot).await);
    let (status, imported) = tenant.import(tar.clone()).await;
    assert_eq!((status, &imported["name"]), (201, &json!("kept")), "{imported}");
    let child = tenant.create(json!({ "from_snapshot": "kept" })).await;
    assert_eq!(tenant.sh(&child, "cksum *").await, sums);

    let (status, problem) = tenant.import([tar.as_slice(), &tar].concat()).await;
    assert!(status == 409 && problem.to_string().contains("per_account"), "{problem}");
    for wrong in [vec![], b"no archive".to_vec(), tar[..tar.len() / 2].to_vec()] {
        assert_eq!(tenant.import(wrong).await.0, 400);
    }
    let mut cut = tokio::net::TcpStream::connect(&client.url["http://".len()..]).await.unwrap();
    let head = "POST /v1/snapshots HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\nAuthorization:";
    let request = [format!("{head} Bearer {}\r\n\r\n", tenant.key).as_bytes(), &[0; 1024]].concat();
    cut.write_all(&request).await.unwrap();
    cut.shutdown().await.unwrap();
    let _ = cut.read_to_end(&mut Vec::new()).await;
    assert_eq!(tenant.get("snapshots").await.as_array().unwrap().len(), 1);

    let (mut forged, template) = (tar, b"\"minimal\"");
    let at = forged.windows(template.len()).position(|it| it == template).unwrap();
    forged[at..][..template.len()].copy_from_slice(b"\"a.b/c:1\"");
    assert_eq!(tenant.import(forged).await.1["template"], "a.b/c:1");
    let from = small(json!({ "from_snapshot": "last" }));
    tenant.refused("POST sandboxes", from, 403, "ask its operator").await;

    let parts = files_under(&host.home.path().join(&snapshot)).into_iter();
    let layer = parts.max_by_key(|part| part.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&layer).unwrap();
    let late = bytes.len() - 100;
    bytes[late] ^= 0xff;
    fs::remove_file(&layer).and_then(|()| fs::write(&layer, bytes)).unwrap();
    let problem = client.refused(&format!("GET {url}"), Value::Null, 422, "damaged").await;
    assert_eq!(problem["reason"]["code"], "snapshot_refused");
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn forks_count_against_the_plan_and_end_with_their_parents_life() {
    let host = Host::new(SHARED).await;
    let client = host.owner("acme", Plan::Pro);
    let sandbox = client.create(json!({})).await;
    client.sh(&sandbox, "echo kept > file").await;
    let fork = format!("POST {sandbox}/fork");
    client.refused(&fork, json!({ "count": 5 }), 403, "5 at once").await;
    let forks = client.ok(&fork, json!({ "count": 4 })).await;
    for fork in forks.as_array().unwrap() {
        assert_eq!(format!("sandboxes/{}", fork["forked_from"].as_str().unwrap()), sandbox);
        assert!(fork["expires_at"].is_string(), "{fork}");
        assert!(fork["notices"].to_string().contains("not its processes"), "{fork}");
        assert_eq!(client.sh(&path_of(fork), "cat file; rm file").await, "kept\n");
    }
    client.refused(&fork, Value::Null, 403, "5 at once").await;
    client.snapshot(&sandbox, json!({})).await;
    client.refused("POST sandboxes", json!({ "from_snapshot": "last" }), 403, "5 at once").await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_operator_mounts_a_folder_or_forks_a_sandbox_that_has_one() {
    let (host, folder) = (Host::new("").await, tempfile::tempdir().unwrap());
    let mounted = |host: &Path| json!({ "mounts": [{ "host": host, "guest": "/data" }] });
    let others = [host.member("local", "dev"), host.key("local", "operator", Scope::Sandbox)];
    for client in &others {
        client.refused("POST sandboxes", mounted(folder.path()), 403, "only the operator").await;
    }
    host.client.refused("POST sandboxes", mounted("data".as_ref()), 400, "absolute").await;
    let misspelt = json!({ "mounts": [{ "host": "/srv", "guest": "/data", "readonly": true }] });
    host.client.refused("POST sandboxes", misspelt, 400, "read_only").await;

    let sandbox = host.client.create(mounted(folder.path())).await;
    let fork = format!("POST {sandbox}/fork");
    others[1].refused(&fork, Value::Null, 403, "only the operator").await;
    host.client
        .sh(&path_of(&host.client.ok(&fork, Value::Null).await[0]), "echo hi > /data/a")
        .await;
    assert_eq!(fs::read_to_string(folder.path().join("a")).unwrap(), "hi\n");
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_brings_each_container_back_as_it_was_or_says_why_not() {
    let host = Host::new("").await;
    let running = host.client.create(json!({ "services": { "a": "echo up >> boots" } })).await;
    let (asleep, stopped) =
        (host.client.create(json!({})).await, host.client.create(json!({})).await);
    host.client.sh(&running, "until [ -s boots ]; do sleep 0.1; done").await;
    host.client.ok(&format!("POST {asleep}/pause"), Value::Null).await;
    host.client.ok(&format!("POST {stopped}/stop"), Value::Null).await;
    let idle = host.client.create(json!({ "timeout": 1 })).await;
    host.client.await_status(&idle, "paused").await;

    let home = host.stop().await;
    let config = home.path().join("config.toml");
    fs::write(&config, "[server]\npublic_url = 'https://example.com'").unwrap();
    let host = Host::start(home, Isolation::Container).await.unwrap();
    let refused = host.client.get(&running).await;
    assert_eq!([&refused["status"], &refused["suspended"]], ["stopped", "running"]);
    assert!(refused["status_reason"].to_string().contains("allow_containers"), "{refused}");

    fs::write(&config, "").unwrap();
    let host = Host::start(host.stop().await, Isolation::Container).await.unwrap();
    host.client.sh(&running, "until [ $(wc -l < boots) = 2 ]; do sleep 0.1; done").await;
    assert_eq!(host.client.get(&asleep).await["status"], "paused");
    assert_eq!(host.client.get(&stopped).await["status"], "stopped");
    host.client.await_status(&idle, "paused").await;
    assert_eq!(host.client.sh(&idle, "echo awake").await, "awake\n");
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_cannot_take_over_the_name_of_an_owners_snapshot() {
    let host = Host::new(SHARED).await;
    let mut ids = Vec::new();
    for client in [&host.client, &host.member("local", "dev@example.com")] {
        let take = format!("POST {}/snapshots", client.create(json!({})).await);
        ids.push(client.ok(&take, json!({ "name": "green" })).await["id"].take());
    }
    assert_eq!(host.client.get("snapshots/green").await["id"], ids[0]);
    host.end().await;
}
