//! Plans, as quotas.

use caged::Isolation;
use caged_server::Plan;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fixture::{Host, SHARED, eventually, small};

#[tokio::test(flavor = "multi_thread")]
async fn the_free_plan_has_one_at_once_five_a_day_thirty_minutes_and_one_key() {
    let host = Host::new(SHARED).await;
    let free = host.owner("trial", Plan::Free);
    let problem =
        free.refused("POST account/keys", json!({ "name": "2" }), 403, "no more keys").await;
    assert_eq!(problem["reason"]["code"], "plan_limit_reached");

    let create = async || free.call("POST sandboxes", small(json!({ "timeout": 9999 }))).await;
    let mut raced = <[_; 3]>::from(tokio::join!(create(), create(), create()));
    raced.sort_by_key(|(status, _)| *status);
    assert_eq!(raced.each_ref().map(|(status, _)| *status), [201, 403, 403]);
    let first = &raced[0].1;
    let time = |name: &str| first[name].as_str().unwrap().parse::<Timestamp>().unwrap().as_second();
    assert_eq!((time("expires_at") - time("created_at"), &first["timeout"]), (1800, &json!(1800)));

    let first = format!("sandboxes/{}", first["id"].as_str().unwrap());
    free.ok(&format!("POST {first}/stop"), Value::Null).await;
    for _ in 0..4 {
        let sandbox = free.create(json!({})).await;
        free.refused(&format!("POST {first}/resume"), Value::Null, 403, "1 at once").await;
        free.ok(&format!("DELETE {sandbox}"), Value::Null).await;
    }
    free.refused("POST sandboxes", small(json!({})), 403, "5 new sandboxes").await;
    free.refused("POST billing/checkout", json!({}), 501, "no payment processor").await;

    host.accounts().set_plan("trial", Plan::Team).unwrap();
    assert!(free.get(&free.create(json!({})).await).await["expires_at"].is_null());
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn old_history_goes_by_whole_session_and_by_plan() {
    let host = Host::new(SHARED).await;
    let keys = [host.owner("trial", Plan::Free).key, host.owner("paid", Plan::Pro).key];
    for key in &keys {
        let client = host.client.with_key(key);
        client.ok(&format!("DELETE {}", client.create(json!({})).await), Value::Null).await;
    }
    let home = host.stop().await;
    let database = rusqlite::Connection::open(home.path().join("caged.db")).unwrap();
    database.execute("UPDATE sessions SET ended = ended - 8 * 86400000000", []).unwrap();

    let host = Host::start(home, Isolation::Container).await.unwrap();
    let [free, pro] = keys.map(|key| host.client.with_key(&key));
    eventually(async || (free.get("sandboxes?all=true").await == json!([])).then_some(())).await;
    assert_eq!(free.get("sessions").await["data"], json!([]));
    pro.ok("POST sessions/last/verify", Value::Null).await;
}
