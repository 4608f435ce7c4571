//! A job: one process that the host asked for, with its three streams.

mod archive;
mod child;
mod files;
mod port;
mod search;
mod stdio;
mod streams;
mod survey;

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use caged_protocol::{
    Decoder, JobId, LaunchError, Report, Settings, Status, Stream, Task, TerminalSize,
};
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionbio, read, write};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

pub use self::archive::Layers;
use self::stdio::Stdio;
use self::streams::{Input, Output};
use crate::channel::Channel;
use crate::confine::Confinement;
use crate::door::Door;
use crate::recorder::Recorder;
use crate::sys::process::{Pid, fork, kill};

/// What every job starts from.
pub struct Context {
    pub confinement: Confinement,
    pub layers: Layers,
    pub settings: Settings,
}

enum Stage {
    /// The child writes an error to this socket, or closes it by executing the program.
    Launching(OwnedFd),
    Running,
    Exited,
    NeverRan,
}

pub struct Job {
    id: JobId,
    pid: Pid,
    stage: Stage,
    input: Input,
    outputs: [Output; 2],
    runs_program: bool,
    on_terminal: bool,
    deadline: Option<Instant>,
    timed_out: bool,
}

impl Job {
    /// Forks the job's process. The outcome of its `execve` arrives later, because the recorder
    /// needs the event loop to let it through.
    pub fn start(
        id: JobId,
        task: &Task,
        context: &Context,
        recorder: &mut dyn Recorder,
        door: &mut Door,
    ) -> Result<Self, LaunchError> {
        let exec = match task {
            Task::Exec(exec) => Some(exec),
            _ => None,
        };
        let terminal = exec.and_then(|exec| exec.terminal);
        let mut launch = || -> io::Result<Self> {
            let caller = (*task == Task::Accept).then(|| door.accept()).transpose()?;
            let mut stdio = terminal.map_or_else(Stdio::pipes, Stdio::terminal)?;
            if let Some(socket) = caller {
                // A child keeps only its standard streams, and this one has no errors to write.
                stdio.child[2] = socket;
            }
            let (gate, child_gate) =
                socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
            ioctl_fionbio(&gate, true)?;
            let pid =
                fork(&stdio.child, &child_gate, |gate| child::run(task, gate, context, recorder))?;
            if exec.is_some() {
                recorder.adopt(pid).inspect_err(|_| kill(pid, libc::SIGKILL))?;
            }
            write(&gate, &[0])?;
            Ok(Self {
                id,
                pid,
                stage: Stage::Launching(gate),
                input: Input::new(id, stdio.stdin),
                outputs: [
                    Output::new(id, Stream::Stdout, Some(stdio.stdout)),
                    Output::new(id, Stream::Stderr, stdio.stderr),
                ],
                runs_program: exec.is_some(),
                on_terminal: terminal.is_some(),
                deadline: exec.and_then(|exec| Instant::now().checked_add(exec.timeout?)),
                timed_out: false,
            })
        };
        launch().map_err(|error| LaunchError::Setup(errno(&error)))
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn is_running_as(&self, pid: Pid) -> bool {
        self.pid == pid && matches!(self.stage, Stage::Launching(_) | Stage::Running)
    }

    pub fn is_finished(&self) -> bool {
        match self.stage {
            Stage::Launching(_) | Stage::Running => false,
            Stage::Exited => self.outputs.iter().all(Output::is_finished),
            Stage::NeverRan => true,
        }
    }

    /// What to wait for before [`Self::pump`] can make progress.
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        match &self.stage {
            Stage::Launching(gate) => vec![PollFd::new(gate, PollFlags::IN)],
            Stage::NeverRan => Vec::new(),
            Stage::Running | Stage::Exited => {
                let outputs = self.outputs.iter().filter_map(Output::interest);
                outputs.chain(self.input.interest()).collect()
            }
        }
    }

    /// Moves whatever can move without blocking.
    pub fn pump(&mut self, channel: &mut Channel) {
        self.check_launch(false, channel);
        if matches!(self.stage, Stage::Running | Stage::Exited) {
            self.input.pump(channel);
            self.outputs.iter_mut().for_each(|output| output.pump(channel));
        }
    }

    fn check_launch(&mut self, exited: bool, channel: &mut Channel) {
        let Stage::Launching(gate) = &self.stage else { return };
        let mut frame = [0; 32];
        let mut decoder = Decoder::default();
        match read(gate, &mut frame) {
            Ok(len) => decoder.push(&frame[..len]),
            Err(Errno::AGAIN) if !exited => return,
            // The child was killed before it read the gate, and its exit says so.
            Err(_) => {}
        }
        let error = decoder.pop().ok().flatten();
        self.stage = if error.is_some() { Stage::NeverRan } else { Stage::Running };
        channel.send(&Report::Launched { job: self.id, error });
    }

    pub fn feed(&mut self, data: &[u8], channel: &mut Channel) {
        self.input.push(data);
        self.pump(channel);
    }

    pub fn close_input(&mut self, channel: &mut Channel) {
        if self.on_terminal {
            self.input.push_end_of_file_key();
        }
        self.input.end();
        self.pump(channel);
    }

    pub fn credit(&mut self, stream: Stream, bytes: usize, channel: &mut Channel) {
        self.outputs[stream.index()].credit(bytes);
        self.pump(channel);
    }

    pub fn close_output(&mut self, stream: Stream, channel: &mut Channel) {
        self.outputs[stream.index()].close(channel);
        // A terminal hangs up only when both of our descriptors for it are closed.
        if self.on_terminal && stream == Stream::Stdout {
            self.input.close();
        }
    }

    pub fn resize(&self, size: TerminalSize) {
        if let Some(terminal) = self.outputs[Stream::Stdout.index()].source() {
            // It fails on a pipe, which has no size to set.
            let _ = stdio::resize(terminal, size);
        }
    }

    /// Cuts it loose from a host that is gone. A program runs on as `id`, with its input open and
    /// its output dropped, so that it notices nothing. A transfer has no more purpose.
    pub fn orphan(&mut self, id: JobId) {
        self.id = id;
        self.input.forget_debt();
        self.outputs.iter_mut().for_each(Output::discard);
        if !self.runs_program && self.is_running_as(self.pid) {
            kill(self.pid, libc::SIGKILL);
        }
    }

    /// Returns true, once, when the job's time is up.
    pub fn expire(&mut self, now: Instant) -> bool {
        let expired = self.deadline.take_if(|deadline| *deadline <= now).is_some();
        self.timed_out |= expired;
        expired
    }

    /// Ends the job with its first process, as a shell would, whatever that left running.
    pub fn exited(&mut self, status: Status, channel: &mut Channel) {
        self.check_launch(true, channel);
        if matches!(self.stage, Stage::NeverRan) {
            return;
        }
        self.stage = Stage::Exited;
        self.deadline = None;
        self.input.close();
        channel.send(&Report::Exited { job: self.id, status, timed_out: self.timed_out });
        for output in &mut self.outputs {
            output.cut_off(self.on_terminal);
            output.pump(channel);
        }
    }
}

fn errno(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(libc::EINVAL)
}
