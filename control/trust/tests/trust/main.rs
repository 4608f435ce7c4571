//! The rules, on events that are written here. `tests/conformance` has the real actions.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod actions;
mod commands;
mod custom;
mod files;
mod hostile;
mod session;
