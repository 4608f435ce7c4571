//! Developer commands. Each installs what it needs, so that a fresh clone is enough.

mod agents;
mod cache;
mod cargo;
mod clients;
mod fuzz;
mod lab;
mod packages;
mod release;
mod soak;
mod test;

use std::collections::VecDeque;
use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail, ensure};

use crate::cache::Guest;
use crate::lab::Lab;

const USAGE: &str = "\
Usage: cargo xtask COMMAND

  caged ARGS...                     Build and run `caged`
  lab [LAB OPTIONS] -- CMD...       Run CMD on an emulated host that has KVM, with `caged` on PATH
  test [--vm] [--lab] [-- ARGS...]  Run the tests; --vm adds those that need KVM
  soak [--vm] [-- NAME...]          Crash the server, and load it; --vm with microVMs instead
  fuzz [--seconds N] [NAME...]      Fuzz each parser, for five minutes by default
  agents [--isolation vm] [NAME...] Run real coding agents against a scripted model
  bench [--lab] [LAB OPTIONS] [-- ARGS...]
                                    Run the benchmark
  release                           Pack a `caged` that has the guest kernel inside

--lab uses the emulated host even if this one has hardware KVM.
Lab options: --cpus N, --memory MIB, --timeout SECONDS, --icount";

type Arguments = VecDeque<OsString>;

fn main() -> ExitCode {
    let mut arguments: Arguments = env::args_os().skip(1).collect();
    let command = arguments.pop_front().unwrap_or_default();
    let result = match &*command.to_string_lossy() {
        "caged" => caged(&arguments),
        "lab" => lab(arguments),
        "test" => test::run(arguments),
        "soak" => soak::run(arguments),
        "fuzz" => fuzz::run(arguments),
        "release" => release::run(&arguments),
        "agents" => agents::run(arguments),
        "bench" => bench(arguments),
        "help" | "--help" | "-h" => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn caged(arguments: &Arguments) -> Result<()> {
    let mut wanted = [packages::for_compiling(), caged_images::missing_template_tools()].concat();
    if has_hardware_kvm() || arguments.front().is_some_and(|command| command == "kernel") {
        wanted.extend(packages::for_microvms());
    }
    packages::install(wanted)?;
    exec(Command::new(cargo::build_program("caged-cli", "caged", "dev")?).args(arguments))
}

fn lab(mut arguments: Arguments) -> Result<()> {
    let mut lab = Lab::default();
    while let Some(option) = next_option(&mut arguments) {
        lab.parse_option(&option, &mut arguments)?;
    }
    if arguments.is_empty() {
        bail!("the lab needs a command, as in `cargo xtask lab -- caged doctor`");
    }
    packages::install([packages::for_guests(), packages::for_lab()].concat())?;
    lab.add_program(&cargo::build_program("caged-cli", "caged", "dev")?);
    exec(lab.command(&Guest::prepare()?).args(arguments))
}

fn bench(mut arguments: Arguments) -> Result<()> {
    let mut lab: Option<Lab> = None;
    while let Some(option) = next_option(&mut arguments) {
        let lab = lab.get_or_insert_default();
        if option != "--lab" {
            lab.parse_option(&option, &mut arguments)?;
        }
    }
    let mut wanted = [packages::for_guests(), packages::for_peers()].concat();
    if lab.is_some() {
        wanted.extend(packages::for_lab());
    }
    packages::install(wanted)?;
    let program = cargo::build_program("caged-bench", "caged-bench", "release")?;
    let guest = Guest::prepare()?;

    let Some(mut lab) = lab else {
        return exec(Command::new(program).envs(guest.variables()).args(arguments));
    };
    let mut filler = Command::new(&program);
    let filled = filler.envs(guest.variables()).arg("--fill-cache").args(&arguments).status()?;
    ensure!(filled.success(), "the benchmark could not be prepared");
    // Reading the host's files from the lab is slow, and would be timed.
    lab.add_program(&program);
    // The recording suites need more images, which they read before the clock starts.
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy()).collect();
    let names_suites = words.first().is_some_and(|word| !word.starts_with('-'));
    if names_suites && !words.iter().any(|word| word.ends_with("recording")) {
        lab.add_cache_entries(&guest);
    }
    exec(lab.command(&guest).arg("caged-bench").args(arguments))
}

/// Takes the next of our own options. They end at `--`, and what follows is passed on.
fn next_option(arguments: &mut Arguments) -> Option<String> {
    let option = arguments.pop_front().filter(|argument| argument != "--")?;
    Some(option.to_string_lossy().into_owned())
}

/// Becomes `command`, which so gets our streams and signals and gives our exit status.
fn exec(command: &mut Command) -> Result<()> {
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// `/dev/kvm` alone proves nothing: without VT-x or AMD-V it may be a software KVM, on which a
/// stock kernel does not boot.
fn has_hardware_kvm() -> bool {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpu.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}
