//! The crate through its public API. Stand-ins for kbuild and mmdebstrap keep these tests quick
//! and off the network; `cargo xtask test --vm` runs the real tools to fill its cache. Registries
//! are on loopback.

#![cfg(test)]

mod fixture;
mod guest_files;
mod import;
mod kernel;
mod layout;
mod pull;
mod servers;
mod template;
mod upkeep;
