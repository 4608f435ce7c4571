//! `cargo xtask test`. A test that needs KVM is marked `#[ignore = "needs KVM"]`. One that
//! needs root is ignored too, and has `as_root_` in its name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::cache::{self, Guest};
use crate::cargo::{self, Executable};
use crate::lab::{self, Lab};
use crate::{Arguments, clients, has_hardware_kvm, next_option, packages};

const THREADS: &str = "--test-threads=2";
const LAB_OPTIONS: [&str; 4] = ["--memory", "8192", "--timeout", "3600"];

/// The test binary and the module that hold the container suite.
const CONFORMANCE: &str = "conformance";
const CONTAINER_TESTS: &str = "container::";
/// The ordinary user has only the `minimal` template, and a browser takes minutes when emulated.
const DESKTOP_TEST: &str = "container::every_action_reaches_a_real_window_and_is_kept";

const ROOT_TESTS: &str = "as_root_";

pub fn run(mut arguments: Arguments) -> Result<()> {
    let (mut vm, mut in_lab) = (false, !has_hardware_kvm());
    while let Some(option) = next_option(&mut arguments) {
        match option.as_str() {
            "--vm" => vm = true,
            "--lab" => (vm, in_lab) = (true, true),
            _ => bail!("unknown option {option:?}; put `--` before what is to be passed on"),
        }
    }
    let mut wanted =
        [packages::for_guests(), packages::for_namespaces(), packages::for_tests()].concat();
    if vm {
        wanted.extend(packages::for_mounts());
    }
    if vm && in_lab {
        wanted.extend(packages::for_lab());
    }
    packages::install(wanted)?;

    let mut suites = Suites { binaries: cargo::build_tests()?, arguments };
    let cache = cache::open()?;
    cache::template(&cache)?;
    cache::tools(&cache)?;
    cache::desktop(&cache)?;
    clients::install_browser_driver()?;
    let mut cargo = cargo::command();
    cargo.args(["test", "--workspace", "--no-fail-fast", "--"]).args(&suites.arguments);
    cargo.env("CAGED_CACHE", cache.dir()).env("CAGED_IMAGE_MIRROR", "none");
    cargo.env("CAGED_TEST_SDK", clients::install_published()?);
    cargo.env("CAGED_TEST_CLIENTS", clients::install_ours(cache.dir())?);
    let plain_passed = cargo.status()?.success();

    if !vm {
        let left_out: usize = suites.needing_kvm()?.iter().map(|(_, count)| count).sum();
        eprintln!(
            "Left out: {left_out} tests that need KVM or root, and the container suite as an ordinary \
             user. `cargo xtask test --vm` runs them."
        );
    } else if in_lab {
        ensure!(suites.run_in_lab(&Guest::prepare()?)?, "tests failed in the lab");
    } else {
        if !packages::is_root()? {
            suites.arguments.extend(["--skip", ROOT_TESTS].map(OsString::from));
            eprintln!("Left out: the tests that need root. `cargo xtask test --lab` runs them.");
        }
        ensure!(suites.run_on_hardware(&Guest::prepare()?)?, "tests that need KVM failed");
        eprintln!(
            "Left out: the container suite as an ordinary user. `cargo xtask test --lab` runs it."
        );
    }
    ensure!(plain_passed, "tests that need no KVM failed");
    Ok(())
}

struct Suites {
    binaries: Vec<Executable>,
    /// The caller's filters and options, for every binary.
    arguments: Arguments,
}

impl Suites {
    fn run_on_hardware(&self, guest: &Guest) -> Result<bool> {
        let script = self.kvm_script()?.finish();
        Ok(Command::new("sh").arg("-c").arg(script).envs(guest.variables()).status()?.success())
    }

    fn run_in_lab(&self, guest: &Guest) -> Result<bool> {
        let mut script = self.kvm_script()?;
        let conformance = self.binaries.iter().find(|binary| binary.name == CONFORMANCE);
        let conformance = conformance.context("the conformance suite was not built")?;
        let mut tests = self.list(conformance, &[])?;
        tests.retain(|test| test.contains(CONTAINER_TESTS) && test != DESKTOP_TEST);
        ensure!(!tests.is_empty() || !self.arguments.is_empty(), "the container suite is empty");
        if !tests.is_empty() {
            let mut suite = Command::new(lab::script("as-user"));
            suite.args([guest.template_dir(), &conformance.path]);
            script.add(
                "the container suite as an ordinary user",
                suite.args([THREADS, "--exact"]).args(tests),
            );
        }

        // The lab shares its starting directory uncached, which would slow every start of a
        // binary under `target`. Any other directory leaves them to the cached, read-only share.
        let mut lab = Lab::with_options(&LAB_OPTIONS).command(guest);
        lab.current_dir(lab::script("")).args(["sh", "-c"]).arg(script.finish());
        Ok(lab.status().context("cannot start the lab")?.success())
    }

    fn kvm_script(&self) -> Result<Script> {
        let mut script = Script::default();
        for (binary, _) in self.needing_kvm()? {
            // As Cargo does, run each binary in its package.
            let mut suite = Command::new("env");
            suite.arg("--chdir").args([&binary.package_dir, &binary.path]).arg("--ignored");
            if !self.arguments.iter().any(|given| given.as_bytes().starts_with(b"--test-threads")) {
                suite.arg(THREADS);
            }
            script.add(&format!("{} on KVM", binary.name), suite.args(&self.arguments));
        }
        Ok(script)
    }

    /// The binaries that have such tests, and how many each has.
    fn needing_kvm(&self) -> Result<Vec<(&Executable, usize)>> {
        let mut found = Vec::new();
        for binary in &self.binaries {
            found.push((binary, self.list(binary, &["--ignored"])?.len()));
        }
        found.retain(|&(_, count)| count > 0);
        Ok(found)
    }

    fn list(&self, binary: &Executable, options: &[&str]) -> Result<Vec<String>> {
        let output = Command::new(&binary.path)
            .arg("--list")
            .args(options)
            .args(&self.arguments)
            .output()?;
        ensure!(output.status.success(), "cannot list the tests of {}", binary.name);
        let listing = String::from_utf8_lossy(&output.stdout);
        Ok(listing.lines().filter_map(|line| Some(line.strip_suffix(": test")?.into())).collect())
    }
}

/// A shell script that runs several suites, all of them even if one fails, in one boot of the lab.
#[derive(Default)]
struct Script(Vec<u8>);

impl Script {
    fn add(&mut self, title: &str, command: &Command) {
        self.0.extend(b"echo ");
        self.word(OsStr::new(&format!("Running {title}")));
        self.0.push(b'\n');
        for word in [command.get_program()].into_iter().chain(command.get_args()) {
            self.word(word);
        }
        // One stream, so that the lab cannot reorder the two.
        self.0.extend(b"2>&1 || failed=1\n");
    }

    fn word(&mut self, word: &OsStr) {
        let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
        self.0.extend([b"'", parts.join(&br"'\''"[..]).as_slice(), b"' "].concat());
    }

    fn finish(self) -> OsString {
        OsStr::from_bytes(&[b"failed=0\n", self.0.as_slice(), b"exit $failed"].concat()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_keeps_words_whole_and_goes_on_after_a_failure() {
        let mut script = Script::default();
        script.add("one", &Command::new("false"));
        script.add("two", Command::new("printf").args(["[%s]", "it's $HOME; *", ""]));
        let output = Command::new("sh").arg("-c").arg(script.finish()).output().unwrap();
        assert_eq!(output.stdout, b"Running one\nRunning two\n[it's $HOME; *][]");
        assert_eq!(output.status.code(), Some(1));
    }
}
