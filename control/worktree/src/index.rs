//! Turns working files into a tree, and finds the repositories among them.

use std::ops::Deref;
use std::path::Path;

use crate::git::{Git, MAX_PATH, Oid, records, text};
use crate::{Error, Side};

/// How many repositories a project may hold, at any depth.
pub const MAX_REPOSITORIES: usize = 256;
/// The mode of a submodule's entry.
pub const GITLINK: &str = "160000";

/// A repository inside another.
pub struct Nested<'a> {
    /// From the outer repository.
    pub path: String,
    pub git: Git<'a>,
    /// Whether the outer repository tracks it.
    pub is_submodule: bool,
}

impl<'a> Git<'a> {
    /// The submodules that are checked out, and other repositories that git does not ignore.
    pub fn nested(&self) -> Result<Vec<Nested<'a>>, Error> {
        let tracked = self.call(&["ls-files", "-z", "--stage"]).bytes()?;
        let others = self.call(&["ls-files", "-z", "--others", "--exclude-standard"]).bytes()?;
        let submodules = records(&tracked)
            .filter(|entry| entry.starts_with(GITLINK.as_bytes()))
            .filter_map(|entry| entry.splitn(2, |&byte| byte == b'\t').nth(1))
            .map(|path| (text(path), true));
        // Git lists the files of any other folder, but a repository only by its name.
        let untracked = records(&others)
            .filter_map(|path| path.strip_suffix(b"/"))
            .map(|path| (text(path), false));
        let mut paths: Vec<_> = submodules.chain(untracked).take(MAX_REPOSITORIES + 1).collect();
        if paths.len() > MAX_REPOSITORIES {
            return Err(Error::TooManyRepositories(MAX_REPOSITORIES));
        }
        if paths.iter().any(|(path, _)| path.len() > MAX_PATH) {
            return Err(Error::Nonsense(self.side));
        }
        paths.dedup();
        let mut nested = Vec::new();
        for (path, is_submodule) in paths {
            let git = self.below(&path);
            // It differs for a submodule that is not checked out, and behind a symbolic link.
            let top = git.call(&["rev-parse", "--show-toplevel"]).attempt()?;
            if top.as_ref() == Some(&git.folder)
                && (git.side == Side::Guest || !git.is_in_bare()?)
            {
                nested.push(Nested { path, git, is_submodule });
            }
        }
        Ok(nested)
    }

    /// Whether git takes this folder on the host, or one above it, for a repository's own. Git
    /// before 2.38 does not know `safe.bareRepository`.
    pub fn is_in_bare(&self) -> Result<bool, Error> {
        let own = self.call(&["rev-parse", "--absolute-git-dir"]).text()?;
        let real = |path: &str| Path::new(path).canonicalize().map_err(Error::io(path));
        Ok(real(&self.folder)?.starts_with(real(&own)?))
    }

    /// Stages every file that git does not ignore, and returns their tree. It changes the index, so
    /// `self` must have one of its own.
    pub fn stage_all(&self, nested: &[Nested<'_>]) -> Result<Oid, Error> {
        let untracked = nested.iter().filter(|nested| !nested.is_submodule);
        let excluded: Vec<_> =
            untracked.map(|nested| format!(":(exclude,literal){}", nested.path)).collect();
        let mut args = vec!["add", "--all", "--", "."];
        args.extend(excluded.iter().map(String::as_str));
        self.call(&args).run()?;
        self.call(&["write-tree"]).oid()
    }

    /// Adds rules, one to a line, to those by which this repository alone ignores files.
    pub fn ignore(&self, rules: &[u8]) -> Result<(), Error> {
        let info = self.git_path("info")?;
        self.program(&["mkdir", "-p", &info]).run()?;
        let append = self.program(&["tee", "-a", &format!("{info}/exclude")]);
        append.input([b"\n", rules, b"\n"].concat()).run()
    }

    /// The absolute path of something in the repository's own folder.
    pub fn git_path(&self, name: &str) -> Result<String, Error> {
        let path = self.call(&["rev-parse", "--git-path", name]).text()?;
        if path.len() > MAX_PATH {
            return Err(Error::Nonsense(self.side));
        }
        let is_absolute = path.starts_with('/') || Path::new(&path).is_absolute();
        Ok(if is_absolute { path } else { format!("{}/{path}", self.folder) })
    }
}

/// The guest's git with a copy of its index, so that the sandbox's staging is left alone.
pub struct ScratchIndex<'a> {
    git: Git<'a>,
    path: String,
}

impl<'a> ScratchIndex<'a> {
    pub fn new(git: &Git<'a>) -> Result<Self, Error> {
        let index = git.git_path("index")?;
        let unique = getrandom::u64()
            .map_err(|error| Error::io(&index)(std::io::Error::other(error.to_string())))?;
        let path = format!("{index}.caged-{unique:x}");
        // Git judges by the index's own time which files it must read again. A new repository has
        // no index.
        git.program(&["cp", "-p", &index, &path]).attempt()?;
        Ok(Self { git: git.with_env("GIT_INDEX_FILE", &path), path })
    }

    /// `tree` with some entries replaced. They are in the form of `update-index -z --index-info`.
    pub fn edit(self, tree: &Oid, entries: Vec<u8>) -> Result<Oid, Error> {
        self.call(&["read-tree", tree]).run()?;
        self.call(&["update-index", "-z", "--index-info"]).input(entries).run()?;
        self.call(&["write-tree"]).oid()
    }
}

impl<'a> Deref for ScratchIndex<'a> {
    type Target = Git<'a>;

    fn deref(&self) -> &Git<'a> {
        &self.git
    }
}

impl Drop for ScratchIndex<'_> {
    fn drop(&mut self) {
        // One that stays only takes space in the sandbox.
        let _ = self.git.program(&["rm", "-f", &self.path]).run();
    }
}
