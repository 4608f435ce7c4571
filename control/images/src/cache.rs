//! Where kernels and images are kept.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// A directory of kernels and images, which any number of processes may share.
///
/// An entry is a directory that appears whole, by rename, and never changes, so reading takes no
/// lock.
#[derive(Clone, Debug)]
pub struct Cache {
    dir: PathBuf,
}

impl Cache {
    /// Uses `dir`, which the first build creates.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    /// The directory given to [`Cache::new`].
    pub fn dir(&self) -> &Path {
        &self.dir
    }
}

/// Returns `$CAGED_CACHE`, else `$XDG_CACHE_HOME/caged`, else `$HOME/.cache/caged`.
pub fn default_cache_dir() -> Option<PathBuf> {
    choose_dir(|name| env::var_os(name))
}

fn choose_dir(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let path = |name| variable(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    // The XDG specification has relative paths ignored.
    let xdg = || path("XDG_CACHE_HOME").filter(|dir| dir.is_absolute());
    let home = || path("HOME").map(|home| home.join(".cache"));
    path("CAGED_CACHE").or_else(|| Some(xdg().or_else(home)?.join("caged")))
}

/// Names a cache entry after the inputs that decide its content.
pub(crate) fn key<'a>(inputs: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = Sha256::new();
    for input in inputs {
        hash.update(input);
        hash.update([0]);
    }
    hex::encode(&hash.finalize()[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(variables: &[(&str, &str)]) -> Option<PathBuf> {
        choose_dir(|name| variables.iter().find(|v| v.0 == name).map(|v| v.1.into()))
    }

    #[test]
    fn the_most_specific_variable_wins() {
        let all = [("CAGED_CACHE", "/own"), ("XDG_CACHE_HOME", "/xdg"), ("HOME", "/home")];
        assert_eq!(chosen(&all), Some("/own".into()));
        assert_eq!(chosen(&all[1..]), Some("/xdg/caged".into()));
        assert_eq!(chosen(&all[2..]), Some("/home/.cache/caged".into()));
        assert_eq!(chosen(&[]), None);
    }

    #[test]
    fn empty_and_relative_values_are_ignored() {
        let variables = [("CAGED_CACHE", ""), ("XDG_CACHE_HOME", "xdg"), ("HOME", "/home")];
        assert_eq!(chosen(&variables), Some("/home/.cache/caged".into()));
    }
}
