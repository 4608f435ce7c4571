//! What a job's process does between `fork` and its task.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use caged_protocol::{Exec, FileTask, LaunchError, Task, encode};
use rustix::process::{ioctl_tiocsctty, setsid};

use super::{Context, errno, files, port};
use crate::recorder::Recorder;
use crate::sys::process::reset_signals;
use crate::user::User;

/// Returns the process's exit code. A failure to start is written to `gate`.
pub fn run(task: &Task, mut gate: File, context: &Context, recorder: &dyn Recorder) -> i32 {
    let error = match (prepare(task, &mut gate, context, recorder), task) {
        (Err(error), _) => LaunchError::Setup(errno(&error)),
        (Ok(()), Task::Exec(exec)) => execute(exec),
        (Ok(()), Task::File(task)) => {
            drop(gate);
            return exit_code(files::run(task, context));
        }
        (Ok(()), Task::DirectFile(task)) => {
            drop(gate);
            return exit_code(files::refuse_links(task).and_then(|()| files::run(task, context)));
        }
        (Ok(()), Task::Accept) => {
            drop(gate);
            let socket = io::stderr().as_fd().try_clone_to_owned();
            return exit_code(socket.and_then(|socket| port::relay(&socket.into())));
        }
        (Ok(()), Task::Connect(addresses)) => match TcpStream::connect(addresses.as_slice()) {
            Ok(socket) => {
                drop(gate);
                return exit_code(port::relay(&socket));
            }
            Err(error) => LaunchError::Setup(errno(&error)),
        },
    };
    if let Ok(frame) = encode(&error) {
        // If this fails too, the host still gets the exit code.
        let _ = gate.write_all(&frame);
    }
    126
}

fn exit_code(outcome: io::Result<()>) -> i32 {
    outcome.map_or_else(|error| errno(&error), |()| 0)
}

fn prepare(
    task: &Task,
    gate: &mut File,
    context: &Context,
    recorder: &dyn Recorder,
) -> io::Result<()> {
    // Nothing may run before the recorder has adopted this process.
    gate.read_exact(&mut [0])?;
    reset_signals()?;
    setsid()?;
    if let Task::Exec(exec) = task {
        if exec.terminal.is_some() {
            ioctl_tiocsctty(io::stdin())?;
        }
        if exec.merge_stderr {
            rustix::stdio::dup2_stderr(io::stdout())?;
        }
        recorder.enter()?;
    }
    // When memory runs out, the kernel should take any job before the agent.
    fs::write("self/oom_score_adj", "500")?;
    let reads_layers = matches!(task, Task::File(FileTask::Pack | FileTask::Unpack));
    if reads_layers { Ok(()) } else { context.confinement.enter() }
}

/// Returns only if the program did not start.
fn execute(exec: &Exec) -> LaunchError {
    let user = match become_user(exec) {
        Ok(user) => user,
        Err(error) => return LaunchError::User(errno(&error)),
    };
    if let Err(error) = std::env::set_current_dir(&exec.cwd) {
        return LaunchError::Folder(errno(&error));
    }
    let Some((program, args)) = exec.argv.split_first() else {
        return LaunchError::Program(libc::ENOENT);
    };
    let mut command = Command::new(program);
    command.args(args).env_clear().env("HOME", user.home).envs(exec.env.iter().cloned());
    LaunchError::Program(errno(&command.exec()))
}

fn become_user(exec: &Exec) -> io::Result<User> {
    let user = User::find(exec.user.as_deref())?;
    if exec.user.is_some() {
        if exec.terminal.is_some() {
            fchown(io::stdin(), Some(user.uid), None)?;
        }
        user.enter()?;
    }
    Ok(user)
}
