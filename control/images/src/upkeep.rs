//! Listing images, and getting rid of them.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::build::Shelf;
use crate::error::Context;
use crate::image::{self, optional};
use crate::names::{Binding, Name};
use crate::template::Choice;
use crate::{Cache, Error, cache};

/// An image in the cache, under one of its names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// Empty if it has none.
    pub name: String,
    /// Its [`Image::id`](crate::Image::id). Empty if its entry is too damaged to tell.
    pub id: String,
    /// The space that its entry takes on disk.
    pub bytes: u64,
    /// When it entered the cache.
    pub created: SystemTime,
}

/// An image's directory.
struct Entry {
    dir: PathBuf,
    /// In order.
    names: Vec<String>,
    /// Under its first name.
    listed: Listed,
}

impl Cache {
    /// Every image, once for each of its names, in their order. Those without a name come last.
    pub fn images(&self) -> Result<Vec<Listed>, Error> {
        let mut images = Vec::new();
        for shelf in [self.image_shelf(), self.template_shelf()] {
            for Entry { names, listed, .. } in self.survey(&shelf)? {
                let others = names.into_iter().skip(1);
                images.extend(others.map(|name| Listed { name, ..listed.clone() }));
                images.push(listed);
            }
        }
        images.sort_by_key(|image| (image.name.is_empty(), image.name.clone(), image.created));
        Ok(images)
    }

    /// Drops a name, so that its next use pulls or bootstraps anew. The image stays, for the
    /// sandboxes that run on it, until [`Cache::prune`].
    pub fn forget(&self, name: &str) -> Result<(), Error> {
        let was_there = match Choice::named(name) {
            Some(choice) => self.forget_choice(choice)?,
            None => self.unbind(&Name::Given(name.into()))?,
        };
        if was_there { Ok(()) } else { Err(Error::NotCached { name: name.into() }) }
    }

    /// Removes the images that have no name, derived ones among them, or with `all` every image.
    /// Those whose ids are in `keep` stay, and so do those that any process
    /// [holds](crate::Image::hold). Returns what went.
    pub fn prune(&self, keep: &HashSet<String>, all: bool) -> Result<Vec<Listed>, Error> {
        let mut removed = Vec::new();
        for dir in [self.template_shelf(), self.image_shelf()].iter().filter(|dir| dir.exists()) {
            let shelf = Shelf::lock(dir, &|_| {})?;
            for Entry { dir, names, listed } in self.survey(dir)? {
                if (all || names.is_empty()) && !keep.contains(&listed.id) && remove(&shelf, &dir)?
                {
                    removed.push(listed);
                }
            }
            if *dir == self.image_shelf() {
                self.drop_dangling_names()?;
            }
        }
        Ok(removed)
    }

    fn drop_dangling_names(&self) -> Result<(), Error> {
        for Binding { name, id } in self.bindings()? {
            if !self.image_shelf().join(id).exists() {
                self.unbind(&name)?;
            }
        }
        Ok(())
    }

    fn survey(&self, shelf: &Path) -> Result<Vec<Entry>, Error> {
        let bindings = self.bindings()?;
        let mut entries = Vec::new();
        for dir in cache::entries(shelf)?.into_iter().filter(|dir| dir.is_dir()) {
            let id = image::read_id(&dir)?.unwrap_or_default();
            let given = bindings.iter().filter_map(|binding| match &binding.name {
                Name::Given(name) if binding.id == id => Some(name.clone()),
                _ => None,
            });
            let mut names: Vec<_> = given.chain(self.template_at(&dir).map(Into::into)).collect();
            names.sort();
            // A listing takes no lock, so a prune may be at work.
            if let Some((bytes, created)) = optional(measure(&dir)).context("read", &dir)? {
                let name = names.first().cloned().unwrap_or_default();
                entries.push(Entry { dir, names, listed: Listed { name, id, bytes, created } });
            }
        }
        Ok(entries)
    }
}

fn measure(entry: &Path) -> io::Result<(u64, SystemTime)> {
    let sizes = fs::read_dir(entry)?.map(|file| Ok(file?.metadata()?.blocks() * 512));
    Ok((sizes.sum::<io::Result<u64>>()?, entry.metadata()?.modified()?))
}

/// Returns false if the entry is held.
fn remove(shelf: &Shelf, entry: &Path) -> Result<bool, Error> {
    let lock = File::open(entry).context("open", entry)?;
    match lock.try_lock() {
        Ok(()) => shelf.discard(entry).map(|()| true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("lock", entry),
    }
}
