//! Counts requests by the minute.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use caged_common::lock;

use crate::caller::Caller;
use crate::problem::Refusal;

const MINUTE: Duration = Duration::from_mins(1);

/// An agent at work makes a few a second.
const DEFAULT_REQUEST_RATE: u32 = 6000;

pub struct Window {
    began: Instant,
    requests: u32,
}

impl Default for Window {
    fn default() -> Self {
        Self { began: Instant::now(), requests: 0 }
    }
}

impl Window {
    /// Counts a request. If it is one too many, returns the seconds to wait. A `rate` of 0 is none.
    pub fn count(&mut self, rate: u32) -> Option<u64> {
        // A preview gains a rate when its server becomes shared, and owes nothing from before.
        if rate == 0 {
            return None;
        }
        if self.began.elapsed() >= MINUTE {
            *self = Self::default();
        }
        self.requests = self.requests.saturating_add(1);
        let wait = || MINUTE.saturating_sub(self.began.elapsed()).as_secs() + 1;
        (self.requests > rate).then(wait)
    }
}

/// One window for each account.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<String, Window>>);

impl Rates {
    /// The answer to a request that is one too many. The operator's never is.
    pub fn refusal(&self, caller: &Caller) -> Option<Response> {
        if caller.owns_host() {
            return None;
        }
        let rate = caller.app.settings.request_rate.unwrap_or(DEFAULT_REQUEST_RATE);
        let wait = lock(&self.0).entry(caller.account.id.clone()).or_default().count(rate)?;
        let detail = format!(
            "this account has had its {rate} requests for the minute; try again in {wait} s, or have \
             the operator raise `request_rate` under [server]"
        );
        let refusal = Refusal::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail);
        Some(([(header::RETRY_AFTER, wait)], refusal).into_response())
    }
}
