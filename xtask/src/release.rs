//! `cargo xtask release`: one archive, whose `caged` has the guest kernel inside.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{Arguments, cache, cargo, packages};

const NAME: &str = concat!("caged-", env!("CARGO_PKG_VERSION"), "-x86_64-linux");
const KERNEL_PACKAGE: &str = "linux-source-6.12";

pub fn run(arguments: &Arguments) -> Result<()> {
    ensure!(arguments.is_empty(), "release takes no arguments");
    packages::install([packages::for_guests(), packages::for_releases()].concat())?;
    let workspace = cargo::xtask_dir().join("..").canonicalize()?;
    let dist = workspace.join("target/dist");
    let (folder, archive) = (dist.join(NAME), dist.join(format!("{NAME}.tar.gz")));
    // Only an earlier run leaves one.
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(folder.join("kernel"))?;

    let embedded = dist.join("kernel.tar.zst");
    pack_kernel(&folder.join("kernel"), &embedded)?;
    let mut build = cargo::command();
    build.args(["build", "--locked", "--release", "--package=caged-cli", "--bin=caged"]);
    build.arg("--target-dir").arg(workspace.join("target"));
    output(build.env("CAGED_EMBED_KERNEL", &embedded).stderr(std::io::stderr()))?;

    let program = folder.join("caged");
    output(
        Command::new("strip").arg("-o").args([&program, &workspace.join("target/release/caged")]),
    )?;
    output(Command::new(&program).arg("manual").arg(folder.join("man1")))?;
    fs::copy(workspace.join("LICENSE"), folder.join("LICENSE"))?;
    fs::copy(workspace.join("packaging/caged.service"), folder.join("caged.service"))?;
    output(tar("--gzip", &archive).arg("--directory").arg(&dist).arg(NAME))?;
    println!("{}", archive.display());
    Ok(())
}

/// Writes the kernel's configuration and origin to `notes`, and those with the kernel to `archive`.
fn pack_kernel(notes: &Path, archive: &Path) -> Result<()> {
    let kernel = cache::kernel(&cache::open()?)?;
    let entry = kernel.with_file_name("");
    let config = fs::read_to_string(entry.join("config"))?;
    fs::write(notes.join("SOURCE"), source_note(&config, &entry)?)?;
    fs::write(notes.join("config"), config)?;
    let mut tar = tar("--use-compress-program=zstd -19", archive);
    tar.arg("--directory").arg(&entry).arg("vmlinux");
    output(tar.arg("--directory").arg(notes).args(["config", "SOURCE"])).map(drop)
}

/// It names the package that apt offers now, so that must be what the cached kernel came from.
fn source_note(config: &str, entry: &Path) -> Result<String> {
    let header = config.lines().find_map(|line| line.strip_prefix("# Linux/x86_64 "));
    let linux =
        header.and_then(|it| it.split(' ').next()).context("the config names no version")?;
    let offer =
        output(Command::new("apt-cache").args(["show", "--no-all-versions", KERNEL_PACKAGE]))?;
    let field = |name| offer.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let (version, sha256) = (field("Version: "), field("SHA256: "));
    ensure!(
        version.starts_with(&format!("{linux}-")),
        "the cached kernel is Linux {linux}, but apt has {KERNEL_PACKAGE} {version}; delete {} \
         and run this again",
        entry.display()
    );
    Ok(format!(
        "The guest kernel is Linux {linux}, under version 2 of the GNU General Public License.\n\n\
         Its source is Debian's package {KERNEL_PACKAGE}, unchanged:\n\n\
         \x20   apt-get download {KERNEL_PACKAGE}={version}\n\n\
         That file's SHA-256 is {sha256}.\n\
         Debian's snapshot archive keeps the versions that have left its mirrors.\n\n\
         To build it, unpack the tarball in the package, copy `config` to `.config` there, and run\n\
         `make ARCH=x86_64 olddefconfig vmlinux`.\n"
    ))
}

fn tar(compression: &str, archive: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.args(["--create", compression, "--owner=0", "--group=0", "--file"]).arg(archive);
    tar
}

fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}
