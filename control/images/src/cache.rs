//! Where kernels and images are kept.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::Error;
use crate::error::Context;
use crate::image::optional;

/// A directory of kernels and images, which any number of processes may share.
///
/// An entry is a directory that appears whole, by rename, and never changes, so reading takes no
/// lock.
#[derive(Clone, Debug)]
pub struct Cache {
    dir: PathBuf,
    mirror: Option<String>,
}

impl Cache {
    /// Uses `dir`, which the first build creates.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), mirror: None }
    }

    /// Pulls the default registry's images from `mirror`, which is `HOST[:PORT][/PREFIX]`, or
    /// `none` for no registry at all. Without this, `$CAGED_IMAGE_MIRROR` decides.
    #[must_use]
    pub fn with_mirror(self, mirror: impl Into<String>) -> Self {
        Self { mirror: Some(mirror.into()), ..self }
    }

    pub(crate) fn mirror(&self) -> Option<String> {
        let variable = || Some(env::var_os("CAGED_IMAGE_MIRROR")?.to_string_lossy().into_owned());
        let mirror = self.mirror.clone().or_else(variable)?;
        Some(mirror.trim().to_owned()).filter(|mirror| !mirror.is_empty())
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

/// What is in one of the cache's directories, less the hidden files of work in progress.
pub(crate) fn entries(dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut entries = Vec::new();
    for entry in optional(fs::read_dir(dir)).context("read", dir)?.into_iter().flatten() {
        let entry = entry.context("read", dir)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            entries.push(entry.path());
        }
    }
    Ok(entries)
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
