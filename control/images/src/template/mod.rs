//! Templates: named images that are bootstrapped from Debian packages.

mod apt;
mod bootstrap;

use std::path::PathBuf;

use crate::image::{self, Image};
use crate::{Cache, Error, Progress, build, cache, erofs, tools};

const SHELF: &str = "templates";
/// Debian 13.
const RELEASE: &str = "trixie";

struct Template {
    name: &'static str,
    /// Installed on top of Debian's essential packages and apt.
    packages: &'static [&'static str],
}

const TEMPLATES: [Template; 1] = [Template {
    name: "minimal",
    packages: &["bash", "ca-certificates", "curl", "git", "mount", "passwd", "procps"],
}];

/// Clients of the hosted product know these, alone or with a version, as in `node-20`.
const UNSUPPORTED_FAMILIES: [&str; 3] = ["node", "python", "desktop"];

impl Template {
    fn named(name: &str) -> Result<&'static Self, Error> {
        TEMPLATES.iter().find(|template| template.name == name).ok_or_else(|| {
            let available = TEMPLATES.map(|template| template.name).join(", ");
            let family = name.split_once('-').map_or(name, |(family, _)| family);
            if UNSUPPORTED_FAMILIES.contains(&family) {
                Error::UnsupportedTemplate { name: name.into(), available }
            } else {
                Error::UnknownTemplate { name: name.into(), available }
            }
        })
    }

    /// The name of its cache entry, which changes with the recipe and the image format.
    fn key(&self) -> String {
        let recipe = bootstrap::recipe(self.packages);
        let inputs = recipe.iter().map(String::as_str).chain([erofs::REVISION]);
        format!("{}-{}", self.name, cache::key(inputs))
    }
}

impl Cache {
    /// The template called `name`, if it has been built. Writes nothing and starts no process.
    pub fn cached_template(&self, name: &str) -> Result<Option<Image>, Error> {
        Image::open(&self.templates().join(Template::named(name)?.key()))
    }

    /// Returns the template called `name`, first building it if it is not cached.
    ///
    /// That downloads packages from the host's Debian mirror, and needs no root.
    pub fn template(&self, name: &str, progress: &dyn Fn(Progress<'_>)) -> Result<Image, Error> {
        if let Some(image) = self.cached_template(name)? {
            return Ok(image);
        }
        tools::require("build a template", tools::missing_template_tools())?;
        let template = Template::named(name)?;
        let (shelf, key) = (self.templates(), template.key());
        build::once(&shelf, &key, progress, |build| {
            progress(Progress::Step(&format!("Installing the packages of the {name} template")));
            let recipe = bootstrap::recipe(template.packages);
            bootstrap::run(build, &recipe, &build.output(image::TAR), progress)?;
            progress(Progress::Step("Writing the disk image"));
            image::complete(build)
        })?;
        self.cached_template(name)?.ok_or_else(|| Error::DamagedEntry { path: shelf.join(key) })
    }

    fn templates(&self) -> PathBuf {
        self.dir().join(SHELF)
    }
}
