//! Long runs against a real server: crashes, a full disk, load, and made-up requests. Each prints its figures.

#![expect(clippy::unwrap_used, reason = "a failed step fails the test")]

mod api;
mod bombs;
mod crash;
mod full_disk;
mod host;
mod leftovers;
mod load;
mod tenfold;

use std::io::{self, Write};

/// Runs `case` in a network namespace with no way out, and prints what it returns.
fn run(name: &str, case: impl Future<Output = String>) {
    caged_netns::test(name, || {
        let figures = tokio::runtime::Runtime::new().unwrap().block_on(case);
        // The harness would capture `eprintln!`.
        io::stderr().write_all(format!("{figures}\n").as_bytes()).unwrap();
    });
}

#[test]
fn api() {
    run("api", api::no_request_fails_the_server());
}

#[test]
fn crashes() {
    run("crashes", crash::kill_under_load(200));
}

#[test]
fn full_disk() {
    run("full_disk", full_disk::fill_and_free());
}

#[test]
fn crowd() {
    run("crowd", load::crowd("container", 500));
}

#[test]
#[ignore = "needs KVM"]
fn crowd_of_microvms() {
    run("crowd_of_microvms", load::crowd("vm", 50));
}

#[test]
#[ignore = "needs KVM"]
fn bombs() {
    run("bombs", bombs::spare_the_neighbour());
}

#[test]
fn tenfold() {
    run("tenfold", tenfold::files_and_events());
}

#[test]
fn cycles() {
    run("cycles", load::cycles(5000));
}
