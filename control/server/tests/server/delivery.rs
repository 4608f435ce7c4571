//! Each channel, against local servers.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caged::Isolation;
use caged_server::Plan;
use ring::hmac;
use serde_json::{Value, json};

use crate::fixture::{Client, Host, eventually};
use crate::receivers::{Identity, Receiver};

const CONFIG: &str = "PUT notifications/config";
const HOSTILE: &str = "<!channel> @everyone ```[a](http://b.test)\r\nBcc: c@d.test\r\n.\r\n";
const TOKEN: &str = "T000/B000/made-up-token-of-some-length";

impl Client {
    /// The newest, once it is in this state.
    async fn await_delivery(&self, state: &str) -> Value {
        let newest = async || self.get("notifications/deliveries").await[0].clone();
        eventually(async || Some(newest().await).filter(|it| it["state"] == state)).await
    }

    /// Why a test did not reach the last of the channels, or nothing.
    async fn test_error(&self, config: Value) -> String {
        self.ok(CONFIG, config).await;
        let sent = self.ok("POST notifications/test", Value::Null).await;
        sent.as_array().unwrap().last().unwrap()["error"].as_str().unwrap_or_default().into()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_is_signed_and_retried_under_one_id_no_sooner_than_asked() {
    let receiver = Receiver::answering(&["500 Oops", "429 Slow Down\r\nRetry-After: 4"]);
    let (host, secret) = (Host::new("").await, "a made-up secret of some length");
    let url = receiver.url("hook?a=1").replace("//", "//me:p%40ss@");
    let encoded = format!("whsec_{}", BASE64_STANDARD.encode(secret));
    host.client.ok(CONFIG, json!({ "webhook_url": url, "webhook_secret": encoded })).await;
    host.client.cause_alert("it broke").await;

    let delivery = host.client.await_delivery("delivered").await;
    let posts = receiver.seen();
    assert_eq!((posts.len(), &delivery["attempts"]), (3, &json!(3)));
    assert!(posts[2].at - posts[1].at > Duration::from_millis(3990));
    for post in &posts {
        let [id, time, signature] =
            ["id", "timestamp", "signature"].map(|name| &post.headers[&format!("webhook-{name}")]);
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        let tag = hmac::sign(&key, format!("{id}.{time}.{}", post.body).as_bytes());
        assert_eq!(*signature, format!("v1,{}", BASE64_STANDARD.encode(tag)));
        assert_eq!((&delivery["id"], &post.body), (&json!(id), &posts[0].body));
    }
    assert_eq!(posts[0].line, "POST /hook?a=1 HTTP/1.1");
    assert_eq!(posts[0].headers["authorization"], "Basic bWU6cEBzcw==");
    let (body, alert) = (posts[0].json(), &host.client.await_alerts(1).await[0]);
    assert_eq!((&body["message"], &body["data"]["alert_id"]), (&alert["message"], &alert["id"]));
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn hostile_text_stays_text_in_slack_and_discord_while_another_receiver_hangs() {
    let gate = Arc::new(Barrier::new(2));
    let held = Arc::clone(&gate);
    let slow = Receiver::http("127.0.0.1:0", None, move |_| (held.wait(), "200 OK".into()).1);
    let (slack, discord) = (Receiver::answering(&[]), Receiver::answering(&["503 Busy"]));
    let host = Host::new("").await;
    let config = json!({
        "webhook_url": slow.url(""), "slack_webhook_url": slack.url(""),
        "discord_webhook_url": discord.url(""),
    });
    host.client.ok(CONFIG, config).await;
    host.client.cause_alert(&HOSTILE.repeat(100)).await;

    let slack = &slack.await_count(1).await[0];
    assert!(slack.body.contains("&lt;!channel&gt;") && !slack.body.contains('<'), "{slack:?}");
    assert_eq!(slack.json()["blocks"][1]["text"]["type"], "plain_text");
    let discord = discord.await_count(2).await[1].json();
    let content = discord["content"].as_str().unwrap();
    assert_eq!((content.matches('`').count(), content.lines().count()), (6, 4), "{content}");
    assert!(content.len() < 2000 && discord["allowed_mentions"] == json!({ "parse": [] }));

    let sent = host.client.get("notifications/deliveries").await;
    let hanging = (&sent[2]["channel"], &sent[2]["state"], &sent[2]["attempts"]);
    assert_eq!(hanging, (&json!("webhook"), &json!("pending"), &json!(0)));
    gate.wait();
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_outbox_survives_a_restart_and_no_url_is_shown_or_stored_in_the_clear() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let answer =
        |_| if IS_UP.load(Ordering::SeqCst) { "204 No Content" } else { "502 Down" }.into();
    let (receiver, host) = (Receiver::http("127.0.0.1:0", None, answer), Host::new("").await);
    let config = host.client.ok(CONFIG, json!({ "slack_webhook_url": receiver.url(TOKEN) })).await;
    assert_eq!(config["slack_webhook_hint"], "127.0.0.1/…ngth");
    assert_eq!(config["enabled_channels"], json!(["in_app", "slack"]));
    host.client.cause_alert("before").await;
    receiver.await_count(1).await;

    let home = host.stop().await;
    for file in fs::read_dir(home.path()).unwrap() {
        let stored = fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&stored).contains("made-up-token"));
    }
    IS_UP.store(true, Ordering::SeqCst);
    let host = Host::start(home, Isolation::Container).await.unwrap();
    host.client.await_delivery("delivered").await;
    assert!(receiver.seen().iter().all(|post| post.line.contains(TOKEN)));

    let wrong = json!({ "slack_webhook_url": format!("ftp://a.test/{TOKEN}") });
    let problem = host.client.refused(CONFIG, wrong, 400, "give a whole URL").await;
    assert!(!problem.to_string().contains(TOKEN));
    assert_eq!(host.client.ok(CONFIG, json!({ "slack_webhook_url": "" })).await, config);
    let cleared = host.client.ok(CONFIG, json!({ "slack_webhook_url": "__clear__" })).await;
    assert_eq!(cleared["enabled_channels"], json!(["in_app"]));
    host.client.refused(CONFIG, json!({ "enabled_channels": ["slack"] }), 400, "no address").await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redirect_is_not_followed_and_giving_up_is_told() {
    let (elsewhere, host) = (Receiver::answering(&[]), Host::new("").await);
    let redirect = format!("307 Moved\r\nLocation: {}", elsewhere.url(""));
    let receiver = Receiver::http("127.0.0.1:0", None, move |_| redirect.clone());
    let config = json!({ "webhook_url": receiver.url(""), "slack_webhook_url": elsewhere.url("") });
    host.client.ok(CONFIG, config).await;
    host.client.set_rule("error_spike", json!({ "channels": ["webhook"] })).await;
    host.client.cause_alert("lost").await;

    let error = host.client.await_delivery("failed").await["error"].to_string();
    assert!(error.contains("307") && error.contains("not followed"), "{error}");
    let inbox = host.client.get("notifications").await;
    assert_eq!(inbox["notifications"][0]["title"], "A notification did not reach webhook");
    assert_eq!(inbox["unread_count"], 1);
    assert_eq!((receiver.seen().len(), elsewhere.seen().len()), (1, 0));
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_certificate_is_checked_against_the_operators_roots_and_tests_are_limited() {
    let (identity, host) = (Identity::new(), Host::new("").await);
    let receiver = Receiver::http("127.0.0.1:0", Some(&identity), |_| "200 OK".into());
    let config = json!({ "webhook_url": format!("https://localhost:{}", receiver.address.port()) });
    assert!(host.client.test_error(config).await.contains("certificate"));

    fs::write(host.home.path().join("ca.pem"), &identity.pem).unwrap();
    fs::write(host.home.path().join("config.toml"), "[egress]\nextra_ca = ['ca.pem']").unwrap();
    for _ in 1..10 {
        assert_eq!(host.client.test_error(json!({})).await, "");
    }
    host.client.refused("POST notifications/test", Value::Null, 429, "wait a minute").await;
    assert_eq!(receiver.seen().len(), 9);
}

#[tokio::test(flavor = "multi_thread")]
async fn mail_goes_through_the_relay_in_tls_and_is_retried() {
    let identity = Identity::new();
    let relay = Receiver::smtp(Some(&identity), true);
    let home = Host::home(&format!(
        "[egress]\nextra_ca = ['ca.pem']\n[server.smtp]\nhost = 'localhost'\nport = {}\n\
         from = 'Caged <caged@a.test>'\nusername = 'me'\npassword_file = 'password'",
        relay.address.port()
    ));
    fs::write(home.path().join("ca.pem"), &identity.pem).unwrap();
    fs::write(home.path().join("password"), "made up\n").unwrap();
    let host = Host::start(home, Isolation::Container).await.unwrap();
    let two = json!({ "email_address": "a@a.test\r\nBcc: b@a.test" });
    host.client.refused(CONFIG, two, 400, "give one address").await;
    host.client.ok(CONFIG, json!({ "email_address": "ops@a.test" })).await;
    host.client.cause_alert(HOSTILE).await;

    let delivery = host.client.await_delivery("delivered").await;
    let [_, mail] = <[_; 2]>::try_from(relay.seen()).unwrap();
    for part in [
        "(in TLS)\n",
        &format!("\nAUTH PLAIN {}\n", BASE64_STANDARD.encode("\0me\0made up")),
        "\nRCPT TO:<ops@a.test>\nDATA\n",
        "\nSubject: [Caged warning] cage_",
        &format!("\nMessage-ID: <{}@a.test>", delivery["id"].as_str().unwrap()),
        "\n\nIt had 10 errors",
    ] {
        assert!(mail.contains(part), "{part}: {mail}");
    }
    assert!(!mail.contains("\nBcc"), "{mail}");
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mail_needs_a_relay_and_one_without_tls_gets_none_unless_the_operator_says_so() {
    let (relay, to) = (Receiver::smtp(None, false), json!({ "email_address": "ops@a.test" }));
    Host::new("").await.client.refused(CONFIG, to.clone(), 400, "[server.smtp]").await;
    let port = relay.address.port();
    let config = format!("[server.smtp]\nhost = 'localhost'\nport = {port}\nfrom = 'c@a.test'\n");
    assert!(Host::new(&config).await.client.test_error(to.clone()).await.contains("STARTTLS"));
    assert_eq!(relay.seen().len(), 0);
    assert_eq!(Host::new(&format!("{config}tls = 'none'")).await.client.test_error(to).await, "");
    assert!(relay.seen()[0].contains("A test from Caged"));
}

#[test]
fn an_accounts_url_reaches_no_private_service_unless_the_operator_names_it() {
    let check = async {
        let receiver = Receiver::http("0.0.0.0:8080", None, |_| "200 OK".into());
        let host = Host::new("").await;
        let reach = async |client: &Client, to: &str| {
            client.test_error(json!({ "webhook_url": format!("http://{to}/") })).await
        };
        let own_port = host.client.url.trim_start_matches("http://");
        assert_eq!(reach(&host.client, "localhost:8080").await, "");
        assert!(reach(&host.client, own_port).await.contains("Caged's own"));
        assert!(reach(&host.client, "203.0.113.2:8080").await.contains("host's own addresses"));

        let tenant = host.owner("acme", Plan::Pro);
        assert!(reach(&host.client, "localhost:8080").await.contains("loopback"));
        for to in ["localhost", "2130706433", "[::ffff:127.0.0.1]", "203.0.113.2", "10.0.0.1"] {
            let error = reach(&tenant, &format!("{to}:8080")).await;
            assert!(error.contains("allow_private"), "{to}: {error}");
        }
        assert!(reach(&tenant, "0.0.0.0:8080").await.contains("reserved"));
        assert_eq!(receiver.seen().len(), 1);

        assert_eq!(reach(&tenant, "198.51.100.1:8080").await, "");
        let allowed = "[egress]\nallow_private = ['localhost:8080']";
        fs::write(host.home.path().join("config.toml"), allowed).unwrap();
        assert_eq!(reach(&tenant, "localhost:8080").await, "");
        assert_eq!(receiver.seen().len(), 3);
    };
    caged_netns::test(
        "delivery::an_accounts_url_reaches_no_private_service_unless_the_operator_names_it",
        || tokio::runtime::Runtime::new().unwrap().block_on(check),
    );
}
