//! Counts each address's connections, so that one stranger cannot take every descriptor.

use std::collections::HashMap;
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, Weak};

use axum::http::StatusCode;
use caged_common::lock;
use tokio::net::TcpStream;

use crate::problem::Refusal;

/// Enough for a terminal and an event stream to each of many hundred sandboxes.
const DEFAULT_LIMIT: usize = 4096;

/// One IPv6 host usually has a whole /64.
const NETWORK_MASK: u128 = !0 << 64;

pub struct Crowding {
    limit: usize,
    /// An address has as many connections as there are clones of its seat.
    seats: Mutex<HashMap<IpAddr, Weak<()>>>,
}

/// A connection's place in the count, until this is dropped.
pub struct Seat {
    _counted: Arc<()>,
}

impl Crowding {
    /// A `limit` of 0 is none.
    pub fn new(limit: Option<usize>) -> Self {
        Self { limit: limit.unwrap_or(DEFAULT_LIMIT), seats: Mutex::default() }
    }

    pub fn seat(&self, address: IpAddr) -> Option<Seat> {
        let host = match address.to_canonical() {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & NETWORK_MASK).into(),
            address => address,
        };
        let mut seats = lock(&self.seats);
        if seats.len() == seats.capacity() {
            seats.retain(|_, seat| seat.strong_count() > 0);
        }
        let taken = seats.entry(host).or_default();
        if self.limit != 0 && taken.strong_count() >= self.limit {
            return None;
        }
        let seat = taken.upgrade().unwrap_or_default();
        *taken = Arc::downgrade(&seat);
        Some(Seat { _counted: seat })
    }

    /// Answers in plain HTTP without reading or waiting, which would hold the descriptor.
    pub fn turn_away(&self, stream: TcpStream) {
        let detail = format!(
            "this address has its {} connections open; close some, or have the operator raise \
             `connections` under [server]",
            self.limit
        );
        let refusal = Refusal::new(StatusCode::TOO_MANY_REQUESTS, "rate_limited", detail);
        let body = serde_json::json!(refusal.into_problem());
        let answer = format!(
            "HTTP/1.1 429 Too Many Requests\r\ncontent-type: application/problem+json\r\n\
             content-length: {}\r\nconnection: close\r\n\r\n{body}",
            body.to_string().len()
        );
        // It fails only for a connection that is gone.
        let _ = stream.into_std().and_then(|mut stream| stream.write_all(answer.as_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_addresses_of_one_host_share_a_limit() {
        let crowding = Crowding::new(Some(1));
        let seat = |address: &str| crowding.seat(address.parse().unwrap());
        let held = ["192.0.2.1", "2001:db8::1"].map(|address| seat(address).unwrap());
        assert!(seat("::ffff:192.0.2.1").is_none() && seat("2001:db8::2").is_none());
        assert!(seat("::ffff:192.0.2.2").is_some() && seat("2001:db8:0:1::1").is_some());
        drop(held);
        assert!(seat("192.0.2.1").is_some());
    }

    #[test]
    fn addresses_that_have_left_are_forgotten() {
        let crowding = Crowding::new(None);
        for address in 0..1000_u32 {
            crowding.seat(address.to_be_bytes().into()).unwrap();
        }
        assert!(lock(&crowding.seats).len() < 10);
    }
}
