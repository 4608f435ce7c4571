//! From a name to an image: finding it in the cache, or putting it there.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::build::Shelf;
use crate::error::{Context, excerpt, is_out_of_space};
use crate::image::{self, Image, Settings};
use crate::names::{Binding, Name};
use crate::registry::{self, Repository};
use crate::rootfs::Rootfs;
use crate::template::{self, Choice};
use crate::{Cache, Error, Progress, cache, oci};

const SHELF: &str = "images";
const MAX_NAME: usize = 255;

impl Cache {
    /// Returns a template, an alias of one, an imported image or an OCI reference, first pulling
    /// or bootstrapping it if it is not cached.
    ///
    /// A reference has a `:`, a `/` or an `@`, so that a typo does not pull a stranger's image.
    pub fn image(&self, name: &str, progress: &dyn Fn(Progress<'_>)) -> Result<Image, Error> {
        match (self.cached_image(name)?, Choice::named(name)) {
            (Some(image), _) => Ok(image),
            (None, Some(choice)) => self.fetch_template(choice, progress),
            (None, None) => self.pull(name, name, progress),
        }
    }

    /// What [`Cache::image`] would return at once. Writes nothing, starts no process and uses no
    /// network. A name that nothing could be pulled for is an error.
    pub fn cached_image(&self, name: &str) -> Result<Option<Image>, Error> {
        if let Some(choice) = Choice::named(name) {
            return self.cached_choice(choice);
        }
        match self.named(&Name::Given(name.into()))? {
            Some(image) => Ok(Some(image)),
            None if name.contains([':', '/', '@']) => registry::parse_reference(name).map(|_| None),
            None => Err(self.unknown(name)),
        }
    }

    /// The image with this [`Image::id`], whatever has become of its name.
    pub fn image_by_id(&self, id: &str) -> Result<Option<Image>, Error> {
        if !image::is_id(id) {
            return Ok(None);
        }
        if let Some(image) = Image::open(&self.image_shelf().join(id))? {
            return Ok(Some(image));
        }
        for entry in cache::entries(&self.template_shelf())? {
            if entry.is_dir() && image::read_id(&entry)?.is_some_and(|other| other == id) {
                return Image::open(&entry);
            }
        }
        Ok(None)
    }

    /// Stores the image at `source` as `name`, which may be in use but may not be a template's.
    ///
    /// `source` is an OCI layout, a `docker save` archive or a root file system as a tar archive.
    /// Archives may be plain, gzip or zstd.
    pub fn import(
        &self,
        source: &Path,
        name: &str,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<Image, Error> {
        check_name(name)?;
        source.metadata().map_err(|cause| Error::NoSource { path: source.into(), cause })?;
        let shelf = Shelf::lock(&self.image_shelf(), progress)?;
        let read = |dir: &Path| oci::import(source, dir, progress);
        let blame = |cause| Error::import(source, &cause);
        self.store(&shelf, Name::Given(name.into()), progress, read, blame)
    }

    /// The image that [`Cache::add_derived`] stored for `base` and `recipe`.
    pub fn derived(&self, base: &Image, recipe: &str) -> Result<Option<Image>, Error> {
        Ok(self.named(&derived_name(base, recipe))?.map(|image| with_notices_of(base, image)))
    }

    /// Stores the tar archive `rootfs`, a whole root that a guest made from `base` by `recipe`.
    /// The new image has the variables, the user and the notices of `base`.
    pub fn add_derived(&self, base: &Image, recipe: &str, rootfs: &Path) -> Result<Image, Error> {
        let shelf = Shelf::lock(&self.image_shelf(), &|_| {})?;
        let read =
            |dir: &Path| Ok((oci::import_rootfs(rootfs, dir, &|_| {})?, base.settings.clone()));
        let blame = |cause: io::Error| Error::BadRoot { reason: excerpt(&cause) };
        let image = self.store(&shelf, derived_name(base, recipe), &|_| {}, read, blame)?;
        Ok(with_notices_of(base, image))
    }

    /// Pulls `reference`, and calls it `name`.
    pub(crate) fn pull(
        &self,
        name: &str,
        reference: &str,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<Image, Error> {
        let repository = Repository::connect(reference, self.mirror().as_deref())?;
        let manifest = repository.top_manifest()?;
        let (shelf, name) = (Shelf::lock(&self.image_shelf(), progress)?, Name::Given(name.into()));
        if let Some(image) = self.named(&name)? {
            return Ok(image);
        }
        progress(Progress::Step(&format!("Pulling {reference}")));
        let read = |dir: &Path| {
            let mut rootfs = Rootfs::new(dir)?;
            let settings = oci::flatten(&repository, manifest, &mut rootfs, progress)?;
            Ok((rootfs, settings))
        };
        self.store(&shelf, name, progress, read, |cause| Error::pull(reference, &cause))
    }

    /// Makes an entry of what `read` returns, which is given a folder to work in. `blame` explains
    /// a failure, unless it is the fault of that folder's disk.
    fn store(
        &self,
        shelf: &Shelf,
        name: Name,
        progress: &dyn Fn(Progress<'_>),
        read: impl FnOnce(&Path) -> io::Result<(Rootfs, Settings)>,
        blame: impl FnOnce(io::Error) -> Error,
    ) -> Result<Image, Error> {
        let build = shelf.build()?;
        let written = read(&build.output("")).and_then(|(rootfs, settings)| {
            progress(Progress::Step("Writing the disk image"));
            rootfs.write(File::create(build.output(image::TAR))?).map(|()| settings)
        });
        let settings = match written {
            Err(cause) if !is_out_of_space(&cause) => return Err(blame(cause)),
            written => written.context("write to", self.image_shelf())?,
        };
        let id = image::complete(&build, &settings)?;
        let entry = self.image_shelf().join(&id);
        if !entry.exists() {
            build.publish(&id)?;
        }
        let image = Image::open(&entry)?.ok_or(Error::DamagedEntry { path: entry })?;
        self.bind(&Binding { name, id }).map(|()| image)
    }

    pub(crate) fn named(&self, name: &Name) -> Result<Option<Image>, Error> {
        self.look_up(name)?.map_or(Ok(None), |id| self.image_by_id(&id))
    }

    pub(crate) fn image_shelf(&self) -> PathBuf {
        self.dir().join(SHELF)
    }

    /// The error for a bare word that names nothing, with the words that do.
    pub(crate) fn unknown(&self, name: &str) -> Error {
        let listed = self.images().unwrap_or_default().into_iter().map(|image| image.name);
        let others = listed.filter(|name| !name.is_empty() && !template::is_template(name));
        let available: Vec<_> = template::names().map(str::to_owned).chain(others).collect();
        Error::UnknownTemplate { name: name.into(), available: available.join(", ") }
    }
}

fn check_name(name: &str) -> Result<(), Error> {
    // With an `@`, an import could pass for the image that a digest pins.
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:/".contains(c);
    let reason = if template::is_template(name) {
        "it is a template's name; choose another"
    } else if name.len() > MAX_NAME
        || !name.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !name.chars().all(is_allowed)
    {
        "use up to 255 letters, digits and characters of ._-:/, and start with a letter or digit"
    } else {
        return Ok(());
    };
    Err(Error::BadName { name: name.into(), reason })
}

fn derived_name(base: &Image, recipe: &str) -> Name {
    Name::Derived { base: base.id().into(), recipe: recipe.into() }
}

fn with_notices_of(base: &Image, mut image: Image) -> Image {
    image.notices.clone_from(&base.notices);
    image
}
