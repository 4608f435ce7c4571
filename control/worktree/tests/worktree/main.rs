//! Work in and out, with a local folder for the sandbox.

#![cfg(unix)]
#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod copy;
mod fixture;
mod hostile;
mod pull;
mod push;
