//! The agent's event loop.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use caged_protocol::{HEARTBEAT_INTERVAL, Identity, JobId, Report, Request, Status, Task};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::thread::sched_getaffinity;

use crate::channel::{Channel, FIRST_ORPHAN};
use crate::door::Door;
use crate::identity;
use crate::job::{self, Job};
use crate::recorder::{Journal, Recorder};
use crate::sys::process::{Pid, child_signals, kill, wait_any};
use crate::vitals::Vitals;

/// The most `wait` statuses handled before the host and the streams get a turn.
const STATUSES_PER_TURN: usize = 64;

/// How long the next status is awaited awake, after a tracee has been let go.
const LINGER: Duration = Duration::from_micros(60);

/// How long processes get to end by themselves, when they are asked to.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Frozen,
    /// Every process has been signalled, and those that are left are killed at `deadline`.
    Stopping {
        deadline: Instant,
        keep_disk: bool,
    },
    Stopped,
}

/// Owns the jobs and the recorder, and serves the host.
pub struct Supervisor {
    context: job::Context,
    /// The name that the host gave last. The workload may have set another.
    name: String,
    recorder: Box<dyn Recorder>,
    journal: Journal,
    vitals: Vitals,
    jobs: BTreeMap<JobId, Job>,
    door: Door,
    child_signals: OwnedFd,
    /// Whether `wait` may have more to say, with no new `SIGCHLD` to announce it.
    statuses_pending: bool,
    /// Whether the workload has another processor while the agent spins.
    has_cpu_to_spare: bool,
    next_heartbeat: Instant,
    phase: Phase,
}

/// What `poll` found.
struct Ready {
    host: bool,
    children: bool,
    recorder: bool,
    door: bool,
    jobs: Vec<JobId>,
}

impl Supervisor {
    pub fn new(
        context: job::Context,
        recorder: Box<dyn Recorder>,
        journal: Journal,
        vitals: Vitals,
    ) -> Result<Self> {
        Ok(Self {
            name: context.settings.hostname.clone(),
            context,
            recorder,
            journal,
            vitals,
            jobs: BTreeMap::new(),
            door: Door::open().context("cannot listen for calls to tools")?,
            child_signals: child_signals().context("cannot watch for SIGCHLD")?,
            statuses_pending: false,
            has_cpu_to_spare: sched_getaffinity(None).is_ok_and(|cpus| cpus.count() > 1),
            next_heartbeat: Instant::now() + HEARTBEAT_INTERVAL,
            phase: Phase::Running,
        })
    }

    /// Serves until the host hangs up or the recorder fails.
    pub fn run(&mut self, channel: &mut Channel) -> Result<()> {
        loop {
            while let Some(request) = channel.next_request()? {
                self.handle(request, channel)?;
            }
            self.keep_time(channel)?;
            self.publish(channel);
            self.jobs.retain(|_, job| !job.is_finished());
            channel.flush()?;

            let ready = self.wait(channel)?;
            if ready.host {
                channel.fill()?;
            }
            if ready.recorder {
                self.recorder.collect(&mut self.journal)?;
                self.vitals.check_disk(&mut self.journal);
            }
            if ready.children {
                self.reap(channel)?;
            }
            if ready.door {
                self.door.knock(channel);
            }
            for id in ready.jobs {
                self.with_job(id, |job| job.pump(channel));
            }
        }
    }

    fn wait(&self, channel: &Channel) -> Result<Ready> {
        let mut fds = vec![channel.interest()];
        // Left alone, the recorder holds the workload back instead of piling up reports.
        let recording = self.phase != Phase::Frozen && !channel.is_congested();
        if recording {
            fds.push(PollFd::new(&self.child_signals, PollFlags::IN));
            fds.extend(self.recorder.interests());
        }
        let first_job_fd = fds.len();
        let mut owners = Vec::new();
        for (&id, job) in &self.jobs {
            fds.extend(job.interests());
            owners.resize(fds.len() - first_job_fd, id);
        }
        fds.extend(self.door.interest().filter(|_| recording));

        let reap_now = recording && self.statuses_pending;
        let recorder_due = self.recorder.due().filter(|_| recording);
        let deadlines = self.jobs.values().filter_map(Job::deadline).chain(recorder_due);
        let wake = deadlines.fold(self.next_heartbeat, Instant::min);
        let timeout = if reap_now { Duration::ZERO } else { wake - Instant::now() };
        match poll(&mut fds, Some(&Timespec::try_from(timeout)?)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error).context("cannot poll"),
        }

        let fired = |fd: &PollFd<'_>| !fd.revents().is_empty();
        let (own_fds, job_fds) = fds.split_at(first_job_fd);
        let door = job_fds.get(owners.len()).is_some_and(fired);
        let mut jobs: Vec<_> =
            owners.into_iter().zip(job_fds).filter(|(_, fd)| fired(fd)).map(|(id, _)| id).collect();
        jobs.dedup();
        Ok(Ready {
            host: own_fds.first().is_some_and(fired),
            children: reap_now || own_fds.get(1).is_some_and(fired),
            recorder: own_fds.iter().skip(2).any(fired)
                || recorder_due.is_some_and(|due| due <= Instant::now()),
            door,
            jobs,
        })
    }

    fn handle(&mut self, request: Request, channel: &mut Channel) -> Result<()> {
        match request {
            Request::Configure(_) => bail!("the host sent the settings twice"),
            Request::Start { job, task } => self.start(job, &task, channel),
            Request::Input { job, data } => self.with_job(job, |job| job.feed(&data, channel)),
            Request::CloseInput { job } => self.with_job(job, |job| job.close_input(channel)),
            Request::Credit { job, stream, bytes } => {
                self.with_job(job, |job| job.credit(stream, bytes, channel));
            }
            Request::CloseOutput { job, stream } => {
                self.with_job(job, |job| job.close_output(stream, channel));
            }
            Request::Resize { job, size } => self.with_job(job, |job| job.resize(size)),
            Request::Signal { job, signal } => self.signal(job, signal)?,
            Request::Freeze => {
                // Processes that are being ended must be let end.
                if matches!(self.phase, Phase::Running | Phase::Frozen) {
                    self.recorder.hold_all(&mut self.journal)?;
                    self.phase = Phase::Frozen;
                }
                self.journal.summarise();
                self.publish(channel);
                channel.send(&Report::Frozen);
            }
            Request::Thaw => self.thaw(),
            Request::Become(identity) => self.assume(&identity, channel)?,
            Request::Shutdown { keep_disk, ask_first } => {
                // An interactive shell ignores the first of these, and a server the second.
                let polite = [libc::SIGTERM, libc::SIGHUP, libc::SIGCONT];
                let signals = if ask_first { &polite[..] } else { &[libc::SIGKILL] };
                signals.iter().for_each(|&signal| kill(-1, signal));
                self.thaw();
                self.phase = Phase::Stopping { deadline: Instant::now() + GRACE, keep_disk };
                self.statuses_pending = true;
            }
        }
        Ok(())
    }

    fn thaw(&mut self) {
        if self.phase == Phase::Frozen {
            self.recorder.release_all();
            self.phase = Phase::Running;
        }
    }

    /// Carries on as `identity`, for a host that knows nothing of what came before.
    pub fn assume(&mut self, identity: &Identity, channel: &mut Channel) -> Result<()> {
        let is_unused = self.jobs.is_empty() && self.journal.is_blank();
        identity::assume(identity, &self.name, is_unused)?;
        self.name.clone_from(&identity.hostname);
        let mut renamed = BTreeMap::new();
        for ((old, mut job), new) in std::mem::take(&mut self.jobs).into_iter().zip(FIRST_ORPHAN..)
        {
            job.orphan(new);
            renamed.insert(old, new);
            self.jobs.insert(new, job);
        }
        self.door.forget_knock();
        self.journal.introduce(&renamed);
        self.publish(channel);
        channel.send(&Report::Ready);
        self.thaw();
        Ok(())
    }

    /// A request may cross the report of its job's end, so an unknown job is no error.
    fn with_job(&mut self, id: JobId, action: impl FnOnce(&mut Job)) {
        if let Some(job) = self.jobs.get_mut(&id) {
            action(job);
        }
    }

    fn start(&mut self, id: JobId, task: &Task, channel: &mut Channel) {
        match Job::start(id, task, &self.context, self.recorder.as_mut(), &mut self.door) {
            Ok(job) => {
                self.journal.spawned(job.pid(), id, matches!(task, Task::Exec(_)));
                self.jobs.insert(id, job);
            }
            Err(error) => channel.send(&Report::Launched { job: id, error: Some(error) }),
        }
    }

    fn signal(&mut self, job: JobId, signal: i32) -> Result<()> {
        // First learn of the newest forks.
        self.recorder.collect(&mut self.journal)?;
        self.journal.processes().signal(job, signal);
        Ok(())
    }

    fn keep_time(&mut self, channel: &mut Channel) -> Result<()> {
        let now = Instant::now();
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + HEARTBEAT_INTERVAL;
            self.vitals.check(&mut self.journal);
            self.journal.summarise();
            channel.send(&Report::Heartbeat);
            if matches!(self.phase, Phase::Stopping { deadline, .. } if deadline <= now) {
                kill(-1, libc::SIGKILL);
            }
        }
        let expired = self.jobs.iter_mut().filter_map(|(&id, job)| job.expire(now).then_some(id));
        expired.collect::<Vec<_>>().into_iter().try_for_each(|id| self.signal(id, libc::SIGKILL))
    }

    /// Handles every process that has ended or stopped: jobs, orphans and tracees alike.
    fn reap(&mut self, channel: &mut Channel) -> Result<()> {
        // Clear the signal first, so that one raised after the last `wait` is not lost.
        let _ = rustix::io::read(&self.child_signals, &mut [0; 128]);
        self.statuses_pending = false;
        let mut linger = false;
        for _ in 0..STATUSES_PER_TURN {
            let (pid, status) = match next_status(linger) {
                Ok(Some(waited)) => waited,
                Ok(None) => return Ok(()),
                Err(_) => return self.childless(channel),
            };
            linger = self.has_cpu_to_spare && libc::WIFSTOPPED(status);
            let Some(status) = self.recorder.waited(pid, status, &mut self.journal)? else {
                continue;
            };
            if let Some((&id, _)) = self.jobs.iter().find(|(_, job)| job.is_running_as(pid)) {
                if status != Status::Code(0) {
                    self.vitals.check(&mut self.journal);
                }
                // Whoever waits for a job may then read the record, and must find all of it.
                self.journal.summarise();
                self.publish(channel);
                self.with_job(id, |job| job.exited(status, channel));
            }
        }
        self.statuses_pending = true;
        Ok(())
    }

    fn childless(&mut self, channel: &mut Channel) -> Result<()> {
        if let Phase::Stopping { keep_disk, .. } = self.phase {
            if keep_disk {
                self.vitals.sync().context("cannot sync the disk")?;
            }
            self.phase = Phase::Stopped;
            self.recorder.collect(&mut self.journal)?;
            self.journal.summarise();
            self.publish(channel);
            channel.send(&Report::Stopped);
        }
        Ok(())
    }

    fn publish(&mut self, channel: &mut Channel) {
        for observation in self.journal.take() {
            channel.send(&Report::Observed(observation));
        }
    }
}

/// A tracee that was let into a call stops again within microseconds. To sleep until then would
/// take two more wake-ups across processors, which are most of what a stop costs.
fn next_status(linger: bool) -> std::io::Result<Option<(Pid, i32)>> {
    let give_up = Instant::now() + LINGER;
    loop {
        match wait_any()? {
            None if linger && Instant::now() < give_up => std::thread::yield_now(),
            waited => return Ok(waited),
        }
    }
}
