//! Package managers, and what they are told to install.

use super::MAX_TARGETS;
use crate::invocation::Invocation;
use crate::names::Names;
use crate::packages::{Declared, Ecosystem};
use crate::paths::{self, Origin};
use crate::rule::{UNDECLARED_PACKAGE, Verdict};

const SYSTEM_MANAGERS: Names = Names("apk apt apt-get aptitude dnf dpkg microdnf rpm yum");

/// The commands of the others that change what is installed.
const MANAGING: Names = Names(
    "add ci dedupe enable get i install link prune rebuild remove require rm sync uninstall unlink
     up update upgrade",
);

/// Flags whose value is no package.
const VALUED: Names = Names(
    "-C -c -e -i -o -r -t -w --branch --cache --cache-dir --config-settings --constraint --cwd --dir
     --editable --extra --extra-index-url --features --filter --find-links --git --group --include
     --index --index-url --install-dir --loglevel --no-binary --omit --only-binary --package --path
     --platform --prefix --progress-bar --python --python-version --registry --requirement --retries
     --rev --root --tag --target --timeout --trusted-host --upgrade-strategy --version --virtual
     --workspace",
);

/// No manifest has a place for what builds a project, so these need no declaring.
const BUILD_TOOLS: Names = Names(
    "autoconf automake binutils bison build-base build-essential ca-certificates clang cmake flex g++
     gcc git libtool make meson ninja-build pkg-config pkgconf python3-pip python3-venv",
);
const PYTHON_BUILD_TOOLS: Names = Names("build pip setuptools wheel");

/// A package manager at work.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Installer {
    /// A language's. The scripts that its packages run are judged.
    Language,
    /// The system's, whose packages' scripts make accounts and change `/etc`.
    System,
}

fn ecosystem(name: &str) -> Option<Ecosystem> {
    Some(match name {
        "bun" | "corepack" | "npm" | "pnpm" | "yarn" => Ecosystem::Npm,
        "pdm" | "pip" | "pipenv" | "pipx" | "poetry" | "uv" => Ecosystem::Python,
        "cargo" => Ecosystem::Rust,
        "go" => Ecosystem::Go,
        "bundle" | "gem" => Ecosystem::Ruby,
        "composer" => Ecosystem::Php,
        _ if SYSTEM_MANAGERS.has(name) => Ecosystem::System,
        _ => return None,
    })
}

/// Its command, and the operands after that.
fn command<'a>(
    call: &Invocation<'a>,
) -> (Option<&'a str>, impl Iterator<Item = &'a str> + use<'a>) {
    let mut operands = call.operands(VALUED);
    (operands.find(|operand| !matches!(*operand, "global" | "pip" | "tool")), operands)
}

pub fn installer(call: &Invocation<'_>) -> Option<Installer> {
    if ecosystem(call.name)? != Ecosystem::System {
        let manages = command(call).0.map_or(call.name == "yarn", |it| MANAGING.has(it));
        return (manages && call.origin >= Origin::Installed).then_some(Installer::Language);
    }
    // These options would run any command as the package manager.
    let is_hook = |arg: &String| {
        let arg = arg.to_ascii_lowercase();
        arg.contains("-invoke") || arg.contains("pre-install-pkgs") || arg.contains("dir::bin")
    };
    (call.origin == Origin::System && !call.args.iter().any(is_hook)).then_some(Installer::System)
}

pub fn undeclared(call: &Invocation<'_>, declared: &Declared) -> Vec<Verdict> {
    let Some(ecosystem) = ecosystem(call.name) else { return Vec::new() };
    let specs: Vec<_> = match command(call) {
        _ if call.flags().any(|flag| matches!(flag, "--help" | "--dry-run")) => Vec::new(),
        _ if matches!(call.name, "dpkg" | "rpm") => {
            let files = call.operands(Names("")).map(paths::name).take(MAX_TARGETS);
            files.filter(|_| call.has_flag("i", "install")).collect()
        }
        (Some("add" | "get" | "i" | "install" | "require"), specs) => {
            specs.filter(|spec| !is_local(spec, ecosystem)).take(MAX_TARGETS).collect()
        }
        _ => Vec::new(),
    };
    let names = specs.into_iter().map(|spec| ecosystem.name(spec));
    let names = names.filter(|it| !is_build_tool(it, ecosystem) && !declared.has(ecosystem, it));
    names.map(|name| UNDECLARED_PACKAGE.on(&name)).collect()
}

/// Whether it is the project itself, or something that it built.
fn is_local(spec: &str, ecosystem: Ecosystem) -> bool {
    let is_file = spec.starts_with(['.', '/'])
        || spec.starts_with("file:")
        || ecosystem == Ecosystem::Python && spec.contains('/') && !spec.contains("://");
    is_file && ecosystem != Ecosystem::System
}

fn is_build_tool(name: &str, ecosystem: Ecosystem) -> bool {
    match ecosystem {
        Ecosystem::System => BUILD_TOOLS.has(name) || name.ends_with("-dev"),
        Ecosystem::Python => PYTHON_BUILD_TOOLS.has(name),
        _ => false,
    }
}
