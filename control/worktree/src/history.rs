//! Reads and makes commits, without touching a file or an index.

use crate::Error;
use crate::git::{Git, Oid, records, text};

/// The commits that Caged makes are not the user's own, and need no identity to be set.
const IDENTITY: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "Caged"),
    ("GIT_AUTHOR_EMAIL", "caged@localhost"),
    ("GIT_COMMITTER_NAME", "Caged"),
    ("GIT_COMMITTER_EMAIL", "caged@localhost"),
];

/// Git's exit code for an option that it does not know.
const USAGE: i32 = 129;
const MAX_CONFLICTS: usize = 10_000;

pub struct Merge {
    pub tree: Oid,
    pub conflicts: Vec<String>,
}

impl Git<'_> {
    /// The commit that a name stands for, if any.
    pub fn resolve(&self, name: &str) -> Result<Option<Oid>, Error> {
        let commit = format!("{name}^{{commit}}");
        let found = self.call(&["rev-parse", "--quiet", "--verify", &commit]).answer()?;
        found.map(|oid| self.oid(&oid)).transpose()
    }

    pub fn tree_of(&self, commit: &Oid) -> Result<Oid, Error> {
        self.call(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).oid()
    }

    pub fn empty_tree(&self) -> Result<Oid, Error> {
        self.call(&["mktree"]).oid()
    }

    /// Whether `commit` is `tip`, or one of its ancestors.
    pub fn contains(&self, tip: &Oid, commit: &Oid) -> Result<bool, Error> {
        Ok(tip == commit
            || self.call(&["merge-base", "--is-ancestor", commit, tip]).answer()?.is_some())
    }

    pub fn commit<'o>(
        &self,
        tree: &Oid,
        parents: impl IntoIterator<Item = &'o Oid>,
        message: &str,
    ) -> Result<Oid, Error> {
        let mut args = vec!["commit-tree", "--no-gpg-sign", "-m", message, tree];
        args.extend(parents.into_iter().flat_map(|parent| ["-p", parent]));
        let git =
            IDENTITY.iter().fold(self.clone(), |git, (name, value)| git.with_env(name, value));
        git.call(&args).oid()
    }

    /// `parent` itself if it has these files, and otherwise a commit of them on top of it.
    pub fn commit_if_changed(
        &self,
        tree: &Oid,
        parent: Option<&Oid>,
        message: &str,
    ) -> Result<Oid, Error> {
        match parent {
            Some(parent) if self.tree_of(parent)? == *tree => Ok(parent.clone()),
            _ => self.commit(tree, parent, message),
        }
    }

    pub fn merge(&self, ours: &Oid, theirs: &Oid) -> Result<Merge, Error> {
        let options = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"];
        let call = self.call(&[&options[..], &[ours, theirs]].concat());
        let (exit, output) = call.outcome()?;
        match exit.code {
            1 if !output.is_empty() => {}
            USAGE => return Err(Error::OldGit(self.side)),
            _ => call.check(&exit)?,
        }
        let mut fields = records(&output).map(text);
        let tree = self.oid(&fields.next().unwrap_or_default())?;
        let mut conflicts: Vec<_> = fields.take(MAX_CONFLICTS).collect();
        // Some renames of folders conflict without naming a file.
        if exit.code == 1 && conflicts.is_empty() {
            conflicts.push("a renamed folder".into());
        }
        Ok(Merge { tree, conflicts })
    }

    pub fn set_ref(&self, name: &str, commit: &Oid) -> Result<(), Error> {
        self.call(&["update-ref", name, commit]).run()
    }

    /// How many commits `rev-list` finds for these arguments.
    pub fn count(&self, revisions: &[&str]) -> Result<u64, Error> {
        let count = self.call(&[&["rev-list", "--count"], revisions, &["--"]].concat()).text()?;
        count.parse().map_err(|_| Error::Nonsense(self.side))
    }
}
