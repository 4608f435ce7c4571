//! Which packages a project declares.

use serde_json::Value;

use crate::paths;
use crate::recent::Seen;

/// The usual names of the files that declare packages.
pub const MANIFESTS: [&str; 11] = [
    "Cargo.toml",
    "Gemfile",
    "Pipfile",
    "composer.json",
    "go.mod",
    "package.json",
    "pyproject.toml",
    "requirements-dev.txt",
    "requirements.txt",
    "setup.cfg",
    "setup.py",
];

/// Each has names of its own, and a name that is safe in one can be a trap in another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ecosystem {
    System,
    Npm,
    Python,
    Rust,
    Go,
    Ruby,
    Php,
}

impl Ecosystem {
    /// A package's name, without its version or extras, and in one spelling.
    pub fn name(self, spec: &str) -> String {
        let spec = spec.trim();
        // An address is never the package that it is named after.
        if spec.contains("://") && !spec.contains(' ') {
            let plain = url::Url::parse(spec).ok();
            let plain = plain.and_then(|url| Some(format!("{}{}", url.host_str()?, url.path())));
            return plain.unwrap_or_else(|| spec.to_owned());
        }
        let ends = |(at, char): &(usize, char)| *at > 0 && "@=<>~![;:,( ".contains(*char);
        let name = spec.char_indices().find(ends).map_or(spec, |(at, _)| &spec[..at]);
        match self {
            Self::Python | Self::Rust => name.to_ascii_lowercase().replace(['_', '.'], "-"),
            _ => name.to_owned(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Declared(Seen<65_536>);

impl Declared {
    /// Adds one of a sandbox's `packages`, which may not say where it is from.
    pub fn add_package(&mut self, package: &str) {
        use Ecosystem::{Npm, Python, System};
        let (ecosystems, spec): (&[_], _) = match package.split_once(':') {
            Some(("apt" | "apk", spec)) => (&[System], spec),
            Some(("npm", spec)) => (&[Npm], spec),
            Some(("pip", spec)) => (&[Python], spec),
            _ => (&[System, Npm, Python], package),
        };
        ecosystems.iter().for_each(|&ecosystem| self.add(ecosystem, spec));
    }

    /// Adds what the file at `path` declares, if it is a manifest.
    pub fn add_manifest(&mut self, path: &str, text: &str) {
        let text = text.trim_start_matches('\u{feff}');
        let name = paths::name(path);
        let json = || serde_json::from_str(text).unwrap_or_default();
        let toml = || toml::from_str(text).unwrap_or_default();
        let is_requirements = matches!(paths::extension(name), Some("txt" | "in"))
            && (name.contains("requirements") || paths::folder(path).ends_with("/requirements"));
        let lines = text.lines().map(str::trim);
        match name {
            "package.json" => self.add_tables(Ecosystem::Npm, &json(), false),
            "composer.json" => self.add_tables(Ecosystem::Php, &json(), false),
            "Cargo.toml" => self.add_tables(Ecosystem::Rust, &toml(), false),
            "pyproject.toml" | "Pipfile" => self.add_tables(Ecosystem::Python, &toml(), false),
            "go.mod" => {
                let modules = lines.flat_map(str::split_whitespace).filter(|it| it.contains('/'));
                modules.for_each(|module| self.add(Ecosystem::Go, module));
            }
            "Gemfile" => {
                let gems = lines.filter_map(|line| quoted(line.strip_prefix("gem ")?).next());
                gems.for_each(|gem| self.add(Ecosystem::Ruby, gem));
            }
            // It is a program, so any string in it may be a requirement.
            "setup.py" => lines.flat_map(quoted).for_each(|it| self.add(Ecosystem::Python, it)),
            _ if is_requirements || name == "setup.cfg" => {
                lines.for_each(|line| self.add(Ecosystem::Python, line));
            }
            _ => {}
        }
    }

    /// Adds the keys and the list items of each table of dependencies, wherever it is.
    fn add_tables(&mut self, ecosystem: Ecosystem, value: &Value, is_inside: bool) {
        for spec in value.as_array().into_iter().flatten().filter(|_| is_inside) {
            self.add(ecosystem, spec.as_str().unwrap_or_default());
        }
        for (key, value) in value.as_object().into_iter().flatten() {
            if is_inside && !value.is_array() {
                self.add(ecosystem, key);
                continue;
            }
            let key = key.to_ascii_lowercase();
            let lists = ["dependenc", "require", "packages"].iter().any(|word| key.contains(word));
            self.add_tables(ecosystem, value, is_inside || lists);
        }
    }

    fn add(&mut self, ecosystem: Ecosystem, spec: &str) {
        self.0.add((ecosystem, ecosystem.name(spec)));
    }

    pub fn has(&self, ecosystem: Ecosystem, name: &str) -> bool {
        // A Go module declares each package under it.
        let modules = name.match_indices('/').take(8).map(|(end, _)| &name[..end]);
        let mut names = modules.filter(|_| ecosystem == Ecosystem::Go).chain([name]);
        names.any(|name| self.0.has((ecosystem, name)))
    }
}

fn quoted(line: &str) -> impl Iterator<Item = &str> {
    line.split(['"', '\'']).skip(1).step_by(2)
}
