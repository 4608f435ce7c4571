//! The `caged` command, as a user runs it.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod record;
mod run;
mod user;
