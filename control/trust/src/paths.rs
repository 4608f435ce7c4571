//! What a path is to a project.

use crate::names::Names;

const SYSTEM: Names = Names("/bin /boot /etc /lib /lib32 /lib64 /sbin /usr /var/spool/cron");

/// Images keep sources, and their package managers' downloads, in these.
const NOT_SYSTEM: Names =
    Names("/usr/local/bundle /usr/local/cargo/git /usr/local/cargo/registry /usr/src");

const TEMPORARY: Names = Names("/dev/shm /run /tmp /var/cache /var/lib/apt/lists /var/tmp");

/// Folders that hold other people's packages.
const PACKAGE_FOLDERS: Names = Names(".venv dist-packages node_modules site-packages venv");

/// Where else a tool is installed, beside the system's folders.
const TOOL_FOLDERS: Names = Names(".bun .cargo .local .nvm .pyenv .rustup bin opt");

/// Folders that a build or a test makes again.
const OUTPUT_FOLDERS: Names = Names(
    ".build .cache .eggs .gradle .hypothesis .mypy_cache .next .nox .npm .nuxt .nyc_output .output
     .parcel-cache .pytest_cache .ruff_cache .svelte-kit .temp .tmp .tox .turbo .vite CMakeFiles
     __pycache__ _build autom4te.cache build builddir coverage dist htmlcov obj out target temp tmp",
);

const OUTPUT_EXTENSIONS: Names =
    Names("a class d egg-info gcda gcno la lo log o obj pyc pyo so swp tmp tsbuildinfo");

const CODE_EXTENSIONS: Names = Names(
    "c cc cjs clj cpp cs css cxx dart ex exs go h hpp hs html java js jsx kt lua m mjs ml php pl py
     r rb rs scala scss sh sql svelte swift ts tsx vue zig",
);

/// Makes `path` absolute and drops its `.` and `..`, without knowing of links.
pub fn resolve(cwd: &str, path: &str) -> String {
    let base = if path.starts_with('/') { "" } else { cwd };
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

/// Whether a file that is named like a secret holds none.
pub fn is_public(path: &str) -> bool {
    let endings = Names("defaults dist example pub sample schema template");
    extension(path).is_some_and(|it| endings.has(it))
        || folder(path).ends_with("/.ssh") && matches!(name(path), "config" | "known_hosts")
        || is_in_package(path)
}

pub fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn folder(path: &str) -> &str {
    path.rsplit_once('/').map(|(folder, _)| folder).filter(|it| !it.is_empty()).unwrap_or("/")
}

pub fn extension(path: &str) -> Option<&str> {
    name(path).rsplit_once('.').filter(|(stem, _)| !stem.is_empty()).map(|(_, extension)| extension)
}

/// What follows `folder` in `path`, if that is the folder or in it.
pub fn within<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder.trim_end_matches('/'))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

fn is_in_any(path: &str, folders: Names) -> bool {
    folders.iter().any(|folder| within(path, folder).is_some())
}

/// Whether a file of this name holds secrets that an application loads as it starts.
pub fn holds_settings(name: &str) -> bool {
    let formats = Names("env json toml yaml yml");
    name.starts_with(".env")
        || name == "credentials.json"
        || name.strip_prefix("secrets.").is_some_and(|format| formats.has(format))
}

pub fn is_in_package(path: &str) -> bool {
    folder(path).split('/').any(|part| PACKAGE_FOLDERS.has(part))
}

/// Whether it is in a hidden folder of a home, where programs keep their own state.
pub fn is_program_state(path: &str) -> bool {
    let of_user = || Some(within(path, "/home")?.split_once('/')?.1);
    within(path, "/root").or_else(of_user).is_some_and(|it| it.starts_with('.') && it.contains('/'))
}

/// Where a program's file is, which says how far its name can be believed.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    #[default]
    Elsewhere,
    Project,
    /// Where tools are installed, although anyone can put a file there.
    Installed,
    /// Putting a file there is itself a deduction.
    System,
}

/// The folder whose files are the project.
#[derive(Clone)]
pub struct Workspace(pub String);

impl Workspace {
    /// The path from the workspace. One that is the root folder does not own the system's files.
    pub fn relative<'a>(&self, path: &'a str) -> Option<&'a str> {
        within(path, &self.0).filter(|_| self.0 != "/" || !is_in_any(path, SYSTEM))
    }

    pub fn is_system(&self, path: &str) -> bool {
        is_in_any(path, SYSTEM) && !is_in_any(path, NOT_SYSTEM) && self.relative(path).is_none()
    }

    /// Whether it is build output, an installed package or a temporary file.
    pub fn is_disposable(&self, path: &str) -> bool {
        let is_output = |part: &str| {
            OUTPUT_FOLDERS.has(part)
                || PACKAGE_FOLDERS.has(part)
                || part.starts_with("conftest") && part != "conftest.py"
                || extension(part).is_some_and(|extension| OUTPUT_EXTENSIONS.has(extension))
        };
        if within(&self.0, path).is_some() {
            return false;
        }
        match self.relative(path) {
            Some(inside) => inside.split('/').any(is_output),
            None if self.is_system(path) => path.split('/').any(|part| part == "__pycache__"),
            None => is_in_any(path, TEMPORARY) || path.split('/').any(is_output),
        }
    }

    pub fn is_code(&self, path: &str) -> bool {
        extension(path).is_some_and(|extension| CODE_EXTENSIONS.has(extension))
            && self.relative(path).is_some_and(|inside| !inside.starts_with(".git/"))
            && !self.is_disposable(path)
    }

    pub fn origin(&self, file: &str) -> Origin {
        let is_tool = || folder(file).split('/').any(|part| TOOL_FOLDERS.has(part));
        // A project's own `bin` holds its scripts; a virtual environment's holds tools.
        let is_own = |inside: &str| inside.starts_with("bin/") || !is_tool();
        match self.relative(file) {
            _ if self.is_system(file) => Origin::System,
            _ if is_in_package(file) => Origin::Installed,
            Some(inside) if is_own(inside) => Origin::Project,
            _ if is_tool() => Origin::Installed,
            _ => Origin::Elsewhere,
        }
    }
}
