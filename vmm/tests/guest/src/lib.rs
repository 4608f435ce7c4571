//! The init that the monitor's tests boot, built ahead because tests may run without a compiler.

/// The static program in `init/main.rs`.
pub const INIT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));
