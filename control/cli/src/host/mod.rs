//! What needs the engine, and so Linux. The rest of the command is a client.

mod accounts;
mod backup;
mod cgroup;
mod demo;
mod detach;
mod doctor;
#[cfg(target_env = "gnu")]
mod heap;
mod launch;
mod serve;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use caged::{Engine, Progress};
use clap::Subcommand;

pub use self::launch::start_server;
use crate::progress::ProgressLine;

/// The commands that work on this machine, whichever server the others use.
#[derive(Subcommand)]
pub enum HostCommand {
    /// Watch a scripted agent go astray and be stopped. It needs no key, KVM or network
    Demo(demo::DemoArgs),
    /// Serve the API and previews
    Serve(serve::ServeArgs),
    /// Manage this machine's accounts, members, plans and keys
    #[command(subcommand)]
    Accounts(accounts::AccountsCommand),
    /// Copy this machine's record, accounts, keys and snapshots, also while its server runs
    Backup {
        /// A new or empty folder
        folder: PathBuf,
    },
    /// Fill a new state folder from a backup
    Restore {
        /// What `caged backup` wrote
        folder: PathBuf,
    },
    /// Check what this host needs, and say how to mend it
    Doctor {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Manage the guest kernel
    #[command(subcommand)]
    Kernel(KernelCommand),
}

#[derive(Subcommand)]
pub enum KernelCommand {
    /// Build the guest kernel unless it is cached, and print its path
    Build {
        /// A Linux 6.12 source tarball, instead of the distribution's source package
        #[arg(long, value_name = "TARBALL")]
        source: Option<PathBuf>,
    },
}

/// Runs outside any runtime, so that a command can choose its own.
pub fn dispatch(command: HostCommand, out: &mut impl Write) -> Result<ExitCode> {
    match command {
        HostCommand::Demo(args) => crate::block_on(demo::demo(&args, out)),
        HostCommand::Serve(args) => serve::serve(&args).map(|()| ExitCode::SUCCESS),
        HostCommand::Accounts(command) => {
            accounts::accounts(command, out).map(|()| ExitCode::SUCCESS)
        }
        HostCommand::Backup { folder } => {
            crate::block_on(backup::backup(&folder)).map(|()| ExitCode::SUCCESS)
        }
        HostCommand::Restore { folder } => backup::restore(&folder).map(|()| ExitCode::SUCCESS),
        HostCommand::Doctor { json } => {
            crate::block_on(doctor::doctor(&Engine::open()?, json, out))
        }
        HostCommand::Kernel(KernelCommand::Build { source }) => {
            let progress = ProgressLine::default();
            let engine = Engine::open()?.with_progress(reporter(progress.clone()));
            let build = async { Ok(engine.build_kernel(source.as_deref()).await?) };
            writeln!(out, "{}", crate::block_on(progress.during(build))?.display())?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

fn reporter(line: ProgressLine) -> impl Fn(Progress<'_>) + Send + Sync {
    move |progress| match progress {
        Progress::Step(name) => line.step(name),
        Progress::Advance { done, total } => line.advance(done, total),
        _ => {}
    }
}
