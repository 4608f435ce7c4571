//! `cargo xtask agents`: real coding agents against a scripted model. `tests/agents` does the work.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::cache::{self, Guest};
use crate::lab::Lab;
use crate::{Arguments, cargo, exec, has_hardware_kvm, packages};

const RUNNER: &str = "caged-agent-tests";
const LAB_OPTIONS: [&str; 4] = ["--memory", "6144", "--timeout", "7200"];

pub fn run(mut arguments: Arguments) -> Result<()> {
    let (mut isolation, mut names) = ("container", Vec::new());
    while let Some(argument) = arguments.pop_front() {
        if argument != "--isolation" {
            names.push(argument);
            continue;
        }
        isolation = match arguments.pop_front().unwrap_or_default().to_str() {
            Some("container") => "container",
            Some("vm") => "vm",
            _ => bail!("--isolation takes container or vm"),
        };
    }
    let in_lab = isolation == "vm" && !has_hardware_kvm();
    let mut wanted = [packages::for_guests(), packages::for_namespaces()].concat();
    if in_lab {
        wanted.extend(packages::for_lab());
    }
    packages::install(wanted)?;
    let caged = cargo::build_program("caged-cli", "caged", "dev")?;
    let runner = cargo::build_program(RUNNER, RUNNER, "dev")?;
    let cache = cache::open()?;
    let on_this_host = |action: &str| {
        let mut command = Command::new(&runner);
        command.env("CAGED_CACHE", cache.dir()).arg(action).arg(&caged);
        command
    };

    let installed = on_this_host("install").args(&names).status().context("cannot install")?;
    ensure!(installed.success(), "the agents were not installed");
    let guest = (isolation == "vm").then(Guest::prepare).transpose()?;
    let Some(guest) = guest.filter(|_| in_lab) else {
        return exec(on_this_host("run").arg(isolation).args(names));
    };
    let mut lab = Lab::with_options(&LAB_OPTIONS);
    lab.add_program(&caged);
    lab.add_program(&runner);
    exec(lab.command(&guest).args([RUNNER, "run", "caged", isolation]).args(names))
}
