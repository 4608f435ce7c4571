//! `caged up`: a sandbox with the project in it, to keep or for one command.

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use caged_api::{CreateSandbox, ProcessStart, Sandbox};
use caged_project::{Origin, Plan, Project, Source};
use caged_worktree::{Revision, Tree, Workspace};
use clap::Args;

use super::guest::{Guest, WORKSPACE};
use super::origin::{current_folder, forget, ledger};
use super::{consent, pull};
use crate::client::Client;
use crate::progress::ProgressLine;
use crate::record::Receipt;
use crate::run::{self, CAGED_FAILED};
use crate::sandbox::{self, SandboxFlags, label};
use crate::text;

#[derive(Args)]
pub struct UpArgs {
    /// The project's file [default: the nearest .caged.yaml in this repository]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Allow what the file asks of this machine, without a question
    #[arg(long)]
    trust: bool,
    #[command(flatten)]
    sandbox: SandboxFlags,
    /// Kill the command after this long, as in 90 or 5m, and exit with 124
    #[arg(long, value_name = "TIME", value_parser = caged_notation::duration, requires = "command")]
    time_limit: Option<Duration>,
    /// The branch to pull the command's work to [default: caged/NAME]
    #[arg(long, requires = "command")]
    branch: Option<String>,
    /// A command to run; then its work is pulled, and the sandbox destroyed
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

/// What the client puts into the workspace before the set-up.
struct Files {
    tree: Tree,
    is_copy: bool,
    branch: Option<String>,
    commit: Option<String>,
    include: Vec<String>,
    /// Where the project's folder is, from the top of the workspace.
    path: String,
}

pub async fn up(args: &UpArgs, out: &mut impl Write) -> Result<ExitCode> {
    let here = current_folder()?;
    let (project, plan) = agree_on_plan(args, &here)?;
    let host = |name: &str| env::var_os(name).map(|value| value.to_string_lossy().into_owned());
    let (mut request, unset) = plan.resolve(host)?;
    for name in unset {
        text::say(&format!("${name} is not set here, so it is empty in the sandbox"));
    }
    let has_workdir = request.workdir.is_some() || request.repo_subdir.is_some();
    let files = Files::new(plan, &mut request)?;
    let cwd = files.tree.path_to(&here).filter(|_| files.is_copy && !has_workdir);
    let origin =
        Origin { project, tree: files.is_copy.then(|| files.tree.root().into()), branch: None };

    let guest = start(&Client::connect().await?, request, files, &origin).await?;
    if !args.command.is_empty() {
        let cwd = cwd.map(|path| in_workspace(&[&path]));
        let command = ProcessStart { cwd, ..run::command(&args.command, args.time_limit) };
        return one_shot(&guest, command, args.branch.clone()).await;
    }
    text::write_line(out, &guest.sandbox.id)?;
    let name = label(&guest.sandbox);
    text::say(&format!("ready: `caged connect {name}` opens a shell, `caged pull` gets the work"));
    Ok(ExitCode::SUCCESS)
}

/// Reads the file, and has the user agree to what it asks. Also returns the project's folder.
fn agree_on_plan(args: &UpArgs, here: &Path) -> Result<(PathBuf, Plan)> {
    let project = match &args.config {
        Some(file) => Project::with_file(here, file)?,
        None => Project::find(here, Tree::open(here)?.root())?,
    };
    project.warnings().iter().for_each(|warning| text::say(warning));
    let (folder, file) = (project.folder().to_owned(), project.file().map(Path::to_owned));
    let mut settings = project.settings();
    args.sandbox.lay_over(&mut settings)?;
    let plan = project.plan(settings)?;
    if let Some(file) = file {
        consent::obtain(&folder, &file, &plan.requests(), args.trust)?;
    }
    Ok((folder, plan))
}

impl Files {
    /// Takes out of `request` what is the client's to do, and leaves the set-up for later.
    fn new(plan: Plan, request: &mut CreateSandbox) -> Result<Self> {
        request.defer_setup = true;
        let (tree, include) = (Tree::open(&plan.folder)?, plan.include);
        if let Source::Clone(_) = plan.source {
            let path = request.repo_subdir.clone().unwrap_or_default();
            return Ok(Self { tree, is_copy: false, branch: None, commit: None, include, path });
        }
        tree.check_is_project()?;
        if !tree.is_repository() {
            let folder = tree.root().display();
            text::say(&format!(
                "{folder} is not a git repository: `caged diff` will work, but `caged pull` and \
                 `caged push` need `git init` there first"
            ));
        }
        let path = tree.path_to(&plan.folder).context("the project's path is not UTF-8")?;
        let subdir = request.repo_subdir.take().unwrap_or_default();
        request.workdir.get_or_insert_with(|| in_workspace(&[&path, &subdir]));
        request.repo_token = None;
        let (branch, commit) = (request.repo_branch.take(), request.repo_commit.take());
        Ok(Self { tree, is_copy: true, branch, commit, include, path })
    }

    /// Returns notices.
    fn put(&self, workspace: &Workspace<'_>) -> Result<Vec<String>, caged_worktree::Error> {
        let mut notices = Vec::new();
        if self.is_copy {
            let revision =
                Revision { branch: self.branch.as_deref(), commit: self.commit.as_deref() };
            notices = workspace.copy_in(&self.tree, revision)?;
        } else {
            workspace.copy_identity(&self.tree)?;
        }
        notices.extend(workspace.include(&self.tree, &self.include, &self.path)?);
        workspace.mark_start().map(|()| notices)
    }
}

fn in_workspace(paths: &[&str]) -> String {
    let paths = paths.iter().copied().filter(|path| !path.is_empty());
    [WORKSPACE].into_iter().chain(paths).collect::<Vec<_>>().join("/")
}

/// Creates the sandbox, fills it and sets it up.
async fn start(
    client: &Client,
    request: CreateSandbox,
    files: Files,
    origin: &Origin,
) -> Result<Guest> {
    let progress = ProgressLine::default();
    let guest = Guest::new(client, sandbox::create(client, &request, &progress).await?.0);
    let (id, name) = (&guest.sandbox.id, label(&guest.sandbox));
    if files.is_copy {
        progress.step(&format!("Copying {}", files.tree.root().display()));
    }
    let fill = async {
        ledger()?.set_origin(id, origin)?;
        guest.with_workspace(move |workspace| files.put(workspace)).await
    };
    match progress.during(fill).await {
        Ok(notices) => notices.iter().for_each(|notice| text::say(notice)),
        Err(error) => {
            // It holds nothing yet, and the first error is the one to tell.
            let _ = destroy(&guest).await;
            return Err(error);
        }
    }
    let setup = client.post(&["sandboxes", id, "setup"]).watch::<Sandbox>(&progress).await;
    if let Err(error) = setup {
        text::report(&error);
        bail!(
            "the set-up did not finish; look with `caged connect {name}`, or remove the sandbox \
             with `caged destroy {name}`"
        );
    }
    Ok(guest)
}

async fn one_shot(
    guest: &Guest,
    command: ProcessStart,
    branch: Option<String>,
) -> Result<ExitCode> {
    let Guest { client, sandbox, .. } = guest;
    let outcome = run::attached(client, &sandbox.id, command).await;
    let pull = pull::pull(guest, branch).await.inspect_err(text::report);
    if !pull.is_ok_and(|pull| pull.is_whole) {
        let name = label(sandbox);
        text::say(&format!("{name} is kept, with its work; `caged pull {name}` tries again"));
        let code = outcome.finish();
        return Ok(if code == ExitCode::SUCCESS { CAGED_FAILED.into() } else { code });
    }
    destroy(guest).await?;
    run::refusals(client, &sandbox.id).await?.inspect(|refusals| text::say(refusals));
    let receipt: Receipt = client.get(&["sessions", &sandbox.id, "receipt"]).fetch().await?;
    // The command's exit code matters more than a closed standard error.
    let _ = receipt.write(&mut io::stderr());
    Ok(outcome.finish())
}

async fn destroy(Guest { client, sandbox, .. }: &Guest) -> Result<()> {
    client.delete(&["sandboxes", &sandbox.id]).send().await?;
    forget(sandbox);
    Ok(())
}
