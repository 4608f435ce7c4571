//! The caged command.

fn main() {}
