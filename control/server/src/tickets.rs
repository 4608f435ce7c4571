//! Secrets that work once, and not for long.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use caged_common::ids::{fingerprint, new_secret};
use caged_common::lock;

use crate::problem::{Refusal, Result};

const MAX_OPEN: usize = 10_000;

/// So that one caller cannot take them all.
const MAX_EACH: usize = 200;

pub struct Tickets<T> {
    prefix: &'static str,
    pub lifetime: Duration,
    open: Mutex<HashMap<[u8; 32], Ticket<T>>>,
}

struct Ticket<T> {
    since: Instant,
    caller: String,
    value: T,
}

impl<T> Tickets<T> {
    pub fn new(prefix: &'static str, lifetime: Duration) -> Self {
        Self { prefix, lifetime, open: Mutex::default() }
    }

    pub fn issue(&self, caller: &str, value: T) -> Result<String> {
        let mut open = lock(&self.open);
        open.retain(|_, ticket| ticket.since.elapsed() < self.lifetime);
        let own = open.values().filter(|ticket| ticket.caller == caller).count();
        if open.len() >= MAX_OPEN || own >= MAX_EACH {
            let detail = "too many tickets or logins are open; try again in a minute";
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail));
        }
        let secret = new_secret(self.prefix);
        open.insert(
            fingerprint(&secret),
            Ticket { since: Instant::now(), caller: caller.into(), value },
        );
        Ok(secret)
    }

    pub fn redeem(&self, secret: &str) -> Option<T> {
        let Ticket { since, value, .. } = lock(&self.open).remove(&fingerprint(secret))?;
        (since.elapsed() < self.lifetime).then_some(value)
    }

    /// Looks at a ticket without using it up.
    pub fn peek<U>(&self, secret: &str, look: impl FnOnce(&T) -> U) -> Option<U> {
        let open = lock(&self.open);
        let Ticket { since, value, .. } = open.get(&fingerprint(secret))?;
        (since.elapsed() < self.lifetime).then(|| look(value))
    }

    /// Visits the open tickets until `visit` has an answer.
    pub fn find_map<U>(&self, visit: impl FnMut(&mut T) -> Option<U>) -> Option<U> {
        let mut open = lock(&self.open);
        let fresh = open.values_mut().filter(|ticket| ticket.since.elapsed() < self.lifetime);
        fresh.map(|ticket| &mut ticket.value).find_map(visit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_works_once_and_only_in_time() {
        let [fresh, stale] = [Duration::MAX, Duration::ZERO].map(|time| Tickets::new("t_", time));
        let secret = fresh.issue("a", 7).unwrap();
        assert_eq!([fresh.redeem(&secret), fresh.redeem(&secret)], [Some(7), None]);
        assert_eq!(stale.redeem(&stale.issue("a", 7).unwrap()), None);
    }

    #[test]
    fn one_caller_cannot_take_every_ticket() {
        let tickets = Tickets::new("", Duration::MAX);
        assert_eq!(
            (0..=MAX_EACH).filter_map(|_| tickets.issue("greedy", ()).ok()).count(),
            MAX_EACH
        );
        tickets.issue("other", ()).unwrap();
    }
}
