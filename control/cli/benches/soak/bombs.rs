//! Guests that take all that they can, beside one that wants to work.

use std::time::Duration;

use serde_json::json;

use crate::host::Host;
use crate::leftovers;

/// Only a microVM is a hard limit for these.
const BOMBS: [&str; 2] = ["bomb() { bomb | bomb & }; bomb; sleep 30", "tail /dev/zero"];

pub async fn spare_the_neighbour() -> String {
    let host = Host::new(|_| {});
    let (_server, client) = host.serve().await;
    let neighbour = client.create("vm").await.unwrap();
    let mut report = Vec::new();
    for bomb in BOMBS {
        let id = client.create("vm").await.unwrap();
        let line = format!("POST sandboxes/{id}/exec");
        let meanwhile = async {
            tokio::time::sleep(Duration::from_secs(20)).await;
            assert_eq!(client.sh(&neighbour, "echo here").await.unwrap(), "here\n");
            client.destroy(&id).await.unwrap();
        };
        tokio::join!(client.call(&line, json!({ "command": bomb })), meanwhile);
        let (receipt, events) = client.verified(&id).await;
        let codes = events.iter().filter_map(|event| event["data"]["code"].as_str());
        let mut codes = Vec::from_iter(codes);
        codes.dedup();
        assert!(!codes.is_empty(), "`{bomb}` left no error on the record");
        report.push(format!("`{bomb}`: the session is {}, with {codes:?}", receipt["status"]));
    }
    client.destroy(&neighbour).await.unwrap();
    leftovers::assert_none(&host, &client).await;
    report.join("\n")
}
