//! Compiles the boot benchmark's init, which is a program without a C library.

use std::env;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=init");
    let status = Command::new(env::var("RUSTC")?)
        .args(["init/main.rs", "--edition=2024", "-Dwarnings", "-O", "--crate-name=init"])
        .args(["-Cpanic=abort", "-Cstrip=symbols", "-Crelocation-model=static"])
        .args(["-Clink-args=-nostdlib -static", "--out-dir", &env::var("OUT_DIR")?])
        .status()?;
    if status.success() { Ok(()) } else { Err("the benchmark's init did not compile".into()) }
}
