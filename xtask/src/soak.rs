//! `cargo xtask soak`: crashes and load. `control/cli/benches/soak` does the work.

use std::process::Command;

use anyhow::{Result, bail};

use crate::cache::{self, Guest};
use crate::lab::{self, Lab};
use crate::{Arguments, cargo, clients, exec, has_hardware_kvm, next_option, packages};

const LAB_OPTIONS: [&str; 4] = ["--memory", "8192", "--timeout", "3600"];

pub fn run(mut arguments: Arguments) -> Result<()> {
    let mut vm = false;
    while let Some(option) = next_option(&mut arguments) {
        match option.as_str() {
            "--vm" => vm = true,
            _ => bail!("unknown option {option:?}; put `--` before what is to be passed on"),
        }
    }
    let in_lab = vm && !has_hardware_kvm();
    let mut wanted = [packages::for_guests(), packages::for_namespaces()].concat();
    if in_lab {
        wanted.extend(packages::for_lab());
    }
    packages::install(wanted)?;
    let soak = cargo::build_long_test("soak")?;
    let cache = cache::open()?;
    cache::template(&cache)?;

    let mut command = Command::new(&soak);
    command.env("CAGED_CACHE", cache.dir()).env("CAGED_TEST_FUZZER", clients::install_fuzzer()?);
    if vm {
        let guest = Guest::prepare()?;
        if in_lab {
            command = Lab::with_options(&LAB_OPTIONS).command(&guest);
            command.current_dir(lab::script("")).arg(&soak);
        }
        command.arg("--ignored");
    }
    exec(command.arg("--test-threads=1").args(arguments))
}
