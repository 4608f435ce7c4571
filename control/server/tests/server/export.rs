//! A session as one file.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caged_common::ids::fingerprint;
use caged_server::Scope;
use serde_json::{Value, json};

use crate::fixture::Host;

const HOSTILE: &str = "</script><!--<script>alert(1)</ScRiPt >";

/// What each script element that opens with `tag` holds.
fn elements<'a>(page: &'a str, tag: &str) -> Vec<&'a str> {
    page.split(tag).skip(1).map(|rest| rest.split_once("</script>").unwrap().0).collect()
}

fn data(page: &str, attribute: &str) -> Vec<Value> {
    let tag = format!("<script type=\"application/json\" {attribute}>");
    elements(page, &tag).into_iter().map(|json| json.parse().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_page_holds_the_whole_session_and_no_text_can_leave_its_element() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({ "name": "web" })).await);
    client.sh(&sandbox, &format!("printf %s '{HOSTILE}' > a; cp a b")).await;
    client.sh(&sandbox, "true").await;
    let event = json!({ "type": "llm_call", "sandbox_id": "web", "data": { "blob": HOSTILE } });
    client.ok("POST events/ingest", json!({ "events": vec![event; 1000] })).await;
    client.ok(&format!("DELETE {sandbox}"), Value::Null).await;

    let session = client.get("sessions/web").await;
    let response = client.request("GET sessions/web/export").send().await.unwrap();
    let name = format!("attachment; filename=\"{}.html\"", session["id"].as_str().unwrap());
    assert_eq!(response.headers()["content-disposition"], name);
    let page = response.text().await.unwrap();
    assert_eq!(data(&page, "id=\"session\""), std::slice::from_ref(&session));
    let pages = data(&page, "class=\"events\"");
    let events: Vec<_> = pages.iter().flat_map(|page| page.as_array().unwrap()).collect();
    assert_eq!(pages[0], client.get("sessions/web/replay").await["events"]);
    assert_eq!(json!([pages.len(), events.len()]), json!([2, session["event_count"]]));
    let kept = events.iter().find(|event| event["data"]["operation"] == "content");
    let blob = format!("id=\"blob-{}\"", kept.unwrap()["data"]["blob"].as_str().unwrap());
    assert_eq!(data(&page, &blob), [BASE64_STANDARD.encode(HOSTILE)]);

    // The session, two pages of events, the blob, and the dashboard's own.
    assert_eq!(page.to_lowercase().matches("</script").count(), 5);
    assert_eq!(page.to_lowercase().matches("</style").count(), 1);
    assert!(!page.contains("<!--"));
    let script = page.rsplit_once("\n<script>").unwrap().1.split_once("</script>").unwrap().0;
    assert_eq!(script, r"show('\x3C!--<script>\x3C/SCRIPT>')");
    let hash = BASE64_STANDARD.encode(fingerprint(script));
    assert!(page.contains(&format!("default-src 'none'; script-src 'sha256-{hash}';")));
    client.refused("GET sessions/web/export?format=pdf", Value::Null, 400, "choose html").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_exports_a_running_session_and_has_the_file_checked() {
    let host = Host::new("").await;
    let sandbox = host.client.create(json!({})).await;
    let reader = host.key("local", "operator", Scope::ReadOnly);
    host.client.sh(&sandbox, "echo hello").await;
    let export = reader.request("GET sessions/last/export?format=jsonl").send().await.unwrap();
    let export = export.text().await.unwrap();
    let check = async |export: String| {
        let response = reader.request("POST exports/verify").body(export).send().await.unwrap();
        (response.status().as_u16(), response.json::<Value>().await.unwrap())
    };
    let (status, receipt) = check(export.clone()).await;
    assert_eq!((status, &receipt["status"]), (200, &json!("active")));
    let (status, problem) = check(export.replace("hello", "howdy")).await;
    assert_eq!((status, &problem["reason"]["code"]), (409, &json!("tampered")));
    host.end().await;
}
