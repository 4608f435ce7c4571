//! Templates: official images, or their like from Debian packages where no registry answers.

mod apt;
mod bootstrap;
mod table;

use std::fs;
use std::path::{Path, PathBuf};

use self::bootstrap::Recipe;
use self::table::{CHOICES, Template};
pub(crate) use self::table::{Choice, names};
pub use self::table::{is_desktop, is_template};
use crate::build::{self, Shelf};
use crate::error::Context;
use crate::image::{self, Image, Settings};
use crate::names::{Binding, Name};
use crate::{Cache, Error, Progress, cache, erofs, tools};

/// Only bootstrapped templates are here. Pulled ones are images like any other.
const SHELF: &str = "templates";

impl Template {
    /// The name of its bootstrapped entry, which changes with the recipe and the image format.
    fn key(&self, recipe: &Recipe) -> String {
        let arguments = recipe.arguments();
        let inputs = arguments.iter().map(String::as_str).chain([erofs::REVISION]);
        format!("{}-{}", self.name, cache::key(inputs))
    }
}

impl Choice {
    fn settle_for(&self, stand_in: &Template, mut image: Image) -> Image {
        image.notices.push(format!(
            "{alias} is {older} here, because no image registry answered for {wanted}; \
             once one does, run `caged image pull {wanted}`",
            alias = self.name,
            older = stand_in.name,
            wanted = self.template.name,
        ));
        image
    }
}

impl Cache {
    /// Returns the template called `name` as Debian's packages make it, first building it if need
    /// be. Unlike [`Cache::image`], this never asks a registry.
    ///
    /// A build downloads packages from the host's Debian mirror, and needs no root.
    pub fn template(&self, name: &str, progress: &dyn Fn(Progress<'_>)) -> Result<Image, Error> {
        let choice = Choice::named(name).ok_or_else(|| self.unknown(name))?;
        let (name, reason) = (choice.template.reference.unwrap_or(name), "none was asked".into());
        let no_registry = Error::NoRegistry { name: name.into(), reason };
        self.fall_back(choice, no_registry, progress)
    }

    /// Builds the `minimal` template with more of Debian's `packages`, once, and calls it `name`.
    pub fn template_with(
        &self,
        name: &'static str,
        packages: &'static [&'static str],
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<Image, Error> {
        let recipe = || Recipe { packages, ..Recipe::PLAIN };
        let template = Template { name, reference: None, recipe: Some(recipe()) };
        let image = self.bootstrap(&template, &recipe(), progress)?;
        let _shelf = Shelf::lock(&self.image_shelf(), progress)?;
        self.bind(&Binding { name: Name::Given(name.into()), id: image.id().into() })
            .map(|()| image)
    }

    pub(crate) fn cached_choice(&self, choice: &Choice) -> Result<Option<Image>, Error> {
        match (self.pulled_or_built(choice.template)?, choice.stand_in) {
            // That it had to be built shows that no registry answered.
            (None, Some(stand_in)) => {
                Ok(self.built(stand_in)?.map(|image| choice.settle_for(stand_in, image)))
            }
            (image, _) => Ok(image),
        }
    }

    pub(crate) fn fetch_template(
        &self,
        choice: &Choice,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<Image, Error> {
        let Some(reference) = choice.template.reference else {
            return self.template(choice.name, progress);
        };
        match self.pull(choice.template.name, reference, progress) {
            Err(no_registry @ Error::NoRegistry { .. }) => {
                // A host that is offline has no Debian mirror either, but may have pulled before.
                if let Some(stand_in) = choice.stand_in
                    && let Some(image) = self.pulled_or_built(stand_in)?
                {
                    return Ok(choice.settle_for(stand_in, image));
                }
                self.fall_back(choice, no_registry, progress)
            }
            pulled => pulled,
        }
    }

    /// Returns whether there was anything to forget.
    pub(crate) fn forget_choice(&self, choice: &Choice) -> Result<bool, Error> {
        let was_pulled = self.unbind(&Name::Given(choice.template.name.into()))?;
        let template = choice.stand_in.filter(|_| !was_pulled).unwrap_or(choice.template);
        let Some(entry) = self.entry_of(template).filter(|entry| entry.exists()) else {
            return Ok(was_pulled);
        };
        // Its place is its name, so it moves to where only its id finds it.
        let _shelf = Shelf::lock(&self.template_shelf(), &|_| {})?;
        let id = image::read_id(&entry)?.unwrap_or_default();
        let nameless = entry.with_file_name(format!("{}-{id}", template.name));
        fs::rename(&entry, nameless).context("rename", &entry).map(|()| true)
    }

    /// The name of the template whose current entry is `dir`.
    pub(crate) fn template_at(&self, dir: &Path) -> Option<&'static str> {
        let mut templates = CHOICES.iter().map(|choice| choice.template);
        Some(templates.find(|template| self.entry_of(template).as_deref() == Some(dir))?.name)
    }

    pub(crate) fn template_shelf(&self) -> PathBuf {
        self.dir().join(SHELF)
    }

    fn fall_back(
        &self,
        choice: &Choice,
        no_registry: Error,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<Image, Error> {
        let template = choice.stand_in.unwrap_or(choice.template);
        let Some(recipe) = &template.recipe else { return Err(no_registry) };
        let image = self.bootstrap(template, recipe, progress)?;
        Ok(if choice.stand_in.is_some() { choice.settle_for(template, image) } else { image })
    }

    fn bootstrap(
        &self,
        template: &Template,
        recipe: &Recipe,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<Image, Error> {
        if let Some(image) = self.built(template)? {
            return Ok(image);
        }
        tools::require("build a template", tools::missing_template_tools())?;
        let (shelf, key, name) = (self.template_shelf(), template.key(recipe), template.name);
        build::once(&shelf, &key, progress, |build| {
            progress(Progress::Step(&format!("Installing the packages of the {name} template")));
            bootstrap::run(build, recipe, &build.output(image::TAR), progress)?;
            progress(Progress::Step("Writing the disk image"));
            image::complete(build, &Settings::default()).map(drop)
        })?;
        self.built(template)?.ok_or_else(|| Error::DamagedEntry { path: shelf.join(key) })
    }

    fn pulled_or_built(&self, template: &Template) -> Result<Option<Image>, Error> {
        match self.built(template)? {
            None => self.named(&Name::Given(template.name.into())),
            built => Ok(built),
        }
    }

    fn built(&self, template: &Template) -> Result<Option<Image>, Error> {
        self.entry_of(template).map_or(Ok(None), |entry| Image::open(&entry))
    }

    fn entry_of(&self, template: &Template) -> Option<PathBuf> {
        Some(self.template_shelf().join(template.key(template.recipe.as_ref()?)))
    }
}
