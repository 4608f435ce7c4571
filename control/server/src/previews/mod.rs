//! Serves a sandbox's port at a host name of its own, and so at an origin of its own.

mod gate;
mod proxy;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use self::gate::Admitted;
pub use self::gate::Previews;
use crate::app::App;

/// How a sandbox's id starts, with its underscore as a host name has it.
const LABEL_PREFIX: &str = "cage-";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Preview {
    /// Its id, which is hard to guess. A name would not be.
    pub sandbox: String,
    pub port: u16,
}

impl Preview {
    pub fn url(&self, app: &App) -> String {
        let (scheme, label) = (app.url.scheme(), self.sandbox.replace('_', "-"));
        let port = app.url.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!("{scheme}://{label}-{}.{}{port}", self.port, domain(app))
    }

    fn from_label(label: &str) -> Option<Self> {
        let (id, port) = label.strip_prefix(LABEL_PREFIX)?.split_once('-')?;
        Some(Self { sandbox: format!("cage_{id}"), port: port.parse().ok()? })
    }
}

fn domain(app: &App) -> &str {
    app.settings.preview_domain.as_deref().unwrap_or("localhost")
}

/// Takes the requests that are for previews, and passes on the API's.
pub async fn divert(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let host = host.and_then(|host| host.split(':').next()).unwrap_or_default().to_lowercase();
    let (label, parent) = host.trim_end_matches('.').split_once('.').unwrap_or_default();
    let Some(preview) = Preview::from_label(label).filter(|_| parent == domain(&app)) else {
        return next.run(request).await;
    };
    app.metrics.previews.inc();
    let Some(sandbox) = app.held(&preview.sandbox) else {
        return notice(StatusCode::NOT_FOUND, "there is no such sandbox");
    };
    match gate::admit(&app, &preview, request).await {
        Ok(Admitted { request, cookie, epoch }) => {
            app.revivals.wait_for(sandbox.id()).await;
            let mut response = proxy::forward(&app, &sandbox, preview.port, request, epoch).await;
            response.headers_mut().extend(cookie.map(|cookie| (header::SET_COOKIE, cookie)));
            response
        }
        Err(answer) => answer,
    }
}

/// An answer of ours, for a person in a browser.
fn notice(status: StatusCode, text: &str) -> Response {
    (status, [(header::CACHE_CONTROL, "no-store")], format!("Caged: {text}.\n")).into_response()
}
