//! A user of the `caged` command, with a state folder of their own.

use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use caged_scripted::Server;
use serde_json::Value;
use tempfile::TempDir;

use crate::cases::{PROVIDERS, Provider};
use crate::trial::KEY;

/// Dropping it stops their server.
pub struct User {
    caged: PathBuf,
    home: TempDir,
}

impl User {
    pub fn new(caged: &Path) -> Result<Self> {
        Ok(Self { caged: caged.into(), home: TempDir::new()? })
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn caged(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.caged);
        command.args(args).env("CAGED_HOME", self.home()).env("CAGED_IMAGE_MIRROR", "none");
        command.env_remove("CAGED_API_URL").env_remove("CAGED_API_KEY").stdin(Stdio::null());
        command
    }

    fn set_secret(&self, name: &str, value: &str) -> Result<()> {
        let mut input = tempfile::tempfile()?;
        input.write_all(value.as_bytes())?;
        input.rewind()?;
        succeed(self.caged(&["secrets", "set", name]).stdin(input)).map(drop)
    }

    /// Stores for every provider a key that the model would refuse.
    pub fn store_spare_keys(&self) -> Result<()> {
        PROVIDERS.iter().try_for_each(|provider| self.set_secret(provider.secret, "made-up-spare"))
    }

    /// Has `model` stand for the provider, and stores its key.
    pub fn use_model(&self, provider: &Provider, model: &Server) -> Result<()> {
        let route = format!("'{}:443' = '{}'", provider.host, model.address());
        let config = format!("[egress]\nextra_ca = ['model.pem']\n[egress.routes]\n{route}\n");
        fs::write(self.home().join("config.toml"), config)?;
        fs::write(self.home().join("model.pem"), model.ca_pem())?;
        self.store_spare_keys()?;
        self.set_secret(provider.secret, KEY)
    }

    /// The output of a call that must succeed.
    pub fn stdout(&self, args: &[&str]) -> Result<String> {
        succeed(&mut self.caged(args))
    }

    /// Each JSON value that a call prints.
    pub fn json(&self, args: &[&str]) -> Result<Vec<Value>> {
        let text = self.stdout(&[args, &["--json"]].concat())?;
        Ok(serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>()?)
    }
}

impl Drop for User {
    fn drop(&mut self) {
        let _ = self.caged(&["serve", "--stop"]).output();
    }
}

fn succeed(command: &mut Command) -> Result<String> {
    let output = command.output().context("cannot run caged")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
