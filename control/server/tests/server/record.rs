//! Replay, logs, ingest and the live stream.

use serde_json::{Value, json};

use crate::fixture::Host;

#[tokio::test(flavor = "multi_thread")]
async fn ingested_events_are_a_clients_and_replay_pages_them() {
    let host = Host::new("").await;
    let client = &host.client;
    client.create(json!({ "name": "web" })).await;
    let call = |n| json!({ "type": "llm_call", "sandbox_id": "web", "payload": { "n": n } });
    let mut events: Vec<_> = (0..5).map(call).collect();
    events.extend([
        json!({ "type": "mine", "sandbox_id": "web", "data": {}, "timestamp": "2020-01-02T03:04:05Z" }),
        json!({ "type": "error" }),
        json!({ "type": "error", "sandbox_id": "web", "timestamp": "soon" }),
    ]);
    let counts = client.ok("POST events/ingest", json!({ "events": events })).await;
    assert_eq!(counts, json!({ "accepted": 6, "errors": 2 }));
    client.refused("POST events/ingest", json!({ "events": vec![0; 1001] }), 400, "at most").await;

    let page = client.get("sessions/web/replay?type=llm_call&limit=3").await;
    assert_eq!(json!([page["has_more"], page["next_seq"], page["total"]]), json!([true, 4, 5]));
    let page = client.get("sessions/web/replay?type=llm_call&limit=2&after_seq=4").await;
    assert_eq!(
        (&page["has_more"], &page["events"][1]["data"]),
        (&json!(false), &json!({ "n": 4 }))
    );
    let last = &client.get("sessions/web/replay?after_seq=6").await["events"][0];
    let shown = [&last["type"], &last["source"], &last["timestamp"]];
    assert_eq!(shown, ["other", "client", "2020-01-02T03:04:05.000000Z"]);
    let types = &client.get("sessions/web/replay/summary").await["types"];
    assert_eq!(*types, json!({ "lifecycle": 1, "llm_call": 5, "other": 1 }));
    assert_eq!(client.ok("POST sessions/web/verify", Value::Null).await["event_count"], 7);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kept_receipt_is_checked_under_any_name_of_its_session() {
    let host = Host::new("").await;
    let client = &host.client;
    client.create(json!({ "name": "other" })).await;
    let sandbox = client.create(json!({ "name": "web" })).await;
    let receipt = client.get("sessions/web/receipt").await;
    let (kept, id) = (json!({ "receipt": receipt }), receipt["session_id"].as_str().unwrap());
    for name in [id, "web", "last", &sandbox["sandboxes/".len()..]] {
        assert_eq!(client.ok(&format!("POST sessions/{name}/verify"), kept.clone()).await, receipt);
    }
    client.refused("POST sessions/other/verify", kept.clone(), 400, "another session's").await;
    client.refused("POST sessions/none/verify", kept.clone(), 404, "no session").await;
    let elsewhere = Host::new("").await;
    let line = format!("POST sessions/{id}/verify");
    elsewhere.client.refused(&line, kept, 409, "not in the record").await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_entry_reads_the_same_in_any_tail() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({})).await);
    client
        .sh(&sandbox, "for n in $(seq 20); do : > /tmp/$n; done; : > \"$(printf '/\\033c')\"")
        .await;
    let all = client.get(&format!("{sandbox}/logs")).await;
    let (all, tail) =
        (all.as_array().unwrap(), client.get(&format!("{sandbox}/logs?tail=2")).await);
    assert_eq!(all[all.len() - 2..], tail.as_array().unwrap()[..]);
    assert!(all[0]["message"].as_str().unwrap().starts_with("#1 sandbox running"), "{all:?}");
    assert!(tail[0]["message"].as_str().unwrap().ends_with("\\u{1b}c'  [by sh #2]"), "{tail}");
    host.end().await;
}

/// Reads a stream until it has had `marker`, and returns its ids.
async fn ids_until(stream: &mut reqwest::Response, marker: &str) -> Vec<String> {
    let mut text = String::new();
    while !text.contains(marker) {
        text += &String::from_utf8_lossy(&stream.chunk().await.unwrap().expect(&text));
    }
    text.lines().filter_map(|line| line.strip_prefix("id: ")).map(str::to_owned).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_live_stream_resumes_and_goes_on_through_a_sleep() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({})).await);
    let follow = |path: &str| client.request(&format!("GET {path}"));
    let mut first = follow(&format!("{sandbox}/events")).send().await.unwrap();
    let mut session = follow("sessions/last/events?after_seq=2").send().await.unwrap();
    client.sh(&sandbox, "true").await;
    let seen = ids_until(&mut first, "\"exit_code\":0").await;
    assert_eq!(seen.len(), 3);

    client.ok(&format!("POST {sandbox}/pause"), Value::Null).await;
    assert_eq!(ids_until(&mut session, "event: end").await[0], seen[2]);
    let second = follow(&format!("{sandbox}/events")).header("last-event-id", &seen[2]);
    let mut second = second.send().await.unwrap();
    client.ok(&format!("POST {sandbox}/resume"), Value::Null).await;
    client.ok(&format!("DELETE {sandbox}"), Value::Null).await;
    let rest = ids_until(&mut second, "event: end").await;
    assert_eq!(rest.iter().map(|id| &id[id.len() - 2..]).collect::<Vec<_>>(), [":4", ":1", ":2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_session_is_streamed_whole_and_in_order() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({ "name": "web" })).await);
    let events = json!({ "events": vec![json!({ "type": "other", "sandbox_id": "web" }); 1000] });
    client.ok("POST events/ingest", events).await;
    client.ok(&format!("DELETE {sandbox}"), Value::Null).await;
    let mut stream = client.request("GET sessions/web/events").send().await.unwrap();
    let ids = ids_until(&mut stream, "event: end").await;
    let numbers = ids.iter().map(|id| id.split_once(':').unwrap().1.parse::<u64>().unwrap());
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(1..=1002));
}
