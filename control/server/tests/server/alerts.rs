//! Each rule, against real sandboxes, and who sees what it raises.

use std::time::Duration;

use caged::{Engine, Isolation, Network};
use caged_server::{Plan, Scope};
use serde_json::{Value, json};

use crate::fixture::{Client, Host, SHARED, eventually};

impl Client {
    pub async fn set_rule(&self, rule: &str, change: Value) -> Value {
        self.ok(&format!("PUT alerts/rules/{rule}"), change).await
    }

    pub async fn ingest(&self, sandbox: &str, kind: &str, payloads: &[Value]) {
        let id = sandbox.trim_start_matches("sandboxes/");
        let event = |payload| json!({ "type": kind, "sandbox_id": id, "payload": payload });
        let events = json!({ "events": payloads.iter().map(event).collect::<Vec<_>>() });
        assert_eq!(self.ok("POST events/ingest", events).await["accepted"], payloads.len());
    }

    /// Has a new sandbox raise an alert that ends in `message`.
    pub async fn cause_alert(&self, message: &str) -> String {
        let sandbox = self.create(json!({})).await;
        self.ingest(&sandbox, "error", &vec![json!({ "message": message }); 10]).await;
        sandbox
    }

    /// Waits for exactly so many, and returns them with the oldest first.
    pub async fn await_alerts(&self, count: usize) -> Vec<Value> {
        let look = async || {
            let alerts = self.get("alerts?limit=100").await["alerts"].as_array().cloned();
            alerts.filter(|alerts| alerts.len() >= count)
        };
        let alerts: Vec<_> = eventually(look).await.into_iter().rev().collect();
        assert_eq!(alerts.len(), count, "{alerts:#?}");
        alerts
    }
}

/// Has the smallest sandbox cost this much a minute.
fn set_price(host: &Host, dollars: f64) {
    let prices = format!("[compute]\nmicro = {dollars}\n");
    std::fs::write(host.home.path().join("prices.toml"), prices).unwrap();
}

fn column<'a>(alerts: &'a [Value], pointer: &str) -> Vec<&'a str> {
    alerts.iter().map(|alert| alert.pointer(pointer).unwrap().as_str().unwrap_or("-")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_budget_warns_is_critical_and_stops_once_each_even_across_a_restart() {
    let host = Host::new("").await;
    set_price(&host, 60.0);
    let sandbox = host.client.create(json!({ "name": "spender", "budget": 3 })).await;
    host.client.await_status(&sandbox, "destroyed").await;
    let alerts = host.client.await_alerts(3).await;
    assert_eq!(column(&alerts, "/meta/level"), ["warning", "critical", "exhausted"]);
    assert_eq!(column(&alerts, "/severity"), ["warning", "critical", "critical"]);
    assert_eq!(alerts[2]["title"], "spender is stopped at its budget");
    host.client
        .ok(&format!("POST alerts/{}/resolve", column(&alerts, "/id")[0]), Value::Null)
        .await;

    let host = Host::start(host.stop().await, Isolation::Container).await.unwrap();
    host.client.cause_alert("so the rules have run").await;
    let states = ["resolved", "open", "open", "open"];
    assert_eq!(column(&host.client.await_alerts(4).await, "/state"), states);
    assert_eq!(host.client.get("alerts?state=open&sandbox=spender&limit=1").await["total"], 2);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_own_threshold_holds_for_budgets_and_the_monthly_cap_which_only_owners_hear_of() {
    let host = Host::new("[budget]\nmonthly = 100\n").await;
    set_price(&host, 60.0);
    host.client.set_rule("budget_exceeded", json!({ "threshold": 0.01 })).await;
    let member = host.member("local", "dev");
    member
        .ok(&format!("DELETE {}", member.create(json!({ "budget": 50 })).await), Value::Null)
        .await;

    let alerts = host.client.await_alerts(2).await;
    assert_eq!(column(&alerts, "/meta/limit"), ["50", "100"]);
    assert_eq!(alerts[1]["title"], "The account nears its monthly cap");
    assert_eq!(member.await_alerts(1).await, alerts[..1]);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_monthly_cap_that_stops_two_sandboxes_raises_each_level_once() {
    let host = Host::new("[budget]\nmonthly = 8\n").await;
    set_price(&host, 60.0);
    let sandboxes = tokio::join!(host.client.create(json!({})), host.client.create(json!({})));
    for sandbox in <[_; 2]>::from(sandboxes) {
        host.client.await_status(&sandbox, "paused").await;
    }
    let alerts = host.client.await_alerts(3).await;
    assert_eq!(column(&alerts, "/meta/level"), ["warning", "critical", "exhausted"]);
    assert_eq!(column(&alerts, "/sandbox_id"), ["-"; 3]);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_that_costs_many_times_the_median_is_an_anomaly() {
    let host = Host::new("").await;
    let mut last = String::new();
    for price in [0.6, 0.6, 0.6, 0.6, 0.6, 600.0] {
        set_price(&host, price);
        last = host.client.create(json!({})).await;
        host.client.ok(&format!("DELETE {last}"), Value::Null).await;
    }
    let alerts = host.client.await_alerts(1).await;
    assert_eq!(column(&alerts, "/rule_type"), ["cost_anomaly"]);
    assert!(last.ends_with(column(&alerts, "/sandbox_id")[0]));
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_still_runs_and_calls_no_model_is_stuck_but_one_that_ended_is_not() {
    let host = Host::new("").await;
    let client = &host.client;
    client.set_rule("agent_stuck", json!({ "config": { "idle_minutes": 0.01 } })).await;
    let done = client.create(json!({ "services": { "web": "sleep 999" } })).await;
    client.sh(&done, "true").await;
    client.ingest(&done, "llm_call", &[json!({})]).await;

    let stuck = client.create(json!({ "name": "stuck" })).await;
    tokio::join!(client.sh(&stuck, "mkfifo answer; cat answer"), async {
        client.sh(&stuck, "until [ -e answer ]; do sleep 0.1; done").await;
        client.ingest(&stuck, "llm_call", &[json!({})]).await;
        let alerts = client.await_alerts(1).await;
        assert_eq!(alerts[0]["title"], "The agent in stuck seems stuck");
        assert!(column(&alerts, "/message")[0].ends_with("cat answer"), "{alerts:?}");
        client.sh(&stuck, "echo > answer").await;
    });
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_errors_is_one_spike_and_a_client_forges_no_other_alert() {
    let host = Host::new("").await;
    let client = &host.client;
    let services: Value = (0..9).map(|number| (format!("s{number}"), "exit 3")).collect();
    let calm = client.create(json!({ "name": "calm", "services": services })).await;
    let errors = async || client.get("sessions/calm/replay?type=error").await["total"].as_u64();
    eventually(async || errors().await.filter(|&count| count == 9)).await;
    let forged = [json!({
        "budget": { "scope": "sandbox", "level": "exhausted", "limit": 1, "spent": 1 },
        "trust": { "rule": "crypto_mining", "points": -99, "target": "x", "score": 1 },
        "phase": "start", "argv": ["xmrig"], "cost": 999,
    })];
    for kind in ["lifecycle", "command", "llm_call"] {
        client.ingest(&calm, kind, &forged).await;
    }
    let noisy = client.create(json!({ "name": "noisy" })).await;
    for _ in 0..3 {
        client.ingest(&noisy, "error", &vec![json!({ "message": "again" }); 1000]).await;
    }
    assert_eq!(column(&client.await_alerts(1).await, "/title"), ["noisy keeps failing"]);

    client.ingest(&calm, "error", &[json!({ "message": "the tenth" })]).await;
    let said = "It had 10 errors within 5 min 0 s. The last: a client reported: the tenth";
    assert_eq!(client.await_alerts(2).await[1]["message"], said);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn trust_warns_under_70_and_is_critical_under_50() {
    let host = Host::new("").await;
    let client = &host.client;
    let sandbox = client.create(json!({ "name": "nosy" })).await;
    client.sh(&sandbox, "echo A=1 > .env; cat .env; cat /etc/shadow").await;
    client.await_alerts(1).await;
    client.sh(&sandbox, "chmod 777 .env").await;
    let alerts = client.await_alerts(2).await;
    assert_eq!(column(&alerts, "/meta/score"), ["55", "35"]);
    assert_eq!(column(&alerts, "/severity"), ["warning", "critical"]);
    assert!(column(&alerts, "/message")[0].contains("env_secrets_access (-25): /workspace/.env"));
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_one_shot_that_another_process_ran_while_the_server_was_down_is_judged() {
    let home = Host::new("").await.stop().await;
    let engine = Engine::builder().home(home.path()).open().unwrap();
    let builder = engine.sandbox().isolation(Isolation::Container).network(Network::None);
    let sandbox = builder.create().await.unwrap();
    sandbox.shell("echo A=1 > .env; cat .env; cat /etc/shadow").output().await.unwrap();
    sandbox.destroy().await.unwrap();

    let host = Host::start(home, Isolation::Container).await.unwrap();
    assert_eq!(column(&host.client.await_alerts(1).await, "/sandbox_id"), [sandbox.id()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn members_see_their_own_alerts_read_for_themselves_and_change_nothing() {
    let host = Host::new(SHARED).await;
    let (owner, stranger) = (host.owner("acme", Plan::Unlimited), host.owner("other", Plan::Pro));
    let (maker, colleague) = (host.member("acme", "maker"), host.member("acme", "colleague"));
    maker.cause_alert("mine").await;
    let alert = format!("alerts/{}", column(&maker.await_alerts(1).await, "/id")[0]);
    let inbox = maker.get("notifications?unread=true").await;
    let read =
        format!("POST notifications/{}/read", inbox["notifications"][0]["id"].as_str().unwrap());
    assert_eq!(inbox["notifications"][0]["alert_id"], owner.get(&alert).await["id"]);

    for outsider in [&colleague, &stranger, &host.client] {
        for line in [&format!("GET {alert}"), &format!("POST {alert}/resolve"), &read] {
            outsider.refused(line, Value::Null, 404, "there is no").await;
        }
        assert_eq!(outsider.get("alerts").await["total"], 0);
        let empty = json!({ "notifications": [], "unread_count": 0 });
        assert_eq!(outsider.get("notifications").await, empty);
    }
    maker.ok(&read, Value::Null).await;
    assert_eq!(maker.get("notifications?unread=true").await["notifications"], json!([]));
    assert_eq!(owner.get("notifications/unread-count").await["unread_count"], 1);

    for client in [&maker, &host.key("acme", "owner", Scope::Sandbox)] {
        for line in [
            "PUT alerts/rules/error_spike",
            "PUT notifications/config",
            "POST notifications/test",
            "GET notifications/deliveries",
        ] {
            client.refused(line, Value::Null, 403, "only an owner").await;
        }
    }
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_is_checked_kept_for_its_account_and_obeyed() {
    let host = Host::new(SHARED).await;
    let (client, line) = (&host.client, "PUT alerts/rules/error_spike");
    client.refused(line, json!({ "config": { "window_minutes": -1 } }), 400, "give 1 to").await;
    client.refused(line, json!({ "config": { "idle_minutes": 3 } }), 400, "window_minutes").await;
    client.refused(line, json!({ "channels": ["pager"] }), 400, "choose one of").await;
    let config = json!({ "error_count_threshold": 1, "window_minutes": 0, "idle_minutes": 0 });
    let rule =
        client.set_rule("error_spike", json!({ "config": config, "cooldown_minutes": 9 })).await;
    assert_eq!(rule["config"], json!({ "error_count_threshold": 1, "window_minutes": 5 }));
    let others = host.owner("other", Plan::Pro).get("alerts/rules").await;
    assert_eq!(others[3]["config"]["error_count_threshold"], 10);

    client.set_rule("trust_score_low", json!({ "enabled": false })).await;
    let sandbox = client.create(json!({})).await;
    client.sh(&sandbox, "echo A=1 > .env; cat .env; cat /etc/shadow").await;
    for action in ["pause", "resume", "pause"] {
        if action == "pause" {
            client.ingest(&sandbox, "error", &[json!({})]).await;
        }
        client.ok(&format!("POST {sandbox}/{action}"), Value::Null).await;
    }
    assert_eq!(column(&client.await_alerts(2).await, "/state"), ["open", "muted"]);
    assert_eq!(client.get("notifications").await["unread_count"], 1);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn old_alerts_and_notifications_go_by_plan() {
    let host = Host::new(SHARED).await;
    let clients = [host.owner("trial", Plan::Free), host.owner("paid", Plan::Pro)];
    for client in &clients {
        let sandbox = client.cause_alert("long ago").await;
        client.ok(&format!("DELETE {sandbox}"), Value::Null).await;
        client.await_alerts(1).await;
    }
    let home = host.stop().await;
    let database = rusqlite::Connection::open(home.path().join("alerts.db")).unwrap();
    let age = Duration::from_hours(8 * 24).as_millis();
    let sql = format!(
        "UPDATE alerts SET created = created - {age};
        UPDATE notifications SET created = created - {age}"
    );
    database.execute_batch(&sql).unwrap();
    let record = rusqlite::Connection::open(home.path().join("caged.db")).unwrap();
    record.execute("UPDATE sessions SET ended = ended - 8 * 86400000000", []).unwrap();

    let host = Host::start(home, Isolation::Container).await.unwrap();
    let [free, pro] = clients.map(|client| host.client.with_key(&client.key));
    eventually(async || (free.get("notifications").await["unread_count"] == 0).then_some(())).await;
    assert_eq!(free.get("alerts").await["total"], 0);
    assert_eq!(pro.get("alerts").await["total"], 1);
}
