//! The meter, given the bytes that providers send.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod billing;
mod hosts;
mod prices;
mod replies;
mod requests;
mod streams;
mod wire;
