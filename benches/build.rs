//! Compiles the static programs that the benchmarks run in guests.

use std::env;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    // The init has no C library.
    compile("init", &["-Crelocation-model=static", "-Clink-args=-nostdlib -static"])?;
    compile("worker", &["-Ctarget-feature=+crt-static"])?;
    compile("client", &["-Ctarget-feature=+crt-static"])
}

fn compile(name: &str, flags: &[&str]) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={name}");
    let status = Command::new(env::var("RUSTC")?)
        .args([
            &format!("{name}/main.rs"),
            "--edition=2024",
            "-Dwarnings",
            "-O",
            "--crate-name",
            name,
        ])
        .args(["-Cpanic=abort", "-Cstrip=symbols", "--out-dir", &env::var("OUT_DIR")?])
        .args(flags)
        .status()?;
    if status.success() {
        Ok(())
    } else {
        Err(format!("the benchmark's {name} did not compile").into())
    }
}
