//! Changes the files to what a plan and the image say.

use std::collections::HashMap;
use std::io;

use rustix::fs::{Mode, mkdirat};
use rustix::io::Errno;

use super::Overlay;
use super::aliases::Aliases;
use super::node::{self, Node};
use super::place::{Found, Place};
use super::staging::{Staged, Staging};
use crate::entry::{Attributes, Kind};
use crate::tree::{Id, Item, Number, ROOT, Tree};

/// An archive that has been read.
pub struct Plan {
    pub tree: Tree,
    pub sources: HashMap<Number, Source>,
}

/// Where an entry's file is.
pub enum Source {
    /// At each of its names already.
    InPlace,
    Staged {
        file: Staged,
        is_shared: bool,
    },
    /// It is a device, which this sandbox may not make.
    Refused,
}

impl From<Option<Staged>> for Source {
    fn from(staged: Option<Staged>) -> Self {
        staged.map_or(Self::Refused, |file| Self::Staged { file, is_shared: false })
    }
}

/// Does all that can be done, and returns the first failure.
pub fn restore(
    overlay: &Overlay,
    plan: &Plan,
    kept: &[&str],
    staging: &mut Staging<'_>,
) -> io::Result<()> {
    let aliases = Aliases::find(overlay, &mut None)?;
    let mut restorer = Restorer { plan, kept, aliases, staging, copies: HashMap::new() };
    restorer.visit(&Place::root(overlay)?, Some(ROOT), true)
}

struct Restorer<'a, 'b> {
    plan: &'a Plan,
    kept: &'a [&'a str],
    aliases: Aliases,
    staging: &'a mut Staging<'b>,
    /// Of the image's files that have several names, those that were copied.
    copies: HashMap<(u32, u32, u64, i128), Option<Staged>>,
}

impl Restorer<'_, '_> {
    fn visit(&mut self, place: &Place, planned: Option<Id>, shows_image: bool) -> io::Result<()> {
        let tree = &self.plan.tree;
        let folder = planned.and_then(|id| tree.folder(id));
        let shows_image = shows_image && !folder.is_some_and(|folder| folder.is_opaque);
        let mut names =
            if shows_image { place.changed_names(&self.aliases)? } else { place.all_names()? };
        names.extend(folder.iter().flat_map(|it| it.children.keys()).map(|name| name.to_vec()));

        let mut outcome = Ok(());
        for name in names {
            let planned = planned.and_then(|id| tree.child(id, &name));
            outcome = outcome.and(self.restore(place, &name, planned, shows_image));
        }
        outcome
    }

    fn restore(
        &mut self,
        place: &Place,
        name: &[u8],
        planned: Option<Id>,
        shows_image: bool,
    ) -> io::Result<()> {
        let (path, found) = (place.path_of(name)?, place.look(name)?);
        let is_kept = self.kept.iter().any(|kept| kept.as_bytes() == path);
        if is_kept || matches!(found, Found::Foreign | Found::Socket) {
            return Ok(());
        }
        let (Plan { tree, sources }, plain) = (self.plan, Attributes::plain(0o755));
        let planned_folder = match planned.map(|id| tree.item(id)) {
            Some(Item::Deleted) => return self.staging.remove(&place.folder, name),
            Some(Item::Leaf { source, .. }) => {
                return self.put(sources.get(source).ok_or(Errno::BADMSG)?, place, name);
            }
            Some(Item::Folder(folder)) => Some(folder),
            None => None,
        };
        let original = if shows_image { place.original(name)? } else { None };
        let original_folder = original.as_ref().filter(|node| node.kind == Kind::Folder);
        let attributes = planned_folder
            .and_then(|folder| folder.attributes.as_ref())
            .or(original_folder.map(|node| &node.attributes))
            .or_else(|| planned.is_some_and(|id| tree.adds_anything(id)).then_some(&plain));
        let Some(attributes) = attributes else {
            return match &original {
                Some(original) => self.put_original(original, place, name),
                None => self.staging.remove(&place.folder, name),
            };
        };

        if !matches!(found, Found::Folder(_)) {
            self.staging.remove(&place.folder, name)?;
            match mkdirat(&place.folder, name, Mode::from(attributes.mode)) {
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
        }
        // If it has gone again, the workload removed it after it was restored.
        let Some(inner) = place.enter(name)? else { return Ok(()) };
        let visited = self.visit(&inner, planned, shows_image);
        // Last, because filling a folder changes its time.
        if Node::open(&inner.folder, b".")?.is_some_and(|node| node.attributes != *attributes) {
            node::set_attributes(&inner.folder, attributes)?;
        }
        visited
    }

    fn put(&mut self, source: &Source, place: &Place, name: &[u8]) -> io::Result<()> {
        match source {
            Source::InPlace => Ok(()),
            Source::Staged { file, is_shared: false } => {
                self.staging.put(file, &place.folder, name)
            }
            Source::Staged { file, is_shared: true } => {
                let link = self.staging.link(file)?;
                self.staging.put(&link, &place.folder, name)
            }
            Source::Refused => self.staging.remove(&place.folder, name),
        }
    }

    /// Nothing can be taken out of a mounted overlay's upper folder, so it gets a copy.
    fn put_original(&mut self, original: &Node, place: &Place, name: &[u8]) -> io::Result<()> {
        if Node::open(&place.folder, name)?.map_or(Ok(false), |node| node.equals(original))? {
            return Ok(());
        }
        if original.status.names() == 1 {
            let source = self.staging.copy(original)?.into();
            return self.put(&source, place, name);
        }
        let identity = original.status.identity();
        let copy = self.copies.remove(&identity).map_or_else(|| self.staging.copy(original), Ok)?;
        let source = copy.as_ref().map(|copy| self.staging.link(copy)).transpose()?.into();
        self.copies.insert(identity, copy);
        self.put(&source, place, name)
    }
}
