//! Counts and logs requests. Neither has a query, which may hold a key.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use caged::{SandboxInfo, SandboxState};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Registry, Unit};
use tracing::Instrument;

use crate::app::App;

type Labels<const N: usize> = [(&'static str, String); N];

pub struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    latency: Family<Labels<1>, Histogram, fn() -> Histogram>,
    sandboxes: Family<Labels<1>, Gauge>,
    memory: Gauge,
    pub previews: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        let buckets: fn() -> _ = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let mut it = Self {
            registry: Registry::with_prefix("caged"),
            requests: Family::default(),
            latency: Family::new_with_constructor(buckets),
            sandboxes: Family::default(),
            memory: Gauge::default(),
            previews: Counter::default(),
        };
        let registry = &mut it.registry;
        registry.register("http_requests", "API requests", it.requests.clone());
        let help = "Time to an API answer's header";
        registry.register_with_unit("http_request", help, Unit::Seconds, it.latency.clone());
        registry.register("preview_requests", "Requests for previews", it.previews.clone());
        registry.register("sandboxes", "Sandboxes that are not destroyed", it.sandboxes.clone());
        let help = "Memory that live sandboxes were given";
        registry.register_with_unit("sandbox_memory", help, Unit::Bytes, it.memory.clone());
        it
    }
}

impl Metrics {
    pub fn render(&self, sandboxes: &[SandboxInfo]) -> String {
        use SandboxState::*;
        for state in [Pending, Running, Paused, Stopped, Error] {
            let count = sandboxes.iter().filter(|info| info.state == state).map(|_| 1).sum();
            self.sandboxes.get_or_create(&[("state", state.to_string())]).set(count);
        }
        let live = sandboxes.iter().filter(|info| info.state.is_live());
        self.memory.set(live.map(|info| i64::from(info.memory_mib) << 20).sum());
        let mut text = String::new();
        // Writing to a `String` cannot fail.
        let _ = encode(&mut text, &self.registry);
        text
    }
}

pub async fn observe(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    // The pattern and not the path, so that a stranger cannot make up labels.
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
    let route = ("route", route.to_owned());
    let (method, path) = (request.method().as_str(), request.uri().path());
    let span = tracing::info_span!("request", method, path, member = tracing::field::Empty);

    let began = Instant::now();
    let response = next.run(request).instrument(span.clone()).await;
    let (status, seconds) = (response.status().as_u16(), began.elapsed().as_secs_f64());
    app.metrics.latency.get_or_create(std::array::from_ref(&route)).observe(seconds);
    app.metrics.requests.get_or_create(&[route, ("status", status.to_string())]).inc();
    span.in_scope(|| tracing::info!(status, seconds, "answered"));
    response
}
