//! Makes a root image of what this host has, so that nothing is downloaded: this program as the
//! agent, a few tools, their libraries, and the project.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use tar::{Builder, Header};

use super::script::FILES;

pub const AGENT: &str = "/bin/scripted-agent";

const TOOLS: [&str; 3] = ["sh", "cat", "chmod"];

/// Before version 2.34, glibc loads these by itself to look a name up.
const RESOLVERS: [&str; 3] = ["libnss_dns.so.2", "libnss_files.so.2", "libresolv.so.2"];

/// It knows the libraries that are not in the usual folders.
const LOADER_CACHE: &str = "/etc/ld.so.cache";

pub fn write(to: &Path) -> Result<()> {
    let mut programs = vec![(PathBuf::from(AGENT), env::current_exe()?)];
    for tool in TOOLS {
        programs.push((Path::new("/bin").join(tool), find(tool)?));
    }
    let mut libraries = BTreeSet::from([PathBuf::from(LOADER_CACHE)]);
    for (_, program) in &programs {
        for library in libraries_of(program)? {
            libraries.extend(RESOLVERS.map(|name| library.with_file_name(name)));
            libraries.insert(library);
        }
    }
    let libraries = libraries.into_iter().filter(|path| path.exists());

    let mut archive = Builder::new(File::create(to)?);
    for (name, source) in programs.into_iter().chain(libraries.map(|path| (path.clone(), path))) {
        let mut copy =
            || add(&mut archive, &name, 0o755, fs::metadata(&source)?.len(), File::open(&source)?);
        copy().with_context(|| format!("cannot copy {} to {}", source.display(), to.display()))?;
    }
    for (name, text) in FILES {
        let name = Path::new("/workspace").join(name);
        add(&mut archive, &name, 0o644, text.len() as u64, text.as_bytes())?;
    }
    Ok(archive.finish()?)
}

fn add(
    to: &mut Builder<File>,
    name: &Path,
    mode: u32,
    size: u64,
    data: impl Read,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    // The image has no links, so `..` is only spelling.
    let mut relative = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(part) => relative.push(part),
            Component::ParentDir => drop(relative.pop()),
            _ => {}
        }
    }
    to.append_data(&mut header, relative, data)
}

/// The system's own come first, since a user's may be scripts that wrap them.
fn find(tool: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders =
        ["/usr/bin", "/bin"].map(PathBuf::from).into_iter().chain(env::split_paths(&path));
    let found = folders.map(|folder| folder.join(tool)).find(|path| path.is_file());
    found.with_context(|| format!("the demo needs this host's `{tool}`; install it, or mend PATH"))
}

/// With the loader. A static program has none, and `ldd` then fails.
fn libraries_of(program: &Path) -> Result<Vec<PathBuf>> {
    let listing = Command::new(find("ldd")?).arg(program).env_clear().output();
    let listing = String::from_utf8(listing.context("cannot run `ldd`")?.stdout)?;
    // Each line is `NAME => PATH (ADDRESS)`, or the same without its name.
    let paths = listing.lines().filter_map(|line| line.rsplit_once(" (0x")?.0.rsplit("=>").next());
    Ok(paths.map(|path| PathBuf::from(path.trim())).filter(|path| path.is_absolute()).collect())
}
