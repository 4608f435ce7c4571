//! What a browser gets: the dashboard's files, a login, and no help for other sites' pages.

use std::time::Duration;

use caged::Isolation;
use caged_server::{Options, Plan, Scope};
use futures_util::{SinkExt, StreamExt};
use reqwest::{RequestBuilder, Response, Url};
use serde_json::{Value, json};

use crate::fixture::{Client, DASHBOARD, Host, eventually, small};

/// A browser that is signed in.
#[derive(Clone)]
struct Browser {
    client: Client,
    cookie: String,
    proof: String,
}

/// A request with no key.
fn bare(client: &Client, line: &str) -> RequestBuilder {
    let mut request = client.request(line).build().unwrap();
    request.headers_mut().clear();
    RequestBuilder::from_parts(client.http.clone(), request)
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

async fn answer(request: RequestBuilder) -> Value {
    request.send().await.unwrap().json().await.unwrap()
}

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers()[name].to_str().unwrap()
}

fn sign_in(client: &Client, with: &Value) -> RequestBuilder {
    bare(client, "POST auth/browser").header("user-agent", "Test/1").json(with)
}

async fn link(client: &Client) -> Value {
    json!({ "ticket": client.ok("POST auth/browser/link", Value::Null).await["ticket"] })
}

impl Browser {
    async fn new(client: &Client) -> Self {
        Self::by(client, sign_in(client, &link(client).await)).await
    }

    async fn by(client: &Client, request: RequestBuilder) -> Self {
        let response = request.header("origin", &client.url).send().await.unwrap();
        let cookie = header(&response, "set-cookie").split(';').next().unwrap().to_owned();
        let proof = response.json::<Value>().await.unwrap()["proof"].as_str().unwrap().to_owned();
        Self { client: client.clone(), cookie, proof }
    }

    fn request(&self, line: &str) -> RequestBuilder {
        bare(&self.client, line).header("cookie", &self.cookie).header("x-caged-proof", &self.proof)
    }

    async fn is_signed_in(&self) -> bool {
        status(self.request("GET account")).await == 200
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dashboards_files_have_a_strict_policy_and_are_revalidated() {
    let host = Host::new("").await;
    let get = |path: &str| bare(&host.client, &format!("GET {path}"));
    for (path, kind, body) in [
        ("/", "text/html", DASHBOARD.index_html),
        ("/assets/app.js", "text/javascript", DASHBOARD.app_js),
        ("/assets/app.css", "text/css", DASHBOARD.app_css),
        ("/assets/icon.svg", "image/svg+xml", DASHBOARD.icon_svg),
    ] {
        let response = get(path).send().await.unwrap();
        assert!(header(&response, "content-type").starts_with(kind));
        let policy = header(&response, "content-security-policy");
        assert!(policy.starts_with("default-src 'none'; script-src 'self'; "), "{policy}");
        assert_eq!(header(&response, "x-content-type-options"), "nosniff");
        let tag = header(&response, "etag");
        assert_eq!(status(get(path).header("if-none-match", tag)).await, 304);
        assert_eq!(status(get(path).header("if-none-match", "\"older\"")).await, 200);
        assert_eq!(response.text().await.unwrap(), body);
    }
    assert_eq!(status(get("/assets/offline.js")).await, 404);

    let page = get("/device?code=BCDF-GHJK%0D%0A%23").header("accept", "text/html");
    assert_eq!(
        header(&page.send().await.unwrap(), "location"),
        "/#/device?code=BCDF-GHJK%0D%0A%23"
    );
    assert!(host.client.get("/device").await.as_str().unwrap().contains("caged login approve"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_link_works_once_and_neither_half_of_a_login_works_alone() {
    let host = Host::new("").await;
    let (client, ticket) = (&host.client, link(&host.client).await);
    let browser = Browser::by(client, sign_in(client, &ticket)).await;
    assert_eq!(status(sign_in(client, &ticket)).await, 401);
    assert_eq!(status(sign_in(client, &json!({}))).await, 400);
    assert_eq!(answer(browser.request("GET account")).await["member_id"], "operator");
    assert_eq!(status(browser.request("POST auth/browser/link")).await, 403);

    let (other, account) = (Browser::new(client).await, || bare(client, "GET account"));
    let secret = browser.cookie.split_once('=').unwrap().1;
    for request in [
        account().header("cookie", &browser.cookie),
        account().header("x-caged-proof", &browser.proof),
        account().header("cookie", &browser.cookie).header("x-caged-proof", &other.proof),
        account().header("cookie", &browser.cookie).header("x-caged-proof", secret),
        account().bearer_auth(secret),
        account().bearer_auth(&browser.proof),
    ] {
        assert_eq!(status(request).await, 401);
    }
    let crowded = format!("a=b; {}; {}", other.cookie, browser.cookie);
    assert!(Browser { cookie: crowded, ..browser.clone() }.is_signed_in().await);
    for file in ["accounts.db", "accounts.db-wal"] {
        let stored = std::fs::read(host.home.path().join(file)).unwrap();
        let stored = String::from_utf8_lossy(&stored);
        assert!(!stored.contains(secret) && !stored.contains(&browser.proof));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cookie_is_hidden_from_scripts_and_secure_under_https() {
    let host = Host::new("[server]\npublic_url = 'https://caged.test'").await;
    let cookie = async |name: &str, origin: &str| {
        let request = sign_in(&host.client, &json!({ "key": host.client.key }));
        let response = request.header("host", name).header("origin", origin).send().await.unwrap();
        let (pair, attributes) = header(&response, "set-cookie").split_once("; ").unwrap();
        format!("{} {attributes}", pair.split_once('=').unwrap().0)
    };
    let usual = "Path=/v1; Max-Age=2592000; HttpOnly; SameSite=Strict";
    let public = cookie("caged.test", "https://caged.test").await;
    assert_eq!(public, format!("caged_login {usual}; Secure"));
    let tunnelled = cookie("localhost:9000", "http://localhost:9000").await;
    assert_eq!(tunnelled, format!("caged_login_9000 {usual}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_acts_as_its_key_and_ends_with_it_or_its_time() {
    let host = Host::new("").await;
    let reader = Browser::new(&host.key("local", "operator", Scope::ReadOnly)).await;
    assert_eq!(status(reader.request("GET sandboxes")).await, 200);
    assert_eq!(status(reader.request("POST sandboxes")).await, 403);
    let out = reader.request("DELETE auth/browser").send().await.unwrap();
    assert!(header(&out, "set-cookie").contains("Max-Age=0") && !reader.is_signed_in().await);

    let made = host.client.ok("POST account/keys", json!({ "name": "laptop" })).await;
    let client = host.client.with_key(made["key"].as_str().unwrap());
    let (browser, unused) = (Browser::new(&client).await, link(&client).await);
    let lasting = Browser::new(&host.client).await;
    let revoke = format!("DELETE account/keys/{}", made["info"]["id"].as_str().unwrap());
    host.client.ok(&revoke, Value::Null).await;
    assert!(!browser.is_signed_in().await);
    assert_eq!(status(sign_in(&client, &unused)).await, 401);

    // The new server has another port, so the request names the old one.
    let old = lasting.client.url.trim_start_matches("http://").to_owned();
    let host = Host::start(host.stop().await, Isolation::Container).await.unwrap();
    let lasting = Browser { client: host.client.clone(), ..lasting };
    assert_eq!(status(lasting.request("GET account").header("host", &old)).await, 200);
    let database = rusqlite::Connection::open(host.home.path().join("accounts.db")).unwrap();
    database.execute("UPDATE browser_logins SET expires = expires - 30 * 86400000", []).unwrap();
    assert_eq!(status(lasting.request("GET account").header("host", &old)).await, 401);
}

#[tokio::test(flavor = "multi_thread")]
async fn logins_are_listed_and_ended_by_their_member_or_an_owner() {
    let host = Host::new("").await;
    let (owner, member) = (host.owner("acme", Plan::Pro), host.member("acme", "dev"));
    let (first, owners) = (Browser::new(&member).await, Browser::new(&owner).await);
    let again = sign_in(&member, &link(&member).await).header("cookie", &first.cookie);
    let members = Browser::by(&member, again).await;
    assert!(!first.is_signed_in().await);

    let all = answer(owners.request("GET account/sessions")).await;
    let shown = |it: &Value| json!([it["user_agent"], it["ip"], it["current"]]);
    let shown: Value = all.as_array().unwrap().iter().map(shown).collect();
    assert_eq!(shown, json!([["Test/1", "127.0.0.1", true], ["Test/1", "127.0.0.1", false]]));
    assert_eq!(member.get("account/sessions").await, json!([all[1]]));
    assert_eq!(host.client.get("account/sessions").await, json!([]));

    let end = |at: usize| format!("DELETE account/sessions/{}", all[at]["id"].as_str().unwrap());
    member.refused(&end(0), Value::Null, 404, "no browser login").await;
    let limited = host.key("acme", "owner", Scope::Sandbox);
    limited.refused(&end(1), Value::Null, 403, "scope full").await;
    assert_eq!(status(owners.request(&end(1))).await, 204);
    assert!(!members.is_signed_in().await);

    for _ in 0..64 {
        Browser::new(&owner).await;
    }
    assert_eq!(owner.get("account/sessions").await.as_array().unwrap().len(), 64);
    assert!(!owners.is_signed_in().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_logins_sockets_and_previews_end_with_it() {
    let host = Host::new("").await;
    let (client, sandbox) = (&host.client, host.client.create(json!({})).await);
    let agent = client.agent(&sandbox).await;
    assert_eq!(status(sign_in(client, &json!({ "key": agent.key }))).await, 401);

    let browser = Browser::new(client).await;
    let ticket = answer(browser.request("POST auth/socket-ticket")).await;
    let ticket = client.with_key(ticket["ticket"].as_str().unwrap());
    let path = format!("{sandbox}/terminal?rows=9&");
    let from_elsewhere = bare(client, &format!("GET {path}token={}", ticket.key))
        .header("upgrade", "websocket")
        .header("origin", "http://127.0.0.1:3000");
    assert_eq!(answer(from_elsewhere).await["reason"]["code"], "wrong_origin");
    let mut socket = ticket.socket(&path, "terminal").await.unwrap();

    client.ok(&format!("POST {sandbox}/ports/1/protect"), json!({ "password": "x" })).await;
    let link = answer(browser.request(&format!("POST {sandbox}/ports/1/link"))).await;
    let url = Url::parse(link["url"].as_str().unwrap()).unwrap();
    let visit =
        |query: &str| bare(client, &format!("GET /?{query}")).header("host", url.authority());
    let welcome = visit(url.query().unwrap()).send().await.unwrap();
    let cookie = header(&welcome, "set-cookie").split(';').next().unwrap();
    // It is let in, and finds that nothing listens.
    assert_eq!(status(visit("").header("cookie", cookie)).await, 502);

    assert_eq!(status(browser.request("DELETE auth/browser")).await, 204);
    assert_eq!(status(visit("").header("cookie", cookie)).await, 401);
    while !socket.next().await.unwrap().unwrap().is_close() {}
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_browser_must_name_this_server_and_come_from_its_pages() {
    let host = Host::new("[server]\npublic_url = 'https://caged.test'").await;
    let verdict = async |line: &str, headers: &[(&str, &str)]| {
        let with =
            |request: RequestBuilder, &(name, value): &(&str, &str)| request.header(name, value);
        let response = headers.iter().fold(host.client.request(line), with).send().await.unwrap();
        let problem: Value = response.json().await.unwrap_or_default();
        problem["reason"]["code"].as_str().unwrap_or("ok").to_owned()
    };
    for (name, origin, expected) in [
        ("localhost:9000", "http://localhost:9000", "ok"),
        ("[::1]:7433", "http://[::1]:7433", "ok"),
        ("192.0.2.7", "https://192.0.2.7", "ok"),
        ("Caged.test:8443", "https://caged.test:8443", "ok"),
        ("127.0.0.1:7433", "https://caged.test", "ok"),
        ("rebound.test:7433", "http://rebound.test:7433", "wrong_host"),
        ("localhost.rebound.test", "http://localhost.rebound.test", "wrong_host"),
        ("rebound.test@localhost", "http://localhost", "wrong_host"),
        ("localhost:7433", "http://localhost:3000", "wrong_origin"),
        ("localhost:7433", "http://cage-1-3000.localhost:7433", "wrong_origin"),
        ("localhost:7433", "null", "wrong_origin"),
    ] {
        let got = verdict("POST auth/socket-ticket", &[("host", name), ("origin", origin)]).await;
        assert_eq!(got, expected, "{name} from {origin}");
    }
    assert_eq!(verdict("GET account", &[("host", "build-box")]).await, "ok");
    assert_eq!(verdict("GET /", &[("host", "build-box")]).await, "wrong_host");
    let from = |site, kind| [("sec-fetch-site", site), ("sec-fetch-dest", kind)];
    assert_eq!(verdict("GET /", &from("cross-site", "document")).await, "ok");
    assert_eq!(verdict("GET /", &from("same-site", "iframe")).await, "wrong_origin");
    assert_eq!(verdict("GET account", &from("cross-site", "script")).await, "wrong_origin");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_was_started_on_demand_waits_for_a_browser() {
    let start = async || {
        let options = Options { on_demand: true, ..Options::default() };
        let mut host = Host::start_with(Host::home(""), options).await.unwrap();
        // An open connection would keep it up too.
        host.client.http = crate::fixture::http().pool_max_idle_per_host(0).build().unwrap();
        host
    };
    let (linked, visited) = (start().await, start().await);
    link(&linked.client).await;
    Browser::new(&visited.client).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let unwanted = start().await;
    eventually(async || unwanted.has_exited().then_some(())).await;
    assert!(!linked.has_exited() && !visited.has_exited());
}

/// The requests that the dashboard makes. Chromium itself is too slow in the lab.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs KVM"]
async fn a_login_types_in_a_microvm_and_gets_all_that_a_replay_shows() {
    let host = Host::start(Host::home(""), Isolation::Vm).await.unwrap();
    let browser = Browser::new(&host.client).await;
    let made =
        answer(browser.request("POST sandboxes").json(&small(json!({ "name": "vm" })))).await;
    assert_eq!(made["isolation"], "vm", "{made}");

    let ticket = answer(browser.request("POST auth/socket-ticket")).await;
    let ticket = host.client.with_key(ticket["ticket"].as_str().unwrap());
    let path = "sandboxes/vm/terminal?rows=24&cols=80&session=dashboard&";
    let mut socket = ticket.socket(path, "terminal").await.unwrap();
    let line = json!({ "type": "input", "data": "echo $((6 * 7))-shown | tee note; exit\n" });
    socket.send(line.to_string().into()).await.unwrap();
    while !socket.next().await.unwrap().unwrap().is_close() {}
    host.client.sh("sandboxes/vm", "true").await;
    assert_eq!(status(browser.request("DELETE sandboxes/vm")).await, 204);

    let text = async |line: &str| browser.request(line).send().await.unwrap().text().await.unwrap();
    let replay = answer(browser.request("GET sessions/vm/replay")).await;
    let mut events = replay["events"].as_array().unwrap().iter().map(|event| &event["data"]);
    let blob = events.rfind(|data| data["operation"] == "content").unwrap()["blob"].as_str();
    assert_eq!(text(&format!("GET sessions/vm/blobs/{}", blob.unwrap())).await, "42-shown\n");
    assert!(text("GET sessions/vm/export?format=cast").await.contains("42-shown"));
    host.end().await;
}
