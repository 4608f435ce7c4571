//! The server, as its clients see it. Sandboxes here have no network, so nothing leaves loopback.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod access;
mod agents;
mod alerts;
mod billing;
mod browser;
mod budget;
mod delivery;
mod export;
mod fixture;
mod limits;
mod mcp;
mod pipelines;
mod plans;
mod previews;
mod receivers;
mod record;
mod sandboxes;
mod sdk;
mod secrets;
mod settings;
mod snapshots;
mod sockets;
mod strangers;
mod workforce;
