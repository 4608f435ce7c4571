//! Embeds the archive that `CAGED_EMBED_KERNEL` names, as `cargo xtask release` asks, or else none.

use std::path::PathBuf;
use std::{env, fs, io};

const VARIABLE: &str = "CAGED_EMBED_KERNEL";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let source = env::var_os(VARIABLE).map(PathBuf::from);
    if let Some(source) = &source {
        println!("cargo::rerun-if-changed={}", source.display());
    }
    let archive = source.map(fs::read).transpose()?.unwrap_or_default();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(out.join("kernel.tar.zst"), archive)
}
