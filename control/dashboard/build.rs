//! Bundles the dashboard. That happens in a copy, since a build must not write to its sources.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const LOCK: &str = "package-lock.json";
const SOURCES: [&str; 5] = ["package.json", LOCK, "tsconfig.json", "build.mjs", "src"];

const NEEDS: &str = "the dashboard needs Node 20.11 or later and npm on the PATH; to build only the \
    client, which needs neither, add --no-default-features";

fn main() {
    if let Err(error) = bundle() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

fn bundle() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }
    for stale in ["src", "dist"].map(|name| out.join(name)).iter().filter(|it| it.exists()) {
        fs::remove_dir_all(stale)?;
    }
    for source in SOURCES {
        copy(Path::new(source), &out.join(source))?;
    }

    // It is written last, so an install that was interrupted is done again.
    let installed = out.join("node_modules/.installed-lock");
    let lock = fs::read(LOCK)?;
    if fs::read(&installed).ok().as_ref() != Some(&lock) {
        let quiet = ["--prefer-offline", "--no-audit", "--no-fund"];
        run(Command::new("npm").args(["ci", "--omit=dev", "--ignore-scripts"]).args(quiet), &out)?;
        fs::write(installed, lock)?;
    }
    run(Command::new("node").arg("build.mjs").arg(out.join("dist")), &out)
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        let named = |error| io::Error::other(format!("cannot copy {}: {error}", from.display()));
        return fs::copy(from, to).map(drop).map_err(named);
    }
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

fn run(command: &mut Command, folder: &Path) -> io::Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.current_dir(folder).output().map_err(|error| {
        io::Error::other(format!(
            "cannot run {program}, which builds the dashboard: {error}\n{NEEDS}"
        ))
    })?;
    if output.status.success() {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("{program} could not build the dashboard:\n{said}{NEEDS}")))
}
