//! `caged up`: a sandbox with the project in it, to keep or for one command.

use std::env;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use caged_api::{CreateSandbox, ProcessStart, Sandbox};
use caged_project::{Mentions, Origin, Plan, Project};
use caged_worktree::Tree;
use clap::Args;

use super::files::{Files, in_workspace};
use super::guest::Guest;
use super::origin::{current_folder, forget, ledger, tree_of};
use super::pull::{self, Pull};
use super::{consent, mounts};
use crate::client::{Client, problem_code};
use crate::console::Signals;
use crate::cost::budget;
use crate::progress::ProgressLine;
use crate::run::{self, CAGED_FAILED, LastSnapshot};
use crate::sandbox::{self, SandboxFlags, label};
use crate::{snapshot, text};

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

pub async fn up(args: &UpArgs, out: &mut impl Write) -> Result<ExitCode> {
    let here = current_folder()?;
    let (project, plan, mentions) = agree_on_plan(args, &here).await?;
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

    let is_one_shot = !args.command.is_empty();
    let will_pull = is_one_shot && mounts::of_workspace(&request.mounts).is_none();
    if will_pull {
        check_can_pull(&files, args.branch.as_deref())?;
    }

    let (client, progress) = (Client::connect().await?, ProgressLine::default());
    let created = sandbox::create(&client, &request, &progress).await;
    let guest =
        Guest::new(&client, created.map_err(|error| explain(error, &request, &mentions))?.0);
    let mut signals = Signals::new().context("cannot handle signals")?;
    let prepare = async {
        let filled = fill(&guest, files, &origin, will_pull, &progress).await;
        if let Err(error) = filled {
            // It holds nothing yet, and the first error is the one to tell.
            let _ = destroy(&guest).await;
            return Err(explain(error, &request, &mentions));
        }
        if request.defer_setup { set_up(&guest, &progress).await } else { Ok(()) }
    };
    let interruption = tokio::select! {
        biased;
        signal = signals.fatal() => Some(signal?),
        prepared = prepare => prepared.map(|()| None)?,
    };
    drop(progress);
    if let Some(signal) = interruption {
        abandon(&guest, &mut signals).await;
        signal.die();
        return Ok(CAGED_FAILED.into());
    }
    if is_one_shot {
        let cwd = cwd.map(|path| in_workspace(&[&path]));
        let command = ProcessStart { cwd, ..run::command(&args.command, args.time_limit) };
        let outcome = run::attached(&client, &guest.sandbox.id, command, Some(signals)).await;
        if will_pull && !is_pulled_whole(&guest, args.branch.clone()).await {
            let code = outcome.finish();
            return Ok(if code == ExitCode::SUCCESS { CAGED_FAILED.into() } else { code });
        }
        forget(&guest.sandbox);
        return run::conclude(&client, &guest.sandbox.id, outcome, LastSnapshot::Delete).await;
    }
    text::write_line(out, &guest.sandbox.id)?;
    let name = label(&guest.sandbox);
    let work = match mounts::of_workspace(&request.mounts) {
        Some(mount) => format!("and its work is in {}", mount.host),
        None => "`caged pull` gets the work".into(),
    };
    text::say(&format!("ready: `caged connect {name}` opens a shell, {work}"));
    Ok(ExitCode::SUCCESS)
}

/// Reads the file, and has the user agree to what it asks. Also returns the project's folder.
async fn agree_on_plan(args: &UpArgs, here: &Path) -> Result<(PathBuf, Plan, Mentions)> {
    let mut project = match &args.config {
        Some(file) => Project::with_file(here, file)?,
        None => Project::find(here, Tree::open(here)?.root())?,
    };
    project.warnings().iter().for_each(|warning| text::say(warning));
    if let Some(which) = &args.sandbox.from_snapshot {
        let snapshot = snapshot::find(&Client::connect().await?, which).await?;
        project.leave_to_snapshot(snapshot.sandbox_id.is_none());
    }
    let (folder, file) = (project.folder().to_owned(), project.file().map(Path::to_owned));
    let (mut settings, mentions) = (project.settings(), project.mentions());
    if !args.command.is_empty() {
        // The name is for the sandbox that is kept, which may be running now.
        settings.name = None;
    }
    args.sandbox.lay_over(&mut settings)?;
    let plan = project.plan(settings)?;
    if let Some(file) = file {
        consent::obtain(&folder, &file, &plan.requests(), args.trust)?;
    }
    Ok((folder, plan, mentions))
}

fn check_can_pull(files: &Files, branch: Option<&str>) -> Result<()> {
    if files.tree.is_repository() {
        return pull::check_branch(&files.tree, branch);
    }
    // A plain folder that is copied can still take the work as a patch.
    ensure!(
        files.is_copy,
        "{} is not a git repository, so the command's work could not be pulled; change to a clone \
         of the repository, or use `caged run`",
        files.tree.root().display()
    );
    Ok(())
}

/// Adds the mend for a name that is taken, or the line of a value from the file.
fn explain(error: Error, request: &CreateSandbox, mentions: &Mentions) -> Error {
    if let (Some("name_taken"), Some(name)) = (problem_code(&error), &request.name) {
        return anyhow!(
            "a sandbox is already named {name}; `caged connect {name}` opens it, and --name makes \
             another"
        );
    }
    match mentions.place_of(&format!("{error:#}")) {
        Some(place) => error.context(place),
        None => error,
    }
}

async fn fill(
    guest: &Guest,
    files: Files,
    origin: &Origin,
    will_pull: bool,
    progress: &ProgressLine,
) -> Result<()> {
    ledger()?.set_origin(&guest.sandbox.id, origin)?;
    if files.is_copy {
        progress.step(&format!("Copying {}", files.tree.root().display()));
    } else if will_pull {
        tree_of(guest).await?;
    }
    if files.are_in_place {
        return Ok(());
    }
    let put = guest.with_workspace(move |workspace| files.put(workspace));
    progress.during(put).await?.iter().for_each(|notice| text::say(notice));
    Ok(())
}

async fn set_up(Guest { client, sandbox, .. }: &Guest, progress: &ProgressLine) -> Result<()> {
    let setup = client.post(&["sandboxes", &sandbox.id, "setup"]).watch::<Sandbox>(progress).await;
    if let Err(error) = setup {
        let name = label(sandbox);
        if let Ok(Sandbox { has_last_snapshot: true, status_reason: Some(reason), .. }) =
            budget::settled(client, &sandbox.id).await
        {
            bail!("{name} was destroyed during its set-up: {reason}; give it a higher --budget");
        }
        text::report(&error);
        bail!(
            "the set-up did not finish; look with `caged connect {name}`, or remove the sandbox \
             with `caged destroy {name}`"
        );
    }
    Ok(())
}

/// Removes a sandbox that is half made. A second signal ends the wait for that.
async fn abandon(guest: &Guest, signals: &mut Signals) {
    let is_destroyed = tokio::select! {
        destroyed = destroy(guest) => destroyed.inspect_err(text::report).is_ok(),
        _ = signals.fatal() => false,
    };
    let name = label(&guest.sandbox);
    text::say(&match is_destroyed {
        true => format!("the set-up was interrupted, so {name} is destroyed"),
        false => format!("the set-up was interrupted; `caged destroy {name}` removes the sandbox"),
    });
}

/// If not, it says that the sandbox is kept.
async fn is_pulled_whole(guest: &Guest, branch: Option<String>) -> bool {
    let pull = pull_at_end(guest, branch).await.inspect_err(text::report);
    let (is_whole, name) = (pull.is_ok_and(|pull| pull.is_whole), label(&guest.sandbox));
    if !is_whole {
        text::say(&format!("{name} is kept, with its work; `caged pull {name}` tries again"));
    }
    is_whole
}

/// The budget may have ended the sandbox with its command, or may end it during the pull.
async fn pull_at_end(
    Guest { client, sandbox, .. }: &Guest,
    branch: Option<String>,
) -> Result<Pull> {
    let look = async || budget::settled(client, &sandbox.id).await.map(|it| Guest::new(client, it));
    let before = look().await?;
    match pull::pull(&before, branch.clone()).await {
        Err(error) if !before.sandbox.has_last_snapshot => match look().await {
            Ok(after) if after.sandbox.has_last_snapshot => pull::pull(&after, branch).await,
            _ => Err(error),
        },
        pulled => pulled,
    }
}

async fn destroy(Guest { client, sandbox, .. }: &Guest) -> Result<()> {
    client.delete(&["sandboxes", &sandbox.id]).send().await?;
    forget(sandbox);
    Ok(())
}
