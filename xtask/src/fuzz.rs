//! `cargo xtask fuzz`: builds the targets in `fuzz` with cargo-fuzz, and runs each in turn.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{Arguments, cargo, packages};

const TRIPLE: &str = "x86_64-unknown-linux-gnu";

/// A target gets a network with no way out, and room for its files that it cannot overfill.
const ENTER: &str = r#"ip link set lo up && mount -t tmpfs -o size=1g fuzz "$TMPDIR" && exec "$@""#;

pub fn run(mut arguments: Arguments) -> Result<()> {
    let mut seconds = 300u32;
    if arguments.pop_front_if(|first| first == "--seconds").is_some() {
        let given = arguments.pop_front().and_then(|number| number.to_str()?.parse().ok());
        seconds =
            given.filter(|&seconds| seconds > 0).context("--seconds takes a number above 0")?;
    }
    let workspace = cargo::xtask_dir().join("..").canonicalize()?;
    let known = targets(&workspace)?;
    let mut names: Vec<_> = arguments.iter().map(|name| name.display().to_string()).collect();
    for name in &names {
        ensure!(
            known.contains(name),
            "there is no target {name:?}; choose from {}",
            known.join(", ")
        );
    }
    if names.is_empty() {
        names = known;
    }

    let work = workspace.join("target/fuzz");
    build(&work)?;
    let mut failed = Vec::new();
    for name in names {
        if !fuzz(&work, &name, seconds)? {
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "faults were found by {}", failed.join(", "));
    Ok(())
}

fn targets(workspace: &Path) -> Result<Vec<String>> {
    let name = |entry: fs::DirEntry| Some(entry.path().file_stem()?.to_str()?.to_owned());
    let mut names: Vec<_> =
        fs::read_dir(workspace.join("fuzz/src/bin"))?.flatten().filter_map(name).collect();
    names.sort();
    Ok(names)
}

/// With checks of overflow and no sanitizer, which would take a nightly compiler.
fn build(work: &Path) -> Result<()> {
    packages::install([packages::for_compiling(), packages::for_fuzzing()].concat())?;
    let program = work.join("bin/cargo-fuzz");
    if !program.exists() {
        let mut install = cargo::command();
        install.args(["install", "--locked", "--debug", "cargo-fuzz", "--root"]).arg(work);
        ensure!(install.status()?.success(), "cannot install cargo-fuzz");
    }
    let mut build = cargo::command_for(&program);
    build.args(["build", "--sanitizer=none", "--features=libfuzzer", "--codegen-units=16"]);
    build.arg("--target-dir").arg(work).env("CARGO_PROFILE_RELEASE_LTO", "false");
    ensure!(build.status()?.success(), "the build failed");
    Ok(())
}

/// Prints one line of figures. Returns whether nothing was found.
fn fuzz(work: &Path, name: &str, seconds: u32) -> Result<bool> {
    let folder = work.join("runs").join(name);
    let [corpus, scratch, log] = ["corpus", "scratch", "log"].map(|name| folder.join(name));
    [&corpus, &scratch].into_iter().try_for_each(fs::create_dir_all)?;
    let mut target = Command::new("unshare");
    target.args(["--map-root-user", "--net", "--mount", "sh", "-c", ENTER, "sh"]);
    target.arg(work.join(TRIPLE).join("release").join(name)).arg(corpus);
    target.args(["-timeout=30", "-len_control=20", &format!("-max_total_time={seconds}")]);
    target.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("TMPDIR", scratch);
    let status = target.current_dir(&folder).stderr(File::create(&log)?).status()?;

    let output = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
    match output.lines().find(|line| line.contains("\tDONE ")).filter(|_| status.success()) {
        Some(figures) => println!("{name}: {}", figures.replace("\tDONE  ", " inputs,")),
        None => println!("{name}: FAILED; the log and the input are in {}", folder.display()),
    }
    Ok(status.success())
}
