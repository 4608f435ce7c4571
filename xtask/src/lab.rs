//! The lab: an emulated host with a working KVM. The scripts in `xtask/lab` do the work.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::cache::Guest;
use crate::{Arguments, cargo};

/// One boot of the lab.
#[derive(Default)]
pub struct Lab {
    boot_options: Vec<String>,
    enter_options: Vec<OsString>,
}

pub fn script(name: &str) -> PathBuf {
    cargo::xtask_dir().join("lab").join(name)
}

impl Lab {
    pub fn with_options(options: &[&str]) -> Self {
        Self { boot_options: options.iter().map(|&o| o.into()).collect(), ..Self::default() }
    }

    /// Takes `option`, and its value from `rest`.
    pub fn parse_option(&mut self, option: &str, rest: &mut Arguments) -> Result<()> {
        match option {
            "--icount" => self.boot_options.push(option.into()),
            "--cpus" | "--memory" | "--timeout" => {
                let value = rest.pop_front().and_then(|value| value.to_str()?.parse().ok());
                let value: NonZeroU32 =
                    value.with_context(|| format!("{option} takes a whole number above zero"))?;
                self.boot_options.extend([option.into(), value.to_string()]);
            }
            _ => bail!("unknown option {option:?}; put `--` before what is to be passed on"),
        }
        Ok(())
    }

    /// Puts a copy of `program` on the lab's `PATH`.
    pub fn add_program(&mut self, program: &Path) {
        self.enter_options.extend(["--program".into(), program.into()]);
    }

    /// Gives the lab a cache of its own in memory, with copies of the kernel and the template.
    pub fn add_cache_entries(&mut self, guest: &Guest) {
        for entry in [guest.kernel_dir(), guest.template_dir()] {
            self.enter_options.extend(["--cache-entry".into(), entry.into()]);
        }
    }

    /// Boots the lab, and runs there the arguments that the caller adds.
    pub fn command(&self, guest: &Guest) -> Command {
        let mut command = Command::new(script("boot"));
        command.args(&self.boot_options).args(["--", "env"]);
        for (name, value) in guest.variables() {
            let mut assignment = OsString::from(format!("{name}="));
            assignment.push(value);
            command.arg(assignment);
        }
        command.arg(script("enter")).args(&self.enter_options).arg("--");
        command
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(option: &str, rest: &[&str]) -> Result<Vec<String>> {
        let mut lab = Lab::default();
        lab.parse_option(option, &mut rest.iter().map(OsString::from).collect())?;
        Ok(lab.boot_options)
    }

    #[test]
    fn sizes_are_positive_numbers() {
        assert_eq!(parse("--cpus", &["4", "--"]).unwrap(), ["--cpus", "4"]);
        for bad in [&["0"][..], &["4,maxcpus=8"], &["--"], &[]] {
            let message = parse("--cpus", bad).unwrap_err().to_string();
            assert_eq!(message, "--cpus takes a whole number above zero");
        }
    }

    #[test]
    fn a_command_without_the_separator_is_told_of_it() {
        assert!(parse("caged", &["doctor"]).unwrap_err().to_string().contains("put `--` before"));
    }
}
