//! Serves the dashboard's files. They hold no data: the page gets that from the API.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caged_common::ids::fingerprint;

use crate::app::App;

/// The terminal sets styles inline. With Trusted Types and no policy, no text can become markup.
const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("cache-control", "no-cache"),
    ("content-security-policy", CSP),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// The dashboard's files. They are handed in, so that building the server takes no Node.
#[derive(Clone, Copy)]
pub struct Dashboard {
    /// Served at `/`.
    pub index_html: &'static str,
    /// Served at `/assets/app.js`.
    pub app_js: &'static str,
    /// Served at `/assets/app.css`, and put in each exported replay.
    pub app_css: &'static str,
    /// Served at `/assets/icon.svg`.
    pub icon_svg: &'static str,
    /// Put in each exported replay.
    pub offline_js: &'static str,
}

impl Dashboard {
    pub(crate) fn routes(self) -> Router<Arc<App>> {
        Router::new()
            .route("/", file("text/html; charset=utf-8", self.index_html))
            .route("/assets/app.js", file("text/javascript; charset=utf-8", self.app_js))
            .route("/assets/app.css", file("text/css; charset=utf-8", self.app_css))
            .route("/assets/icon.svg", file("image/svg+xml", self.icon_svg))
    }
}

pub fn is_file(path: &str) -> bool {
    path == "/" || path.starts_with("/assets/")
}

/// SHA-256, in the base64 that a CSP takes.
pub fn digest(text: &str) -> String {
    BASE64_STANDARD.encode(fingerprint(text))
}

fn file(kind: &'static str, body: &'static str) -> MethodRouter<Arc<App>> {
    // Most servers are started for one command, and never show a page.
    let tag = Arc::new(OnceLock::new());
    get(move |request: HeaderMap| async move {
        let tag = tag.get_or_init(|| format!("\"{}\"", digest(body)));
        answer(&request, tag, kind, body)
    })
}

fn answer(request: &HeaderMap, tag: &str, kind: &'static str, body: &'static str) -> Response {
    let headers = HEADERS.map(|(name, value)| (HeaderName::from_static(name), value));
    let mut kept = request.get_all(header::IF_NONE_MATCH).iter().filter_map(|it| it.to_str().ok());
    // A proxy that compresses puts `W/` in front.
    if kept.any(|tags| tags.contains(tag)) {
        return (StatusCode::NOT_MODIFIED, headers, [(header::ETAG, tag)]).into_response();
    }
    (headers, [(header::ETAG, tag), (header::CONTENT_TYPE, kind)], body).into_response()
}
