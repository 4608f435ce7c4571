//! The half of a login that no script can read.

use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, header};
use caged_common::ids::fingerprint;

use super::origin::addressed;
use crate::app::App;

/// Named for the port, since two servers that `ssh -L` brings to one host share their cookies.
fn name(request: &HeaderMap) -> String {
    let port = addressed(request, "http").and_then(|url| url.port());
    port.map_or_else(|| "caged_login".into(), |port| format!("caged_login_{port}"))
}

/// The fingerprint of each cookie of that name. Another page on this host may have added some.
pub fn sent(request: &HeaderMap) -> Vec<[u8; 32]> {
    let prefix = format!("{}=", name(request));
    let lines = request.get_all(header::COOKIE).iter();
    let pairs = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';'));
    pairs
        .filter_map(|it| it.trim_ascii().strip_prefix(prefix.as_bytes()))
        .map(fingerprint)
        .collect()
}

/// The header that sets it or, with no lifetime, removes it.
pub fn set(
    app: &App,
    request: &HeaderMap,
    value: &str,
    lifetime: Duration,
) -> [(HeaderName, String); 1] {
    // A server that is public under https may also be reached through a tunnel, without.
    let origin = request.get(header::ORIGIN).and_then(|origin| origin.to_str().ok());
    let is_https = origin.unwrap_or(app.url.as_str()).starts_with("https:");
    let secure = if is_https { "; Secure" } else { "" };
    let (name, seconds) = (name(request), lifetime.as_secs());
    let cookie =
        format!("{name}={value}; Path=/v1; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    [(header::SET_COOKIE, cookie)]
}
