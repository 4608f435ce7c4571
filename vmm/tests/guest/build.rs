//! Compiles the init on its own, since Cargo cannot link just one program statically.

use std::env;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=init");
    let status = Command::new(env::var("RUSTC")?)
        .args(["init/main.rs", "--edition=2024", "-Dwarnings", "-O", "--crate-name=init"])
        .args(["-Ctarget-feature=+crt-static", "-Cpanic=abort", "-Cstrip=symbols"])
        .args(["--out-dir", &env::var("OUT_DIR")?])
        .status()?;
    if status.success() { Ok(()) } else { Err("the test init did not compile".into()) }
}
