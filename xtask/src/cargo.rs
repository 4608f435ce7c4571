//! Running Cargo on the workspace.

use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, mem};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// A program or a test binary that Cargo has built.
pub struct Executable {
    pub name: String,
    pub path: PathBuf,
    pub package_dir: PathBuf,
    pub is_test: bool,
}

pub fn xtask_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn command() -> Command {
    command_for(Path::new(&env::var_os("CARGO").unwrap_or_else(|| "cargo".into())))
}

/// For Cargo, or a program that runs it.
pub fn command_for(program: &Path) -> Command {
    let mut cargo = Command::new(program);
    cargo.current_dir(xtask_dir().join("..")).stdin(Stdio::null());
    // `cargo run` set these for xtask. A build script that watches one would run again each time
    // the caller changed between xtask and plain Cargo.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Builds one program. When nothing has changed this prints nothing, so that the output is the
/// program's own.
pub fn build_program(package: &str, name: &str, profile: &str) -> Result<PathBuf> {
    let built = build(&["--package", package, "--bin", name, "--profile", profile])?;
    let program = built.into_iter().find(|executable| executable.name == name);
    Ok(program.with_context(|| format!("Cargo built no program called {name}"))?.path)
}

/// Builds what `cargo test --workspace` would, with the same features, so that it is built once.
pub fn build_tests() -> Result<Vec<Executable>> {
    let mut built = build(&["--workspace", "--tests"])?;
    built.retain(|executable| executable.is_test);
    built.sort_by(|a, b| (&a.package_dir, &a.name).cmp(&(&b.package_dir, &b.name)));
    Ok(built)
}

/// Builds tests that are declared as a benchmark, so that `cargo test` leaves them out.
pub fn build_long_test(name: &str) -> Result<PathBuf> {
    let built = build(&["--workspace", "--bench", name])?;
    let test = built.into_iter().find(|executable| executable.name == name);
    Ok(test.with_context(|| format!("Cargo built no test called {name}"))?.path)
}

fn build(arguments: &[&str]) -> Result<Vec<Executable>> {
    let mut cargo = command();
    cargo.args(["build", "--quiet", "--message-format=json-render-diagnostics"]).args(arguments);
    let mut cargo = cargo.stdout(Stdio::piped()).spawn().context("cannot run Cargo")?;
    let messages = BufReader::new(cargo.stdout.take().context("Cargo has no output")?);
    let (mut built, mut announced) = (Vec::new(), false);
    for message in serde_json::Deserializer::from_reader(messages).into_iter::<Value>() {
        let message = message.context("cannot read Cargo's output")?;
        if message["fresh"] == false && !mem::replace(&mut announced, true) {
            eprintln!("Compiling; the first time takes a few minutes");
        }
        built.extend(executable(&message));
    }
    ensure!(cargo.wait()?.success(), "the build failed");
    Ok(built)
}

fn executable(message: &Value) -> Option<Executable> {
    Some(Executable {
        name: message["target"]["name"].as_str()?.into(),
        path: message["executable"].as_str()?.into(),
        package_dir: Path::new(message["manifest_path"].as_str()?).parent()?.into(),
        is_test: message["profile"]["test"] == true,
    })
}
