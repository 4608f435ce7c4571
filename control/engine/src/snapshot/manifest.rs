//! What it takes to make a sandbox of a snapshot. These are stored formats: only add to them.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Part;
use crate::SandboxInfo;
use crate::error::{Error, OnPath, Result};
use crate::home::write_private;
use crate::sandbox::Spec;

const FORMAT: u32 = 1;

/// Kept beside the parts, and not in the database, as variables may hold secrets.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    /// What the agent in its memory speaks.
    pub protocol: u32,
    pub parts: Vec<Part>,
    pub workdir: Option<PathBuf>,
    pub parent: Option<Parent>,
}

/// The sandbox that was saved, as it was then.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parent {
    pub info: SandboxInfo,
    pub spec: Spec,
    pub trust_score: u8,
    pub trust_lowest: u8,
}

/// What an archive says of itself. It comes from anywhere.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    pub format: u32,
    pub name: Option<String>,
    pub description: Option<String>,
    pub template: Option<String>,
    pub image: Option<String>,
    pub workdir: Option<PathBuf>,
}

/// All that every version of these has.
#[derive(Deserialize)]
struct Versioned {
    format: u32,
}

impl Manifest {
    pub fn new(parts: Vec<Part>, workdir: Option<PathBuf>, parent: Option<Parent>) -> Self {
        Self { format: FORMAT, protocol: caged_protocol::VERSION, parts, workdir, parent }
    }

    pub fn path(folder: &Path) -> PathBuf {
        folder.join("manifest.json")
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = Self::path(folder);
        parse(&fs::read(&path).on("read", &path)?).map_err(|problem| {
            Error::Snapshot(format!(
                "{} {problem}; its files are the tar archives in the folder `files` beside it",
                path.display()
            ))
        })
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let (path, json) = (Self::path(folder), serde_json::to_vec(self).map_err(Error::record)?);
        write_private(&path, &json).on("write", &path)
    }

    /// Refuses memory whose agent this release cannot talk to.
    pub fn check_agent(&self) -> Result<()> {
        let (saved, ours) = (self.protocol, caged_protocol::VERSION);
        let other = || format!("its agent speaks version {saved}, and this release {ours}");
        if saved == ours { Ok(()) } else { Err(Error::Snapshot(other())) }
    }
}

impl Parent {
    pub fn new(info: SandboxInfo, spec: Spec) -> Self {
        Self { trust_score: info.trust_score, trust_lowest: info.trust_lowest, info, spec }
    }
}

impl Label {
    pub fn current() -> Self {
        Self { format: FORMAT, ..Self::default() }
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        parse(json).map_err(|problem| {
            Error::Invalid(format!("the archive's .caged-snapshot.json {problem}; take it out"))
        })
    }
}

fn parse<T: for<'a> Deserialize<'a>>(json: &[u8]) -> Result<T, String> {
    let damaged = |error| format!("is damaged ({error})");
    match serde_json::from_slice(json).map_err(damaged)? {
        Versioned { format: FORMAT } => serde_json::from_slice(json).map_err(damaged),
        Versioned { format } => Err(format!("has format {format}, which needs another release")),
    }
}
