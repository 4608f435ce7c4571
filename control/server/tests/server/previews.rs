//! Previews: their origins, passwords, rate limits and WebSockets.

use caged::Isolation;
use reqwest::{RequestBuilder, Response, Url};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{Client, Host, eventually};

/// Listens on loopback only. It answers with the request's head or, after an upgrade, echoes.
const SITE: &str = r#"perl -MIO::Socket::INET -e '
$server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:3000", Listen => 9);
while ($peer = $server->accept) {
    $head = do { local $/ = "\r\n\r\n"; <$peer> };
    if ($head =~ /^upgrade: websocket/mi) {
        print $peer "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
        syswrite $peer, $data while sysread $peer, $data, 99;
    } else {
        print $peer "HTTP/1.0 200 OK\r\nSet-Cookie: a=1; Domain=localhost; Path=/\r\n",
            "Set-Cookie: caged_preview=forged\r\n\r\n$head";
    }
    close $peer;
}'"#;

/// Returns the sandbox's path and the preview's address.
async fn serve_site(client: &Client) -> (String, String) {
    serve_site_with(client, json!({})).await
}

async fn serve_site_with(client: &Client, mut settings: Value) -> (String, String) {
    settings["services"] = json!({ "site": SITE });
    let sandbox = client.create(settings).await;
    let ports = async || client.get(&format!("{sandbox}/ports")).await.get(0).cloned();
    let port = eventually(ports).await;
    assert_eq!(
        json!([port["port"], port["protocol"], port["protected"]]),
        json!([3000, "http", false])
    );
    (sandbox, port["preview_url"].as_str().unwrap().into())
}

/// As a browser that takes the name for the server's would ask.
fn visit(client: &Client, address: &str) -> RequestBuilder {
    let url = Url::parse(address).unwrap();
    let rest = &url[url::Position::BeforePath..];
    client.http.get(format!("{}{rest}", client.url)).header("host", url.authority())
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

fn cookies(response: &Response) -> Vec<&str> {
    response.headers().get_all("set-cookie").iter().map(|it| it.to_str().unwrap()).collect()
}

async fn a_port_is_served_at_an_origin_of_its_own(isolation: Isolation) {
    let host = Host::start(Host::home(""), isolation).await.unwrap();
    let (client, (sandbox, url)) = (&host.client, serve_site(&host.client).await);
    let label = sandbox["sandboxes/".len()..].replace('_', "-");
    assert!(url.starts_with(&format!("http://{label}-3000.localhost:")), "{url}");

    let request =
        visit(client, &format!("{url}/v1/account?x=1")).header("cookie", "caged_preview=a; b=2");
    let response = request.send().await.unwrap();
    assert_eq!(cookies(&response), ["a=1; Path=/"]);
    let head = response.text().await.unwrap();
    assert!(
        head.starts_with("GET /v1/account?x=1 HTTP/1.1") && head.contains("cookie: b=2\r"),
        "{head}"
    );

    let upgrade =
        visit(client, &url).header("connection", "upgrade").header("upgrade", "websocket");
    let mut socket = upgrade.send().await.unwrap().upgrade().await.unwrap();
    socket.write_u8(7).await.unwrap();
    assert_eq!(socket.read_u8().await.unwrap(), 7);

    assert_eq!(status(visit(client, &url.replace("-3000", "-3001"))).await, 502);
    assert_eq!(status(visit(client, &url.replace("cage-", "cage-0"))).await, 404);
    client.ok(&format!("POST {sandbox}/pause"), Value::Null).await;
    assert_eq!(status(visit(client, &url)).await, 503);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_containers_port_is_served() {
    a_port_is_served_at_an_origin_of_its_own(Isolation::Container).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs KVM"]
async fn a_microvms_port_is_served() {
    a_port_is_served_at_an_origin_of_its_own(Isolation::Vm).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_link_has_a_password_and_a_rate_and_the_owner_has_neither() {
    let host = Host::new("[server]\npreview_rate = 6\npreview_domain = '*.Preview.test'").await;
    let (client, (sandbox, url)) = (&host.client, serve_site(&host.client).await);
    assert!(url.contains("-3000.preview.test:"), "{url}");
    let protect = async |password: &str| {
        let line = format!("POST {sandbox}/ports/3000/protect");
        assert_eq!(client.ok(&line, json!({ "password": password })).await["protected"], true);
    };
    let ours = |response: &Response| {
        cookies(response).pop().unwrap().split(';').next().unwrap().to_owned()
    };
    let with_password = |password| visit(client, &url).basic_auth("any", Some(password));
    let with_cookie = |cookie| visit(client, &url).header("cookie", cookie);

    protect("first:pass").await;
    assert_eq!(
        [status(visit(client, &url)).await, status(with_password("wrong")).await],
        [401, 401]
    );
    let response = with_password("first:pass").send().await.unwrap();
    let guest = ours(&response);
    assert!(!response.text().await.unwrap().contains("authorization"));
    let request = with_cookie(&guest).basic_auth("another", Some("first:pass"));
    let head =
        request.header("x-forwarded-host", "forged").send().await.unwrap().text().await.unwrap();
    assert!(head.starts_with("GET") && !head.contains("authorization") && !head.contains("forged"));
    protect("second").await;
    assert_eq!(
        [status(with_cookie(&guest)).await, status(with_password("first:pass")).await],
        [401, 401]
    );
    assert_eq!(status(with_password("second")).await, 429);

    let link = client.ok(&format!("POST {sandbox}/ports/3000/link"), Value::Null).await;
    let open = || visit(client, link["url"].as_str().unwrap());
    let owner = ours(&open().send().await.unwrap());
    assert_eq!([status(open()).await, status(with_cookie(&owner)).await], [403, 200]);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_accounts_key_link_and_cookie_open_no_preview() {
    let host = Host::new("[server]\nallow_containers = true").await;
    let [owner, stranger] = ["a", "b"].map(|name| host.owner(name, caged_server::Plan::Team));
    let ((sandbox, url), (own, own_url)) = (serve_site(&owner).await, serve_site(&stranger).await);
    owner.ok(&format!("POST {sandbox}/ports/3000/protect"), json!({ "password": "pass" })).await;
    let own_link = async || {
        let link = stranger.ok(&format!("POST {own}/ports/3000/link"), Value::Null).await;
        link["url"].as_str().unwrap().to_owned()
    };
    let welcome = visit(&stranger, &own_link().await).send().await.unwrap();
    let cookie = cookies(&welcome)[0].split(';').next().unwrap();

    let attempts = [
        (visit(&stranger, &url).bearer_auth(&stranger.key), 401),
        (visit(&stranger, &url).header("cookie", cookie), 401),
        (visit(&stranger, &own_link().await.replace(&own_url, &url)), 403),
        (stranger.request(&format!("POST {sandbox}/ports/3000/link")), 404),
        (visit(&stranger, &url).basic_auth("any", Some("pass")), 200),
    ];
    for (attempt, expected) in attempts {
        assert_eq!(status(attempt).await, expected);
    }
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shared_server_allows_a_hundred_requests_a_minute() {
    let host = Host::new("").await;
    let (client, (_, url)) = (&host.client, serve_site(&host.client).await);
    let burst = async || {
        let statuses = futures_util::future::join_all((0..101).map(|_| {
            // A closed port counts too, and answers at once.
            status(visit(client, &url.replace("-3000", "-1")))
        }));
        statuses.await.into_iter().filter(|&status| status == 429).count()
    };
    assert_eq!(burst().await, 0);
    host.owner("second", caged_server::Plan::Free);
    assert_eq!(burst().await, 1);
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_socket_wakes_its_sandbox_and_closes_with_a_new_password() {
    let host = Host::new("").await;
    let client = &host.client;
    let (sandbox, url) = serve_site_with(client, json!({ "timeout": 1 })).await;
    let upgrade =
        visit(client, &url).header("connection", "upgrade").header("upgrade", "websocket");
    let mut socket = upgrade.send().await.unwrap().upgrade().await.unwrap();
    client.await_status(&sandbox, "paused").await;
    socket.write_u8(7).await.unwrap();
    assert_eq!(socket.read_u8().await.unwrap(), 7);

    client.ok(&format!("POST {sandbox}/ports/3000/protect"), json!({ "password": "new" })).await;
    assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    host.end().await;
}
