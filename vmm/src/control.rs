//! What a VM's threads agree on: whether it runs, is paused or has ended.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::event::{EventfdFlags, eventfd};

use crate::Exit;
use crate::mapping::ExitFlag;
use crate::signals::ThreadId;

pub(crate) struct Control {
    state: Mutex<State>,
    changed: Condvar,
    /// Written when the VM ends and never read, so that any number of pollers see it.
    ended: Arc<OwnedFd>,
}

#[derive(Default)]
struct State {
    exit: Option<Exit>,
    paused: bool,
    /// The vCPU threads that may enter the guest. Each leaves the list before it ends.
    vcpus: Vec<(ThreadId, Arc<ExitFlag>)>,
    /// How many of them wait for the pause to end.
    parked: usize,
}

/// What a vCPU that has been kicked does next.
pub(crate) enum Verdict {
    Run,
    RunAfterPause,
    End,
}

/// Keeps the calling thread among the VM's vCPUs until it is dropped.
pub(crate) struct Enrolment<'a>(&'a Control, ThreadId);

impl Control {
    pub(crate) fn new() -> io::Result<Self> {
        let ended = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        Ok(Self { state: Mutex::default(), changed: Condvar::new(), ended })
    }

    pub(crate) fn ended(&self) -> &Arc<OwnedFd> {
        &self.ended
    }

    pub(crate) fn exit(&self) -> Option<Exit> {
        self.state().exit.clone()
    }

    pub(crate) fn wait_for_exit(&self) -> Exit {
        let mut state = self.state();
        loop {
            match &state.exit {
                Some(exit) => return exit.clone(),
                None => state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }

    /// Ends the VM. The first reason stands, except that a failure replaces an orderly end: a disk
    /// that could not be saved must not go unreported.
    pub(crate) fn end(&self, exit: Exit) {
        let mut state = self.state();
        match (&state.exit, &exit) {
            (None, _) | (Some(Exit::Stopped | Exit::Reboot), Exit::MonitorFailure(_)) => {
                state.exit = Some(exit);
            }
            _ => return,
        }
        state.kick_vcpus();
        self.changed.notify_all();
        // An eventfd refuses a write only when its counter is full.
        let _ = rustix::io::write(&self.ended, &1_u64.to_ne_bytes());
    }

    /// Returns whether every vCPU was out of the guest by `deadline`.
    pub(crate) fn pause_vcpus(&self, deadline: Instant) -> bool {
        let mut state = self.state();
        state.paused = true;
        state.kick_vcpus();
        let timeout = deadline.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(state, timeout, |s| s.parked < s.vcpus.len());
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.state().paused
    }

    pub(crate) fn resume_vcpus(&self) {
        self.state().paused = false;
        self.changed.notify_all();
    }

    pub(crate) fn enrol(&self, flag: Arc<ExitFlag>) -> Enrolment<'_> {
        let thread = ThreadId::current();
        let mut state = self.state();
        // This thread has missed any kick so far.
        flag.set(state.paused || state.exit.is_some());
        state.vcpus.push((thread, flag));
        Enrolment(self, thread)
    }

    /// Called by a vCPU that has been kicked. It waits here for as long as the VM is paused.
    pub(crate) fn check_in(&self) -> Verdict {
        let is_held = |state: &mut State| state.paused && state.exit.is_none();
        let mut state = self.state();
        let was_held = is_held(&mut state);
        if was_held {
            state.parked += 1;
            self.changed.notify_all();
            state = self.changed.wait_while(state, is_held).unwrap_or_else(PoisonError::into_inner);
            state.parked -= 1;
        }
        match state.exit {
            Some(_) => Verdict::End,
            None if was_held => Verdict::RunAfterPause,
            None => Verdict::Run,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// The flag stops a vCPU that is about to enter the guest; the signal, one that is inside.
    fn kick_vcpus(&self) {
        for (thread, flag) in &self.vcpus {
            flag.set(true);
            // The thread is alive while it is listed, so only a full signal queue can fail this.
            let _ = thread.kick();
        }
    }
}

impl Drop for Enrolment<'_> {
    fn drop(&mut self) {
        self.0.state().vcpus.retain(|(thread, _)| *thread != self.1);
        self.0.changed.notify_all();
    }
}
