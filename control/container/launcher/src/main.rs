//! The static program that builds a container's namespaces.

fn main() {}
