//! Installing Debian packages. Each `for_` function names only those that this host lacks.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

type Packages = Vec<&'static str>;

/// SQLite is compiled from C, and the dashboard from TypeScript.
pub fn for_compiling() -> Packages {
    missing(&[("gcc", "gcc"), ("libc6-dev", "/usr/include/stdio.h"), ("npm", "npm")])
}

pub fn for_microvms() -> Packages {
    caged_images::missing_kernel_tools()
}

pub fn for_releases() -> Packages {
    missing(&[("binutils", "strip"), ("zstd", "zstd")])
}

/// libFuzzer is C++, and each target runs in namespaces of its own.
pub fn for_fuzzing() -> Packages {
    missing(&[("g++", "g++"), ("iproute2", "ip"), ("util-linux", "unshare")])
}

/// All that it takes to build Caged and fill its cache.
pub fn for_guests() -> Packages {
    [for_compiling(), for_microvms(), caged_images::missing_template_tools()].concat()
}

/// For containers inside a network namespace.
pub fn for_namespaces() -> Packages {
    missing(&[("iproute2", "ip"), ("uidmap", "newuidmap")])
}

pub fn for_tests() -> Packages {
    missing(&[
        ("chromium", "chromium"),
        ("cpio", "cpio"),
        ("curl", "curl"),
        ("docker-registry", "docker-registry"),
        ("e2fsprogs", "e2fsck"),
        ("erofs-utils", "fsck.erofs"),
        ("openssl", "openssl"),
        ("python3-pip", "pip3"),
        ("skopeo", "skopeo"),
        ("tshark", "tshark"),
        ("util-linux", "setpriv"),
        ("zstd", "zstd"),
    ])
}

/// Before Debian 13, `virtiofsd` was part of QEMU.
pub fn for_mounts() -> Packages {
    let release = fs::read_to_string("/etc/debian_version").unwrap_or_default();
    let is_old = release.starts_with("12") || release.starts_with("bookworm");
    let package = if is_old { "qemu-system-common" } else { "virtiofsd" };
    let is_installed =
        ["/usr/libexec/virtiofsd", "/usr/lib/qemu/virtiofsd"].into_iter().any(exists);
    if is_installed { Vec::new() } else { vec![package] }
}

pub fn for_lab() -> Packages {
    missing(&[
        // The `busybox` package has the same program, but it needs libraries.
        ("busybox-static", "/usr/share/doc/busybox-static"),
        ("cpio", "cpio"),
        ("kmod", "depmod"),
        ("qemu-system-x86", "qemu-system-x86_64"),
        ("util-linux", "setpriv"),
        ("xz-utils", "xz"),
    ])
}

pub fn for_peers() -> Packages {
    missing(&[
        ("bubblewrap", "bwrap"),
        ("iproute2", "ip"),
        ("passt", "pasta"),
        ("slirp4netns", "slirp4netns"),
        ("qemu-system-x86", "qemu-system-x86_64"),
    ])
}

/// Takes pairs of a package and a program or absolute path that it installs.
fn missing(needs: &[(&'static str, &str)]) -> Packages {
    needs.iter().filter(|(_, proof)| !exists(proof)).map(|(package, _)| *package).collect()
}

fn exists(proof: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    // Joining an absolute path gives that path.
    env::split_paths(&path).chain(["/usr/sbin".into()]).any(|dir| dir.join(proof).exists())
}

pub fn install(mut packages: Packages) -> Result<()> {
    packages.sort_unstable();
    packages.dedup();
    if packages.is_empty() {
        return Ok(());
    }
    let names = packages.join(" ");
    ensure!(exists("apt-get"), "install your distribution's packages for Debian's {names}");
    eprintln!("Installing {names}");
    // One unreachable source fails the update, although Debian's own may have answered.
    let update = apt_get(&["update"]);
    let install = ["install", "--yes", "--no-install-recommends"];
    apt_get(&[&install, packages.as_slice()].concat())
        .map_err(|error| update.err().unwrap_or(error))
        .with_context(|| format!("cannot install {names}"))
}

pub fn is_root() -> Result<bool> {
    Ok(Path::new("/proc/self").metadata()?.uid() == 0)
}

/// Runs apt-get as root. It prints little, and leaves standard input to the command that follows.
fn apt_get(arguments: &[&str]) -> Result<()> {
    let is_root = is_root()?;
    ensure!(is_root || exists("sudo"), "there is no sudo; install them as root");
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args((!is_root).then_some("env")).arg("DEBIAN_FRONTEND=noninteractive");
    command.args(["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=120"]).args(arguments);
    let output = command.stdin(Stdio::null()).output().context("cannot run apt-get")?;
    // A conflict can cost the host a package, as Debian 12's QEMU does a backported qemu-utils.
    let messages = String::from_utf8_lossy(&output.stdout);
    for removal in messages.lines().filter(|line| line.starts_with("Removing ")) {
        eprintln!("{removal}");
    }
    if !output.status.success() {
        bail!("{}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(())
}
