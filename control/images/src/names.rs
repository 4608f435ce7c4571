//! What each pulled, imported or derived image is called: one small file per name.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::image::optional;
use crate::{Cache, Error, cache};

const DIR: &str = "names";
const STAGING: &str = ".partial";

#[derive(Clone, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Name {
    /// A template, a reference or an imported name, as the user wrote it.
    Given(String),
    Derived {
        base: String,
        recipe: String,
    },
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Binding {
    pub(crate) name: Name,
    pub(crate) id: String,
}

impl Name {
    /// A name may be long, and hold any character.
    fn file_name(&self) -> String {
        match self {
            Self::Given(name) => cache::key(["given", name]),
            Self::Derived { base, recipe } => cache::key(["derived", base, recipe]),
        }
    }
}

impl Cache {
    /// The id of the image called `name`.
    pub(crate) fn look_up(&self, name: &Name) -> Result<Option<String>, Error> {
        let binding = read(&self.names().join(name.file_name()))?;
        Ok(binding.filter(|binding| binding.name == *name).map(|binding| binding.id))
    }

    pub(crate) fn bindings(&self) -> Result<Vec<Binding>, Error> {
        let files = cache::entries(&self.names())?;
        files.iter().filter_map(|file| read(file).transpose()).collect()
    }

    /// The caller has locked the shelf of images, which keeps out other writers and a prune.
    pub(crate) fn bind(&self, binding: &Binding) -> Result<(), Error> {
        let dir = self.names();
        let write = || -> io::Result<()> {
            fs::create_dir_all(&dir)?;
            let mut file = File::create(dir.join(STAGING))?;
            file.write_all(&serde_json::to_vec(binding)?)?;
            file.sync_all()?;
            fs::rename(dir.join(STAGING), dir.join(binding.name.file_name()))?;
            File::open(&dir)?.sync_all()
        };
        write().context("write to", &dir)
    }

    /// Returns whether there was such a name.
    pub(crate) fn unbind(&self, name: &Name) -> Result<bool, Error> {
        let file = self.names().join(name.file_name());
        Ok(optional(fs::remove_file(&file)).context("remove", &file)?.is_some())
    }

    fn names(&self) -> PathBuf {
        self.dir().join(DIR)
    }
}

/// A damaged file names nothing, and the next pull or import replaces it.
fn read(file: &Path) -> Result<Option<Binding>, Error> {
    let json = optional(fs::read(file)).context("read", file)?;
    Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
}
