//! Builds the guest agent, the launcher and the jailed monitor as static programs.
//!
//! They need other compiler flags than the crates around them, and Cargo cannot yet say so for a
//! dependency. So this runs a second Cargo, which also works under `cargo install`.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";
const PROFILE: &str = "embedded";
const SOURCES: [&str; 6] = [
    "guest-agent",
    "control/container/launcher",
    "control/monitor",
    "devices/src",
    "vmm/src",
    "Cargo.toml",
];

/// What the outer build passes down that must not shape these programs.
const INHERITED: [&str; 4] =
    ["RUSTC_WORKSPACE_WRAPPER", "CLIPPY_ARGS", "CARGO_BUILD_BUILD_DIR", "CARGO_TARGET_DIR"];

fn main() {
    let variable = |name| PathBuf::from(env::var_os(name).expect("Cargo sets it"));
    let workspace = variable("CARGO_MANIFEST_DIR").join("../..");
    let target_dir = variable("OUT_DIR").join("target");
    for source in SOURCES {
        println!("cargo::rerun-if-changed={}", workspace.join(source).display());
    }

    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .current_dir(&workspace)
        .args(["build", "--package=caged-agent", "--package=caged-launcher"])
        .args(["--package=caged-monitor", "--bins"])
        .args(["--target", TARGET, "--profile", PROFILE, "--target-dir"])
        .arg(&target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static");
    for name in INHERITED {
        cargo.env_remove(name);
    }
    let status = cargo.status().expect("cannot run Cargo");
    assert!(status.success(), "cannot build the static programs; is glibc's libc.a installed?");
    println!("cargo::rustc-env=PROGRAMS={}", target_dir.join(TARGET).join(PROFILE).display());
}
