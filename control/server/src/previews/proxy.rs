//! Passes a request to a guest's port, and its answer back. That answer is hostile.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header};
use axum::response::Response;
use caged::Sandbox;
use hyper::upgrade::{self, OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;

use super::gate::COOKIE;
use super::notice;
use crate::app::App;
use crate::listener::Peer;

/// These are for one connection, or would speak for other origins on this host.
const NOT_PASSED_ON: [&str; 9] = [
    "alt-svc",
    "clear-site-data",
    "connection",
    "forwarded",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

pub async fn forward(
    app: &App,
    sandbox: &Sandbox,
    port: u16,
    mut request: Request,
    mut epoch: watch::Receiver<()>,
) -> Response {
    let connection = match sandbox.connect(port).await {
        Ok(connection) => connection,
        Err(caged::Error::Guest { .. }) => {
            return notice(StatusCode::BAD_GATEWAY, &format!("nothing listens on port {port}"));
        }
        Err(_) => {
            let why = format!("the sandbox is {}", sandbox.state());
            return notice(StatusCode::SERVICE_UNAVAILABLE, &why);
        }
    };
    let browser = upgrade::on(&mut request);
    let wants_upgrade = prepare(app, &mut request);
    let exchange = async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(connection)).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(request).await
    };
    let Ok(mut response) = exchange.await else {
        return notice(StatusCode::BAD_GATEWAY, &format!("port {port} gave no answer in HTTP"));
    };

    let is_upgrade = wants_upgrade && response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if is_upgrade {
        let joined = join(sandbox.clone(), browser, upgrade::on(&mut response));
        tokio::spawn(async move {
            tokio::select! {
                _ = joined => {}
                _ = epoch.changed() => {}
            }
        });
    }
    strip(response.headers_mut(), is_upgrade);
    confine_cookies(response.headers_mut());
    // A simple server's HTTP/1.0 would close the browser's connection too.
    *response.version_mut() = Default::default();
    response.map(Body::new)
}

/// Returns whether the request asks for an upgrade.
fn prepare(app: &App, request: &mut Request) -> bool {
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let peer = request.extensions().get().map(|Peer(address)| address.ip().to_string());
    let headers = request.headers_mut();
    let wants_upgrade = headers.contains_key(header::UPGRADE);
    strip(headers, wants_upgrade);
    for (name, value) in [
        ("x-forwarded-for", peer.and_then(|peer| peer.try_into().ok())),
        ("x-forwarded-host", headers.get(header::HOST).cloned()),
        ("x-forwarded-proto", app.url.scheme().try_into().ok()),
    ] {
        headers.remove(name);
        headers.extend(value.map(|value: HeaderValue| (HeaderName::from_static(name), value)));
    }
    wants_upgrade
}

fn strip(headers: &mut HeaderMap, keep_upgrade: bool) {
    let protocol = headers.get(header::UPGRADE).filter(|_| keep_upgrade).cloned();
    for name in NOT_PASSED_ON {
        headers.remove(name);
    }
    if let Some(protocol) = protocol {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

/// With a `Domain`, a cookie would reach other previews.
fn confine_cookies(headers: &mut HeaderMap) {
    let cookies: Vec<_> = headers.get_all(header::SET_COOKIE).iter().cloned().collect();
    headers.remove(header::SET_COOKIE);
    for cookie in cookies.iter().map(HeaderValue::as_bytes) {
        let is_named = |part: &[u8], name: &str| {
            let first = part.split(|&byte| byte == b'=').next().unwrap_or_default();
            first.trim_ascii().eq_ignore_ascii_case(name.as_bytes())
        };
        let parts = cookie.split(|&byte| byte == b';').enumerate();
        let kept = parts.filter(|&(index, part)| index == 0 || !is_named(part, "domain"));
        let kept = kept.map(|(_, part)| part).collect::<Vec<_>>().join(&b';');
        if let (false, Ok(kept)) = (is_named(cookie, COOKIE), HeaderValue::from_bytes(&kept)) {
            headers.append(header::SET_COOKIE, kept);
        }
    }
}

/// Carries an upgraded connection until either side leaves.
async fn join(sandbox: Sandbox, browser: OnUpgrade, guest: OnUpgrade) -> std::io::Result<()> {
    let (browser, guest) = tokio::try_join!(browser, guest).map_err(std::io::Error::other)?;
    let (mut from_browser, mut to_browser) = tokio::io::split(TokioIo::new(browser));
    let (mut from_guest, mut to_guest) = tokio::io::split(TokioIo::new(guest));
    let inward = async {
        let mut buffer = vec![0; 16 << 10];
        while let len @ 1.. = from_browser.read(&mut buffer).await? {
            // It wakes a sandbox that fell asleep. For one that stays paused, the data waits.
            let _ = sandbox.touch().await;
            to_guest.write_all(&buffer[..len]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = inward => ended,
        ended = tokio::io::copy(&mut from_guest, &mut to_browser) => ended.map(drop),
    }
}
