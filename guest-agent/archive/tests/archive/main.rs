//! Archives of real overlays, and of GNU tar's making.

#![expect(clippy::unwrap_used, reason = "a helper's failure is the test's")]

mod chains;
mod flatten;
mod overlays;
mod world;
