//! The crate through its public API. Stand-ins for kbuild and mmdebstrap keep these tests quick
//! and off the network; `cargo xtask test --vm` runs the real tools to fill its cache.

#![cfg(test)]

mod fixture;
mod guest_files;
mod kernel;
mod template;
