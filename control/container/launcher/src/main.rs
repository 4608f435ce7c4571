//! The static program that builds a container's namespaces, or a jail's.
//!
//! Caged cannot do that itself: it has threads, and may be a library in someone else's process.
//! The launcher stays outside the namespaces as the parent of their first process, and kills that
//! when Caged hangs up or dies.

mod clear;
mod ids;
mod mounts;
mod rootfs;
mod sys;
mod unpack;

use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use caged_launcher::{Action, Cgroups, IdMap, Plan, packet};
use caged_protocol::{Decoder, Message};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use crate::mounts::Detached;
use crate::sys::Forked;

fn main() -> ExitCode {
    launch().unwrap_or_else(|error| {
        eprintln!("{error:#}");
        ExitCode::FAILURE
    })
}

fn launch() -> Result<ExitCode> {
    sys::close_inherited_descriptors()?;
    let (plan, program) = receive_plan()?;
    let (cgroups, mounts) = match &plan.action {
        Action::Run { cgroups, mounts, .. } => (cgroups.clone(), mounts.as_slice()),
        Action::Jail { cgroups } => (cgroups.clone(), &[][..]),
        _ => (Cgroups::default(), &[][..]),
    };
    // Only the host's root can map a mount's ids, and only out here.
    let to_map = mounts.iter().filter(|_| !plan.ids.root_is_user);
    let mapped = to_map.map(|mount| Detached::mapped(mount, plan.ids)).collect::<Result<_>>()?;
    let unified = cgroups.unified.as_deref().map(open_folder).transpose()?;
    let isolated = matches!(plan.action, Action::Run { .. } | Action::Jail { .. } | Action::Probe);
    let (gate, mut opener) = io::pipe()?;

    match sys::fork_into_namespaces(isolated, unified.as_ref().map(AsFd::as_fd))
        .context("cannot create namespaces")?
    {
        Forked::Child => {
            drop(opener);
            inside(&plan, mapped, program, gate).map(|()| ExitCode::SUCCESS)
        }
        Forked::Parent(child) => {
            // The host must see the program's socket close when the program ends.
            rustix::stdio::dup2_stdout(io::stderr())?;
            ids::map(child, &plan)?;
            // A child that has failed already has said why.
            let _ = opener.write_all(&[0]);
            supervise(child)
        }
    }
}

fn receive_plan() -> Result<(Plan, Option<OwnedFd>)> {
    let mut bytes = vec![0; 4 + Plan::MAX_LEN];
    let (len, mut program) = packet::receive(io::stdin(), &mut bytes)?;
    let mut decoder = Decoder::default();
    decoder.push(&bytes[..len]);
    Ok((decoder.pop()?.context("no plan arrived")?, program.pop()))
}

/// Waits for the child to end, or for the host to hang up.
fn supervise(child: Pid) -> Result<ExitCode> {
    let ended = process::pidfd_open(child, PidfdFlags::empty())?;
    let host = io::stdin();
    let mut fds = [PollFd::new(&ended, PollFlags::IN), PollFd::new(&host, PollFlags::IN)];
    retry_on_intr(|| poll(&mut fds, None))?;
    process::kill_process(child, Signal::KILL)?;
    // The first process of a PID namespace is reaped only after every other one has gone.
    let (_, status) = process::waitpid(Some(child), WaitOptions::empty())?.context("no child")?;
    Ok(if status.exit_status() == Some(0) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn inside<'a>(
    plan: &'a Plan,
    mut detached: Vec<Detached<'a>>,
    program: Option<OwnedFd>,
    gate: PipeReader,
) -> Result<()> {
    // Until it changes user, this process may use what the host's user owns.
    process::fchdir(open_folder(&plan.folder)?)?;
    process::umask(Mode::from(0o022));

    match &plan.action {
        Action::Run { image, cgroups, tap, mounts } => {
            join_legacy(cgroups)?;
            if *tap {
                let tap = sys::create_tap().context("cannot create a TAP device")?;
                packet::send(io::stdin(), &[0], &[tap.as_fd()])?;
            }
            let image = open_folder(image)?;
            become_root(plan.ids, gate)?;
            if plan.ids.root_is_user {
                detached = mounts.iter().map(Detached::new).collect::<Result<_>>()?;
            }
            let layers = rootfs::enter(&image)?;
            detached.into_iter().try_for_each(Detached::attach)?;
            let [image, upper] = layers.each_ref().map(|layer| layer.as_raw_fd().to_string());
            run(program, &["caged-agent", caged_protocol::CONTAINER_FLAG, &image, &upper])
        }
        Action::Jail { cgroups } => {
            join_legacy(cgroups)?;
            become_root(plan.ids, gate)?;
            run(program, &["caged-monitor"])
        }
        Action::Unpack { tar } => {
            let tar = File::open(tar).with_context(|| format!("cannot open {}", tar.display()))?;
            become_root(plan.ids, gate)?;
            unpack::unpack(tar).context("cannot unpack the image")
        }
        Action::Clear => {
            become_root(plan.ids, gate)?;
            clear::clear().context("cannot delete the container's files")
        }
        Action::Probe => {
            become_root(plan.ids, gate)?;
            fs::create_dir(unpack::ROOT)?;
            rootfs::enter(&open_folder(Path::new("."))?).map(drop)
        }
    }
}

fn join_legacy(cgroups: &Cgroups) -> Result<()> {
    cgroups.legacy.iter().try_for_each(|group| {
        // Moving one's own thread avoids the system-wide lock that `cgroup.procs` takes.
        fs::write(group.join("tasks"), "0")
            .with_context(|| format!("cannot join {}", group.display()))
    })
}

/// Waits for the id maps, and gives up the host's user for the container's root.
fn become_root(ids: IdMap, mut gate: PipeReader) -> Result<()> {
    // The parent has said why it gave up.
    gate.read_exact(&mut [0]).context("the container was not started")?;
    ids::become_root(ids).context("cannot become the container's root")?;
    // A change of user clears this, so it comes after. The gate tells if it came too late.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let orphaned = poll(&mut [PollFd::new(&gate, PollFlags::IN)], Some(&Default::default()))? > 0;
    ensure!(!orphaned, "the launcher was killed");
    Ok(())
}

fn run(program: Option<OwnedFd>, argv: &[&str]) -> Result<()> {
    let program = program.context("the plan came without its program")?;
    // Leave the host's terminal, and trade the lifeline for the program's socket.
    process::setsid()?;
    rustix::stdio::dup2_stdin(io::stdout())?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    sys::hide_cgroups().context("cannot create a cgroup namespace")?;
    Err(sys::execute(program.as_fd(), argv)).with_context(|| format!("cannot start {}", argv[0]))
}

fn open_folder(path: &Path) -> Result<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
        .with_context(|| format!("cannot open {}", path.display()))
}
