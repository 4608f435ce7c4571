//! Fills the disk that holds the state folder, under a sandbox that is at work.

use std::fs::{self, File};
use std::io;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::host::{ASK, Host, eventually};
use crate::leftovers;

/// Runs programs, with no write to the disk, and prints how many.
const WORKER: &str = "n=0; until [ -e /dev/shm/stop ]; do n=$((n + 1)); sleep 0.05; done; echo $n";

pub async fn fill_and_free() -> String {
    let host = Host::new(|home| {
        let mut mount = Command::new("mount");
        assert!(
            mount
                .args(["-t", "tmpfs", "-o", "size=64m", "-"])
                .arg(home)
                .status()
                .unwrap()
                .success()
        );
    });
    let (server, client) = host.serve().await;
    let id = client.create("container").await.unwrap();
    let sandbox = format!("sandboxes/{id}");
    let await_status = async |status: &str| {
        eventually(async || Some(client.get(&sandbox).await).filter(|it| it["status"] == status))
            .await
    };
    let operator = async {
        let filler = host.home.join("filler");
        let full = io::copy(&mut io::repeat(1), &mut File::create(&filler).unwrap()).unwrap_err();
        assert_eq!(full.kind(), io::ErrorKind::StorageFull);
        let reason = await_status("paused").await["status_reason"].to_string();
        assert!(reason.contains("disk is full"), "{reason}");
        let exec = client.call(&format!("POST {sandbox}/exec"), json!({ "command": ASK })).await;
        assert_eq!((exec.unwrap().0, host.model.calls().len()), (409, 0));
        let settings = json!({ "isolation": "container" });
        assert!(client.call("POST sandboxes", settings).await.unwrap().0 >= 400);
        client.ok("POST sessions/last/verify", Value::Null).await;
        tokio::time::sleep(Duration::from_secs(15)).await;

        fs::remove_file(filler).unwrap();
        await_status("running").await;
        client.sh(&id, &format!("{ASK} && touch /dev/shm/stop")).await.unwrap();
    };
    let (count, ()) = tokio::join!(biased; client.sh(&id, WORKER), operator);
    client.destroy(&id).await;

    let (receipt, events) = client.verified(&id).await;
    let starts = events.iter().filter(|event| event["data"]["argv"][0] == "sleep").count();
    assert_eq!(count.unwrap(), format!("{starts}\n"));
    assert_eq!(json!([receipt["status"], receipt["llm_calls"]]), json!(["completed", 1]));
    leftovers::assert_none(&host, &client).await;
    drop(server);
    assert!(Command::new("umount").arg("--lazy").arg(&host.home).status().unwrap().success());
    let seconds = &receipt["compute_seconds"];
    format!(
        "Paused for over 15 s; all {starts} programs are on the record; {seconds} s were charged"
    )
}
