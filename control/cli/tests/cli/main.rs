//! The `caged` command, as a user runs it.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod network;
mod record;
mod run;
mod user;
