//! The jobs that run in a guest, and the tasks that carry their streams.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use caged_protocol::{
    JobId, LaunchError, MAX_CHUNK, Request, Status, Stream, Task, TerminalSize, WINDOW,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};

use super::link::{self, Link};
use super::{Failure, Screen};
use crate::error::Result;
use crate::record::Stamp;
use crate::util::lock;

/// How a job's first process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub status: Status,
    pub timed_out: bool,
}

/// The caller's side of a running job.
pub struct Job {
    pub id: JobId,
    pub stdin: DuplexStream,
    pub stdout: Reader,
    pub stderr: Reader,
    /// Closes without a value if the sandbox ends first.
    pub exit: watch::Receiver<Option<Exit>>,
}

/// The caller's side of an output.
#[derive(Debug)]
pub struct Reader {
    pub pipe: DuplexStream,
    /// Whether the agent ended the stream, as opposed to being cut off.
    pub complete: Arc<AtomicBool>,
}

/// What a job says of whether its sandbox is idle.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Somebody waits for it, so the sandbox is in use until it ends.
    Work,
    /// It may stay open for ever, so only its traffic is use.
    Open,
    /// The engine's own.
    Upkeep,
}

/// A program's place in the record.
pub struct Recorded {
    pub start: Stamp,
    pub screen: Option<Screen>,
}

/// The driver's side of a job.
struct Slot {
    launched: Option<oneshot::Sender<Option<LaunchError>>>,
    exit: Option<watch::Sender<Option<Exit>>>,
    /// The job's start in the record, if it runs a program.
    command: Option<Stamp>,
    screen: Option<Screen>,
    purpose: Purpose,
    /// When the agent is due to kill it.
    deadline: Option<Instant>,
    overdue_ticks: u64,
    input_credit: Arc<Semaphore>,
    outputs: [Option<Outlet>; 2],
}

/// A queue that is unbounded in name only: `credit` counts the bytes that may still enter it.
struct Outlet {
    chunks: mpsc::UnboundedSender<Vec<u8>>,
    credit: Arc<Semaphore>,
    complete: Arc<AtomicBool>,
}

/// The jobs that the agent still has something to say about.
#[derive(Default)]
pub struct Jobs {
    last_id: JobId,
    slots: HashMap<JobId, Slot>,
    abandoned: bool,
    last_use: Option<Instant>,
}

impl Link {
    /// Starts a job. `record` is called at the last moment before the guest hears of it.
    pub async fn start(
        self: &Arc<Self>,
        task: Task,
        purpose: Purpose,
        record: impl FnOnce() -> Option<Recorded>,
    ) -> Result<Result<Job, LaunchError>> {
        let id = lock(&self.jobs).new_id();
        let timeout = if let Task::Exec(exec) = &task { exec.timeout } else { None };
        let frame = link::frame(&Request::Start { job: id, task })?;
        let permit = self.reserve().await?;

        let (launched, launch) = oneshot::channel();
        let (exit, exit_watch) = watch::channel(None);
        let input_credit = Arc::new(Semaphore::new(WINDOW));
        let [(stdout, out), (stderr, err)] = Stream::ALL.map(|stream| self.open_output(id, stream));
        let (command, screen) = record().map_or((None, None), |it| (Some(it.start), it.screen));
        let slot = Slot {
            launched: Some(launched),
            exit: Some(exit),
            command,
            screen,
            purpose,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            overdue_ticks: 0,
            input_credit: Arc::clone(&input_credit),
            outputs: [Some(out), Some(err)],
        };
        lock(&self.jobs).insert(id, slot);
        permit.send(frame);

        let (stdin, source) = tokio::io::duplex(MAX_CHUNK);
        tokio::spawn(carry_input(Arc::clone(self), id, source, input_credit, exit_watch.clone()));
        Ok(match launch.await.map_err(|_| self.gone())? {
            Some(error) => Err(error),
            None => Ok(Job { id, stdin, stdout, stderr, exit: exit_watch }),
        })
    }

    /// Signals a job's processes. After `SIGKILL`, the agent is held to ending it.
    pub async fn signal(&self, job: JobId, signal: i32) -> Result<()> {
        if let (libc::SIGKILL, Some(slot)) = (signal, lock(&self.jobs).slots.get_mut(&job)) {
            slot.deadline = Some(Instant::now());
        }
        self.send(&Request::Signal { job, signal }).await
    }

    pub async fn resize(&self, job: JobId, size: TerminalSize) -> Result<()> {
        if let Some(Slot { screen: Some(screen), .. }) = lock(&self.jobs).slots.get_mut(&job) {
            screen.resize(size);
        }
        self.send(&Request::Resize { job, size }).await
    }

    /// Records all that the terminals have shown.
    pub fn flush_screens(&self) {
        let slots = &mut lock(&self.jobs).slots;
        slots.values_mut().filter_map(|slot| slot.screen.as_mut()).for_each(Screen::flush);
    }

    /// Counts this moment as use of the sandbox.
    pub fn touch(&self) {
        lock(&self.jobs).last_use = Some(Instant::now());
    }

    pub fn idle_for(&self) -> Duration {
        let mut jobs = lock(&self.jobs);
        if jobs.slots.values().any(|slot| slot.purpose == Purpose::Work && slot.exit.is_some()) {
            return Duration::ZERO;
        }
        jobs.last_use.get_or_insert_with(Instant::now).elapsed()
    }

    fn open_output(self: &Arc<Self>, job: JobId, stream: Stream) -> (Reader, Outlet) {
        let (pipe, sink) = tokio::io::duplex(MAX_CHUNK);
        let (chunks, queue) = mpsc::unbounded_channel();
        let credit = Arc::new(Semaphore::new(WINDOW));
        tokio::spawn(carry_output(Arc::clone(self), job, stream, queue, sink, Arc::clone(&credit)));
        let complete = Arc::default();
        (Reader { pipe, complete: Arc::clone(&complete) }, Outlet { chunks, credit, complete })
    }
}

async fn carry_input(
    link: Arc<Link>,
    job: JobId,
    mut source: DuplexStream,
    credit: Arc<Semaphore>,
    mut exit: watch::Receiver<Option<Exit>>,
) {
    let carry = async {
        let mut buffer = vec![0; MAX_CHUNK];
        while let Ok(len @ 1..) = source.read(&mut buffer).await {
            credit.acquire_many(len.try_into().ok()?).await.ok()?.forget();
            link.send(&Request::Input { job, data: buffer[..len].to_vec() }).await.ok()?;
        }
        link.send(&Request::CloseInput { job }).await.ok()
    };
    // Once the job is over, its writer gets a broken pipe.
    tokio::select! {
        _ = carry => {}
        _ = exit.changed() => {}
    }
}

async fn carry_output(
    link: Arc<Link>,
    job: JobId,
    stream: Stream,
    mut chunks: mpsc::UnboundedReceiver<Vec<u8>>,
    sink: DuplexStream,
    credit: Arc<Semaphore>,
) {
    let (mut reader_gone, mut sink) = tokio::io::split(sink);
    let carry = async {
        while let Some(chunk) = chunks.recv().await {
            sink.write_all(&chunk).await?;
            credit.add_permits(chunk.len());
            // What has arrived is still delivered after the sandbox has ended.
            let _ = link.send(&Request::Credit { job, stream, bytes: chunk.len() }).await;
        }
        Ok::<_, std::io::Error>(())
    };
    let abandoned = tokio::select! {
        carried = carry => carried.is_err(),
        // Nothing is ever written this way, so the read ends when the reader is dropped.
        _ = reader_gone.read_u8() => true,
    };
    if abandoned {
        let _ = link.send(&Request::CloseOutput { job, stream }).await;
    }
}

/// Wakes whoever waits on a job. It is held back until the record has the job's events.
pub enum Wakeup {
    Launched(oneshot::Sender<Option<LaunchError>>, Option<LaunchError>),
    Exited(watch::Sender<Option<Exit>>, Exit),
}

impl Wakeup {
    pub fn deliver(self) {
        match self {
            Self::Launched(waiter, error) => drop(waiter.send(error)),
            Self::Exited(waiter, exit) => drop(waiter.send(Some(exit))),
        }
    }
}

impl Jobs {
    fn new_id(&mut self) -> JobId {
        self.last_id += 1;
        self.last_id
    }

    fn insert(&mut self, id: JobId, slot: Slot) {
        if !self.abandoned {
            self.slots.insert(id, slot);
        }
    }

    /// The job that a report is on. Any such report is use, if the job is.
    fn slot(&mut self, id: JobId) -> Result<&mut Slot, Failure> {
        let slot = self.slots.get_mut(&id);
        let slot = slot.ok_or_else(|| Failure::Protocol("a report on no job".into()))?;
        if slot.purpose != Purpose::Upkeep {
            self.last_use = Some(Instant::now());
        }
        Ok(slot)
    }

    pub fn command(&self, id: JobId) -> Option<Stamp> {
        self.slots.get(&id)?.command
    }

    /// The starts of the programs that have not been seen to end.
    pub fn unfinished(&self) -> Vec<Stamp> {
        let running = self.slots.values().filter(|slot| slot.exit.is_some());
        running.filter_map(|slot| slot.command).collect()
    }

    /// Counts a tick against each job that should be dead by now. Returns the highest count.
    pub fn tick(&mut self) -> u64 {
        let now = Instant::now();
        let overdue = self
            .slots
            .values_mut()
            .filter(|slot| slot.exit.is_some() && slot.deadline.is_some_and(|due| due <= now));
        let count = |slot: &mut Slot| {
            slot.overdue_ticks += 1;
            slot.overdue_ticks
        };
        overdue.map(count).max().unwrap_or(0)
    }

    pub fn launched(&mut self, id: JobId, error: Option<LaunchError>) -> Result<Wakeup, Failure> {
        let waiter = self.slot(id)?.launched.take();
        if error.is_some() {
            self.slots.remove(&id);
        }
        let waiter = waiter.ok_or_else(|| Failure::Protocol("a job that started twice".into()))?;
        Ok(Wakeup::Launched(waiter, error))
    }

    pub fn exited(&mut self, id: JobId, exit: Exit) -> Result<Wakeup, Failure> {
        let slot = self.slot(id)?;
        slot.screen.iter_mut().for_each(Screen::flush);
        let waiter = slot.exit.take();
        self.remove_if_finished(id);
        let waiter = waiter.ok_or_else(|| Failure::Protocol("a job that ended twice".into()))?;
        Ok(Wakeup::Exited(waiter, exit))
    }

    pub fn output(&mut self, id: JobId, stream: Stream, data: Vec<u8>) -> Result<(), Failure> {
        let overrun = || Failure::Protocol("output beyond its credit".into());
        let slot = self.slot(id)?;
        let outlet = slot.outputs[stream.index()].as_ref().ok_or_else(overrun)?;
        // An empty chunk would take memory and no credit.
        if data.is_empty() || outlet.credit.forget_permits(data.len()) < data.len() {
            return Err(overrun());
        }
        slot.screen.iter_mut().for_each(|screen| screen.show(&data));
        // If the reader is gone, the agent is about to be told.
        let _ = outlet.chunks.send(data);
        Ok(())
    }

    pub fn closed(&mut self, id: JobId, stream: Stream) {
        let slot = self.slots.get_mut(&id);
        if let Some(outlet) = slot.and_then(|slot| slot.outputs[stream.index()].take()) {
            outlet.complete.store(true, Ordering::Release);
            self.remove_if_finished(id);
        }
    }

    pub fn credit(&mut self, id: JobId, bytes: usize) -> Result<(), Failure> {
        // The agent drops, and so credits, input that crossed the job's end.
        let Ok(Slot { input_credit, .. }) = self.slot(id) else { return Ok(()) };
        if bytes > WINDOW - input_credit.available_permits().min(WINDOW) {
            return Err(Failure::Protocol("credit for input that was never sent".into()));
        }
        input_credit.add_permits(bytes);
        Ok(())
    }

    fn remove_if_finished(&mut self, id: JobId) {
        let finished =
            |slot: &Slot| slot.exit.is_none() && slot.outputs.iter().all(Option::is_none);
        if self.slots.get(&id).is_some_and(finished) {
            let screen = self.slots.remove(&id).and_then(|slot| slot.screen);
            screen.into_iter().for_each(|mut screen| screen.flush());
        }
    }

    /// Drops every waiter, which fails it.
    pub fn abandon(&mut self) {
        self.abandoned = true;
        self.slots.clear();
    }
}
