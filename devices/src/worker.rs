//! The event loop that gives devices their turns.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, mpsc};

use event_manager::{EventManager, EventOps, EventSet, Events, MutEventSubscriber, SubscriberOps};

use crate::backend::Backend;
use crate::{DeviceFault, Fault, Transport};

const EVENTS_PER_WAIT: usize = 32;

/// Serves some devices on one thread, and closes them when it is done or dropped.
pub struct Worker {
    events: EventManager<Subscriber>,
    backends: Vec<Arc<Backend>>,
    /// Subscribers cannot return anything, so this is how they end the loop.
    outcomes: mpsc::Receiver<Outcome>,
    /// Keeps the descriptor open while it is watched.
    _stop: Arc<OwnedFd>,
}

type Outcome = Result<(), DeviceFault>;

struct Subscriber {
    source: Source,
    outcomes: mpsc::Sender<Outcome>,
}

enum Source {
    Device(Arc<Backend>),
    Stop(RawFd),
}

impl Worker {
    /// Prepares to serve `transports` until `stop` becomes readable. It is never read.
    pub fn new(transports: &[Transport], stop: Arc<OwnedFd>) -> Result<Self, DeviceFault> {
        let mut events = EventManager::new_with_capacity(EVENTS_PER_WAIT).map_err(loop_fault)?;
        let backends: Vec<_> = transports.iter().map(Transport::backend).collect();
        let (sender, outcomes) = mpsc::channel();
        let devices = backends.iter().cloned().map(Source::Device);
        for source in devices.chain([Source::Stop(stop.as_raw_fd())]) {
            events.add_subscriber(Subscriber { source, outcomes: sender.clone() });
        }
        outcomes.try_recv().unwrap_or(Ok(()))?;
        Ok(Self { events, backends, outcomes, _stop: stop })
    }

    /// Serves the devices until it is told to stop or one of them has a fault.
    pub fn run(&mut self) -> Result<(), DeviceFault> {
        loop {
            self.events.run().map_err(loop_fault)?;
            if let Ok(outcome) = self.outcomes.try_recv() {
                return outcome;
            }
        }
    }

    /// Closes the devices, and reports the first that could not save its data.
    pub fn close(self) -> Result<(), DeviceFault> {
        self.backends.iter().try_for_each(|backend| backend.close().map_err(|f| backend.blame(f)))
    }

    /// Serves the devices until none has anything to do.
    #[cfg(test)]
    pub(crate) fn settle(&mut self) -> Result<(), DeviceFault> {
        for _ in 0..10_000 {
            let ready = self.events.run_with_timeout(0).map_err(loop_fault)?;
            self.outcomes.try_recv().unwrap_or(Ok(()))?;
            if ready == 0 {
                return Ok(());
            }
        }
        panic!("the worker spins");
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        for backend in &self.backends {
            // Any device still open here is being closed because of an earlier failure.
            let _ = backend.close();
        }
    }
}

impl Subscriber {
    fn finish(&self, outcome: Outcome) {
        // The receiver lives as long as the event manager that calls us.
        let _ = self.outcomes.send(outcome);
    }
}

impl MutEventSubscriber for Subscriber {
    fn init(&mut self, ops: &mut EventOps) {
        let events = match &self.source {
            // Each write to an eventfd is a new edge, which saves reading it.
            Source::Device(backend) => {
                Events::new(&backend.kick, EventSet::IN | EventSet::EDGE_TRIGGERED)
            }
            Source::Stop(stop) => Events::new_raw(*stop, EventSet::IN),
        };
        if let Err(error) = ops.add(events) {
            self.finish(Err(loop_fault(error)));
        }
    }

    fn process(&mut self, events: Events, ops: &mut EventOps) {
        match &self.source {
            Source::Device(backend) => {
                let host = (events.fd() != backend.kick.as_raw_fd()).then_some(events);
                if let Err(fault) = backend.turn(host, ops) {
                    self.finish(Err(backend.blame(fault)));
                }
            }
            Source::Stop(_) => self.finish(Ok(())),
        }
    }
}

fn loop_fault(error: event_manager::Error) -> DeviceFault {
    DeviceFault { device: "virtio", fault: Fault::event_loop(error) }
}
