//! Start-up benchmarks, beside peers.

fn main() {}
