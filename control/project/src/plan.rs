//! What the file and the flags come to, and what that takes from the host.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use caged_api::narration::{dollars, printable};
use caged_api::{CreateSandbox, Mount};
use url::Url;

use crate::config::{Config, Location, Repo};
use crate::variables::Unexpanded;
use crate::{Error, Project, locate_mount};

/// The server's templates and aliases. Any other image may be private, or name its own registries.
const TEMPLATES: [&str; 8] =
    ["minimal", "node", "node-20", "node-22", "python", "python-311", "python-312", "go-122"];

/// Where `/workspace` gets its files.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The sandbox clones this repository.
    Clone(Url),
    /// The client copies the working tree that this folder is in.
    Copy(PathBuf),
}

/// A sandbox to create, without the host's variables yet.
#[derive(Debug)]
pub struct Plan {
    /// Where `/workspace` gets its files.
    pub source: Source,
    /// The folder that `include` starts from.
    pub folder: PathBuf,
    /// Globs of files to copy in although git ignores them.
    pub include: Vec<String>,
    /// Whether the file, not the user, chose a folder to copy.
    file_chose_folder: bool,
    /// The branch or commit that the file, not the user, chose.
    files_revision: Option<String>,
    /// Those of the mounts that the file, not the user, asks for.
    files_mounts: Vec<Mount>,
    file_chose_template: bool,
    file_chose_packages: bool,
    file_chose_secrets: bool,
    file_chose_agents: bool,
    sandbox: CreateSandbox,
    env: BTreeMap<String, Unexpanded>,
    token: Option<Unexpanded>,
}

impl Project {
    /// Leaves out what a snapshot holds already. One that `was_imported` has only its files.
    pub fn leave_to_snapshot(&mut self, was_imported: bool) {
        let Config { sandbox, repo, include, .. } = &mut self.config;
        (*repo, *include) = Default::default();
        (sandbox.template, sandbox.init_script) = (None, None);
        if was_imported {
            return;
        }
        if sandbox.network_mode.as_deref() == Some("allowlist") && !sandbox.agents.is_empty() {
            // The saved list also has the agents' providers.
            (sandbox.network_mode, sandbox.allowlist) = Default::default();
        }
        (sandbox.packages, sandbox.agents) = Default::default();
    }

    /// The file's settings but for `env`, `mounts` and `repo`, for the user's flags to be laid over.
    pub fn settings(&self) -> CreateSandbox {
        self.config.sandbox.clone()
    }

    /// Completes `sandbox`, which is [`Self::settings`] after the flags, with the file's `env`,
    /// `mounts` and `repo`. What it holds of those already is the user's own, and wins.
    pub fn plan(self, mut sandbox: CreateSandbox) -> Result<Plan, Error> {
        let Config { sandbox: file, mut env, mut repo, include, mut mounts, .. } = self.config;
        mounts.retain(|mount| sandbox.mounts.iter().all(|own| own.guest != mount.guest));
        let located = mounts.iter().map(|mount| locate_mount(mount, &self.folder));
        let files_mounts = located.collect::<Result<Vec<_>, _>>()?;
        sandbox.mounts.extend_from_slice(&files_mounts);
        let chosen = sandbox.repo.take().as_deref().map(Location::parse);
        let chosen = chosen.transpose().map_err(Error::Repository)?;
        // The file's branch and token are those of its own repository.
        if chosen.is_some() && repo.location.is_some() && chosen != repo.location {
            repo = Repo::default();
        }
        let source = match (&chosen, &repo.location) {
            (Some(location), _) => source(location, Path::new("."))?,
            (None, Some(location)) => source(location, &self.folder)?,
            (None, None) => Source::Copy(self.folder.clone()),
        };
        let folder = match &source {
            Source::Copy(folder) => folder.clone(),
            Source::Clone(url) => {
                sandbox.repo = Some(url.to_string());
                self.folder
            }
        };
        // A commit wins over a branch, so the file's must not outlast `--repo-branch`.
        let commit = repo.commit.filter(|_| sandbox.repo_branch.is_none());
        let user_chose_revision = sandbox.repo_commit.is_some() || sandbox.repo_branch.is_some();
        let revision = commit.as_ref().map(|commit| format!("commit {commit}"));
        let revision = revision.or(repo.branch.as_ref().map(|branch| format!("branch {branch}")));
        sandbox.repo_commit = sandbox.repo_commit.or(commit);
        sandbox.repo_branch = sandbox.repo_branch.or(repo.branch);
        sandbox.repo_subdir = sandbox.repo_subdir.or(repo.subdirectory);
        env.retain(|name, _| !sandbox.env.contains_key(name));
        if matches!(sandbox.network_mode.as_deref(), Some("full" | "none")) {
            sandbox.allowlist.clear();
        }
        Ok(Plan {
            file_chose_folder: chosen.is_none()
                && matches!(repo.location, Some(Location::Folder(_))),
            files_revision: revision.filter(|_| !user_chose_revision),
            file_chose_template: sandbox.template == file.template,
            file_chose_packages: sandbox.packages == file.packages,
            file_chose_secrets: sandbox.secrets == file.secrets,
            file_chose_agents: sandbox.agents == file.agents,
            token: repo.token.filter(|_| sandbox.repo.is_some() && sandbox.repo_token.is_none()),
            files_mounts,
            source,
            folder,
            include,
            sandbox,
            env,
        })
    }
}

impl Plan {
    /// What the file asks of the host and where that goes, in lines that are safe to print. If
    /// there are any, the user must agree to them before [`Self::resolve`] or a copy.
    pub fn requests(&self) -> Vec<String> {
        let mut lines = BTreeSet::new();
        for (guest, value) in &self.env {
            let line = |name| format!("your variable ${name}, as {guest} in the sandbox");
            lines.extend(value.names().map(line));
        }
        if let (Some(token), Source::Clone(url)) = (&self.token, &self.source) {
            let host = url.origin().ascii_serialization();
            let line = |name| format!("your variable ${name}, as the token for {host}");
            lines.extend(token.names().map(line));
        }
        if let (Some(revision), Source::Copy(_)) = (&self.files_revision, &self.source) {
            lines.insert(format!("your repository's {revision}, copied to /workspace"));
        }
        let template = self.sandbox.template.as_deref().filter(|_| self.file_chose_template);
        if let Some(image) = template.filter(|name| !TEMPLATES.contains(name)) {
            lines.insert(format!("the image {image}, imported or pulled with your registry login"));
        }
        if self.file_chose_folder {
            let folder = self.folder.display();
            lines.insert(format!("your folder {folder} and its repository, copied to /workspace"));
        }
        for pattern in &self.include {
            let path = self.folder.join(pattern);
            lines.insert(format!("your files at {}, copied into /workspace", path.display()));
        }
        for Mount { host, guest, read_only } in &self.files_mounts {
            let right = if *read_only { "read" } else { "read, change and delete" };
            lines.insert(format!("your folder {host}, mounted at {guest}, to {right} all in it"));
        }
        let spending = self.spending();
        let may_spend = !spending.is_empty();
        lines.extend(spending);
        // A package can name a registry, which set-up may then reach with all of the above.
        if !lines.is_empty() && self.file_chose_packages && !self.sandbox.packages.is_empty() {
            let packages = self.sandbox.packages.join(", ");
            lines.insert(format!("the packages {packages}, which may name registries for set-up"));
        }
        let reach = (!lines.is_empty()).then(|| self.reach());
        lines
            .into_iter()
            .chain(may_spend.then(|| self.budget()))
            .chain(reach)
            .map(|line| printable(&line))
            .collect()
    }

    /// The sandbox cannot read a stored key, but it can act, and spend, with it.
    fn spending(&self) -> Vec<String> {
        let secrets = self.sandbox.secrets.iter().filter(|_| self.file_chose_secrets);
        let secrets = secrets.map(|name| format!("the use of your secret {name}, at its hosts"));
        let agents = self.sandbox.agents.iter().filter(|_| self.file_chose_agents);
        let agents =
            agents.map(|name| format!("the agent {name}, with the use of your stored keys for it"));
        secrets.chain(agents).collect()
    }

    fn budget(&self) -> String {
        match self.sandbox.budget {
            Some(budget) => format!("the sandbox may spend {}", dollars(budget, 12)),
            None => "the sandbox has no budget; --budget gives it one".into(),
        }
    }

    /// Where the sandbox could send what it is given.
    fn reach(&self) -> String {
        let hosts = match self.sandbox.network_mode.as_deref() {
            Some("none") => return "the sandbox has no network".into(),
            Some("allowlist") => {
                let providers = self.sandbox.agents.first().map(|_| "its agents' providers");
                let hosts = self.sandbox.allowlist.iter().map(String::as_str).chain(providers);
                hosts.collect::<Vec<_>>().join(", ")
            }
            _ => return "the sandbox may reach the whole internet".into(),
        };
        let repository = match &self.source {
            Source::Clone(url) => format!("{} and ", url.origin().ascii_serialization()),
            Source::Copy(_) => String::new(),
        };
        format!("the sandbox may reach {hosts}; during set-up also {repository}package registries")
    }

    /// Fills in the host's variables. Also returns the names of those that were not set.
    pub fn resolve(
        &self,
        host: impl Fn(&str) -> Option<String>,
    ) -> Result<(CreateSandbox, BTreeSet<String>), Error> {
        let (mut sandbox, mut unset) = (self.sandbox.clone(), Vec::new());
        if let Some(token) = &self.token {
            sandbox.repo_token = Some(token.expand(&host, &mut unset));
            if let Some(name) = unset.pop() {
                return Err(Error::NoToken(name));
            }
        }
        for (name, value) in &self.env {
            sandbox.env.insert(name.clone(), value.expand(&host, &mut unset));
        }
        Ok((sandbox, unset.into_iter().collect()))
    }
}

fn source(location: &Location, from: &Path) -> Result<Source, Error> {
    match location {
        Location::Remote(url) => Ok(Source::Clone(url.clone())),
        Location::Folder(path) => real_path(path, from, "find the repository").map(Source::Copy),
    }
}

/// Links are followed here, so that the user is shown the folder that will be used.
pub(crate) fn real_path(typed: &str, from: &Path, action: &'static str) -> Result<PathBuf, Error> {
    let path = match (Path::new(typed).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => from.join(typed),
    };
    path.canonicalize().map_err(Error::io(action, &path))
}

#[cfg(test)]
#[path = "plan_test.rs"]
mod tests;
