//! Refuses what another site's page has a browser send. Programs send none of these headers, and
//! may call the server by any name.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use url::{Host, Url};

use super::PROOF;
use crate::app::App;
use crate::dashboard;
use crate::problem::{Refusal, Result};

const SITE: &str = "sec-fetch-site";

pub async fn check(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let is_browser = ["origin", SITE, PROOF].iter().any(|name| headers.contains_key(*name));
    if (is_browser || dashboard::is_file(request.uri().path())) && !is_own_host(&app, headers) {
        let detail = "a browser may call this server localhost, or by its IP address or its \
            public_url; for another name, set public_url under [server]";
        return Err(Refusal::new(StatusCode::FORBIDDEN, "wrong_host", detail));
    }
    let is_foreign = |origin| !is_own_origin(&app, headers, origin);
    if headers.get_all(header::ORIGIN).iter().any(is_foreign) || is_embedded(&request) {
        let detail = "only the server's own pages may call it from a browser; behind a proxy, set \
            public_url under [server]";
        return Err(Refusal::new(StatusCode::FORBIDDEN, "wrong_origin", detail));
    }
    Ok(next.run(request).await)
}

/// Where a request says that it was sent.
pub fn addressed(request: &HeaderMap, scheme: &str) -> Option<Url> {
    let host = request.get(header::HOST)?.to_str().ok();
    let host = host.filter(|host| !host.contains(['/', '\\', '@', '?', '#']))?;
    Url::parse(&format!("{scheme}://{host}")).ok()
}

/// Whoever owns any other name can point it here. The port is free, since a tunnel chooses its own.
fn is_own_host(app: &App, request: &HeaderMap) -> bool {
    let public = app.settings.public_url.as_ref().and_then(Url::domain);
    match addressed(request, "http").as_ref().and_then(Url::host) {
        Some(Host::Domain(name)) => name == "localhost" || Some(name) == public,
        address => address.is_some(),
    }
}

/// A proxy in front may have ended TLS, or replaced the host.
fn is_own_origin(app: &App, request: &HeaderMap, origin: &HeaderValue) -> bool {
    let plain = addressed(request, "http").filter(|_| app.settings.tls_cert.is_none());
    let own = [plain, addressed(request, "https"), app.settings.public_url.clone()];
    own.iter().flatten().any(|url| *origin == url.origin().ascii_serialization())
}

/// Another site's picture or script has no `Origin`. Following its link to here is no harm.
fn is_embedded(request: &Request) -> bool {
    let text = |name| request.headers().get(name).map(HeaderValue::as_bytes);
    let is_link = request.method().is_safe() && text("sec-fetch-dest") == Some(b"document");
    !is_link && !matches!(text(SITE), None | Some(b"same-origin" | b"none"))
}
