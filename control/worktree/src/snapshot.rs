//! A sandbox's repositories at one moment, uncommitted edits included.

use std::io::Write;

use crate::git::{Git, Oid};
use crate::index::{MAX_REPOSITORIES, ScratchIndex};
use crate::{Error, leftovers};

pub const BASE: &str = "refs/caged/base";
pub const PULLED: &str = "refs/caged/pulled";
/// What the host last received. A push may move [`PULLED`] past it.
pub const DELIVERED: &str = "refs/caged/delivered";
/// The host's `HEAD` as it was last copied or merged in.
pub const SENT: &str = "refs/caged/sent";
pub const COPIED_EDITS: &str = "Keep the uncommitted edits that were copied into the sandbox";

/// Far deeper than any project's submodules, and shallow enough for the stack.
const MAX_DEPTH: usize = 16;

/// One repository, and those inside it. Taking it changes no file, ref or staging.
pub struct Snapshot<'a> {
    pub git: Git<'a>,
    /// From the repository around it. The outermost has none.
    pub path: String,
    pub is_submodule: bool,
    pub head: Option<Oid>,
    /// The tree of its working files.
    pub files: Oid,
    /// An index of those.
    pub index: ScratchIndex<'a>,
    pub base: Option<Oid>,
    pub pulled: Option<Oid>,
    pub nested: Vec<Snapshot<'a>>,
}

impl<'a> Snapshot<'a> {
    pub fn take(git: Git<'a>) -> Result<Self, Error> {
        Self::take_within(git, 0, &mut 0)
    }

    fn take_within(git: Git<'a>, depth: usize, taken: &mut usize) -> Result<Self, Error> {
        if depth > MAX_DEPTH {
            return Err(Error::TooManyRepositories(MAX_DEPTH));
        }
        if *taken > MAX_REPOSITORIES {
            return Err(Error::TooManyRepositories(MAX_REPOSITORIES));
        }
        *taken += 1;
        let inner = git.nested()?;
        let index = ScratchIndex::new(&git)?;
        let (head, files) = (git.resolve("HEAD")?, index.stage_all(&inner)?);
        let base = match (git.resolve(BASE)?, &head) {
            (None, Some(head)) => newest_published(&git, head)?,
            (base, _) => base,
        };
        let pulled = git.resolve(PULLED)?;
        let mut nested = Vec::new();
        for inner in inner {
            let snapshot = Self::take_within(inner.git, depth + 1, taken)?;
            nested.push(Self { path: inner.path, is_submodule: inner.is_submodule, ..snapshot });
        }
        let path = String::new();
        Ok(Self { git, path, is_submodule: false, head, files, index, base, pulled, nested })
    }

    /// Makes this the state that changes are counted from.
    pub fn set_base(&self) -> Result<(), Error> {
        let base = self.git.commit_if_changed(&self.files, self.head.as_ref(), COPIED_EDITS)?;
        self.git.set_ref(BASE, &base)?;
        leftovers::mark_start(self)?;
        self.nested.iter().try_for_each(Self::set_base)
    }

    /// Writes the changes since the base. `prefix` is the way to it from the workspace.
    pub fn diff(
        &self,
        prefix: &str,
        is_stat: bool,
        out: &mut (dyn Write + Send),
    ) -> Result<(), Error> {
        let base = match &self.base {
            Some(base) => self.git.tree_of(base)?,
            None => self.git.empty_tree()?,
        };
        if base != self.files {
            let prefixes = [format!("--src-prefix=a/{prefix}"), format!("--dst-prefix=b/{prefix}")];
            let form = if is_stat { "--stat" } else { "--binary" };
            if is_stat && !prefix.is_empty() {
                writeln!(out, "In {prefix}").map_err(Error::io("standard output"))?;
            }
            // Unlike `git diff`, it heeds no colours or helpers that the sandbox has configured.
            let args =
                ["diff-tree", "-r", "-M", form, &prefixes[0], &prefixes[1], &base, &self.files];
            self.git.call(&args).write_to(out)?;
        }
        let diff = |inner: &Self| inner.diff(&format!("{prefix}{}/", inner.path), is_stat, out);
        self.nested.iter().try_for_each(diff)
    }
}

/// Where the sandbox's own work starts in a repository that it cloned by itself.
fn newest_published(git: &Git<'_>, head: &Oid) -> Result<Option<Oid>, Error> {
    let args = ["rev-list", "--boundary", "--topo-order", head, "--not", "--remotes", "--"];
    let unpublished = git.call(&args).text()?;
    if unpublished.is_empty() {
        return Ok(Some(head.clone()));
    }
    let boundary = unpublished.lines().find_map(|line| line.strip_prefix('-'));
    boundary.map(|commit| git.oid(commit)).transpose()
}
