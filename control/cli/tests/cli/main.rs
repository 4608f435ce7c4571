//! The `caged` command, as a user runs it.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod alerts;
mod browser;
mod copy;
mod cost;
mod dashboard;
mod demo;
mod exec;
mod export;
mod gate;
mod hostile;
mod images;
mod lifecycle;
mod network;
mod pipelines;
mod ports;
mod project;
mod record;
mod remote;
mod run;
mod secrets;
mod snapshots;
mod stored;
mod terminal;
mod user;
mod workforce;
