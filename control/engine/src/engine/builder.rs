//! The settings of an engine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use caged_images::Cache;

use super::{Engine, State};
use crate::backup;
use crate::error::{Error, OnPath, Result};
use crate::home::{self, Home};
use crate::operator::Options;

/// Settings for an [`Engine`]. Those for the network and the jail add to `config.toml` in the state folder.
#[must_use]
pub struct EngineBuilder {
    home: Option<PathBuf>,
    cache: Option<PathBuf>,
    options: Options,
}

impl EngineBuilder {
    pub(super) fn new() -> Self {
        Self { home: None, cache: None, options: Options::default() }
    }

    /// The state folder. The default is `$CAGED_HOME`, or `caged` in the XDG state folder.
    pub fn home(mut self, path: impl Into<PathBuf>) -> Self {
        self.home = Some(path.into());
        self
    }

    /// Where images and kernels are kept. The default is `$CAGED_CACHE`, or `caged` in the XDG
    /// cache folder.
    pub fn cache(mut self, path: impl Into<PathBuf>) -> Self {
        self.cache = Some(path.into());
        self
    }

    /// Runs each microVM's monitor in a confined child process, and not in this one. It cannot turn
    /// off the `jail = true` of `config.toml`.
    pub fn jail(mut self, jail: bool) -> Self {
        self.options.jail = jail;
        self
    }

    /// Lets sandboxes reach a name, address or range that is not public, if their own mode allows.
    /// It is written as an allowlist entry.
    pub fn allow_private(mut self, entry: impl Into<String>) -> Self {
        self.options.allow_private.push(entry.into());
        self
    }

    /// Sends connections for `name:port` to `address:port`, which need not be public.
    pub fn route(mut self, from: impl Into<String>, to: impl Into<String>) -> Self {
        self.options.routes.push((from.into(), to.into()));
        self
    }

    /// Has sandboxes trust the certificates in this file, beside those that the host trusts.
    pub fn extra_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.extra_ca.push(path.into());
        self
    }

    /// The upstream proxy, instead of `HTTPS_PROXY` and `NO_PROXY`. An empty `url` means none.
    pub fn proxy(mut self, url: impl Into<String>, no_proxy: impl Into<String>) -> Self {
        self.options.proxy = Some((url.into(), no_proxy.into()));
        self
    }

    /// Opens the state folder, creating it if need be, and cleans up after processes that died.
    pub fn open(self) -> Result<Engine> {
        let home = self.home_path()?;
        let cache = self.cache.or_else(caged_images::default_cache_dir);
        let cache = cache.ok_or_else(|| unset("CAGED_CACHE"))?;
        let cache = Cache::new(std::path::absolute(&cache).on("use the cache", &cache)?);
        Ok(Engine::new(Arc::new(State::open(Home::open(&home)?, cache, self.options)?)))
    }

    /// Fills the state folder, which must be new or empty, from what [`Engine::back_up`] wrote. Then
    /// opens it.
    pub fn restore(self, backup: impl AsRef<Path>) -> Result<Engine> {
        backup::restore(backup.as_ref(), &self.home_path()?)?;
        self.open()
    }

    fn home_path(&self) -> Result<PathBuf> {
        self.home.clone().or_else(home::default_path).ok_or_else(|| unset("CAGED_HOME"))
    }
}

fn unset(variable: &str) -> Error {
    Error::Invalid(format!("there is no home folder; set {variable}"))
}
