//! A monitor in a child process. Its guest may have taken it over, so it is killed at the first
//! answer that is late or wrong. Every call blocks.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use caged_container::{Jail, Limits};
use caged_monitor::{Answer, Blueprint, Channel, Failure, Order, Remains, Request};

use super::container::unenforced_notice;
use crate::error::{Error, OnPath, Result};
use crate::sandbox::Size;
use crate::util::lock;

const KVM: &str = "/dev/kvm";

/// For an answer that waits on nothing but a busy host, and for one that waits on its disk.
const PATIENCE: Duration = Duration::from_secs(120);
const DISK_PATIENCE: Duration = Duration::from_secs(900);
/// For a program that has hung up to have said why.
const DYING_PATIENCE: Duration = Duration::from_secs(2);

/// The vCPUs, three threads of the monitor's, and those that KVM adds.
const MAX_TASKS: u32 = 32;
const OWN_MEMORY_MIB: u32 = 128;

/// In characters.
const MAX_SAID: usize = 500;

/// Whose jail it is, and where it is noted for the clean-up after a crash.
pub struct Cell<'a> {
    pub name: &'a str,
    pub folder: &'a Path,
    pub size: Size,
}

pub struct Jailed {
    jail: Jail,
    channel: Mutex<Channel>,
    has_landlock: bool,
    /// Why it is gone.
    end: OnceLock<String>,
}

impl Jailed {
    /// Returns once the jail is shut, with no VM in it yet.
    pub fn open(&Cell { name, folder, size }: &Cell<'_>) -> Result<Self> {
        // The devices work beside the vCPUs, and merging snapshots maps a second RAM.
        let (cpus, memory_mib) = (size.cpus + 1, 2 * size.memory_mib + OWN_MEMORY_MIB);
        let limits = Limits { cpus, memory_mib, tasks: MAX_TASKS };
        let (jail, socket) = Jail::start(name, limits, folder).map_err(Error::isolation)?;
        let channel = Channel(socket);
        let Ok(Answer::Confined { has_landlock }) = channel.receive(Some(PATIENCE)) else {
            let why = caged_container::Error::from_log(&jail.log(DYING_PATIENCE));
            return Err(Error::isolation(format!("cannot jail the monitor: {why}")));
        };
        Ok(Self { jail, channel: Mutex::new(channel), has_landlock, end: OnceLock::new() })
    }

    /// Says which of its walls and limits this host lacks.
    pub fn notices(&self) -> Vec<String> {
        let no_landlock = "this host's kernel has no Landlock, so the jail does without; add \
            `landlock` to its `lsm=` argument";
        let limits = unenforced_notice("a jail", self.jail.unenforced());
        limits.into_iter().chain((!self.has_landlock).then(|| no_landlock.into())).collect()
    }

    pub fn start(&self, blueprint: Blueprint) -> Result<()> {
        let kvm = File::options().read(true).write(true).open(KVM).on("open", Path::new(KVM))?;
        self.outcome_of(&Request::Start { kvm: kvm.into(), blueprint }, DISK_PATIENCE)
    }

    pub fn order(&self, order: Order) -> Result<()> {
        let is_quick = matches!(order, Order::Pause | Order::Resume);
        self.outcome_of(&Request::Order(order), if is_quick { PATIENCE } else { DISK_PATIENCE })
    }

    pub fn remains(&self, patience: Duration) -> Remains {
        let read = |answer| match answer {
            Answer::Remains(Remains { exit, console }) => {
                Some(Remains { exit: exit.as_deref().map(cut), console })
            }
            _ => None,
        };
        self.ask(&Request::Examine(patience), patience + PATIENCE, read)
            .unwrap_or_else(|why| Remains { exit: Some(why), console: Vec::new() })
    }

    /// Lets it write out its disk, and then kills it.
    pub fn stop(&self) {
        // One that fails has been killed, which leaves its disk as a crash would.
        let _ = self.order(Order::Stop);
        self.end.get_or_init(|| "the VM was stopped".into());
        self.jail.stop();
    }

    fn outcome_of(&self, request: &Request, patience: Duration) -> Result<()> {
        let read =
            |answer| if let Answer::Outcome(outcome) = answer { Some(outcome) } else { None };
        match self.ask(request, patience, read).map_err(Error::isolation)? {
            Ok(()) => Ok(()),
            Err(Failure::Snapshot(cause)) => Err(Error::Snapshot(cut(&cause))),
            Err(Failure::Other(cause)) => Err(Error::isolation(cut(&cause))),
        }
    }

    /// An error is why the monitor is gone.
    fn ask<T>(
        &self,
        request: &Request,
        patience: Duration,
        read: impl FnOnce(Answer) -> Option<T>,
    ) -> Result<T, String> {
        let channel = lock(&self.channel);
        if let Some(why) = self.end.get() {
            return Err(why.clone());
        }
        let answer = channel.send(request).and_then(|()| channel.receive(Some(patience)));
        let answer = answer.and_then(|it| read(it).ok_or(io::ErrorKind::InvalidData.into()));
        answer.map_err(|error| {
            self.jail.stop();
            self.end.get_or_init(|| self.explain(&error)).clone()
        })
    }

    fn explain(&self, error: &io::Error) -> String {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if !matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
            return format!("its jailed monitor gave no sound answer ({error}), and was killed");
        }
        match self.jail.log(Duration::ZERO).trim() {
            "" => "its jailed monitor was killed".into(),
            log => format!("its jailed monitor ended, after printing {:?}", cut(log)),
        }
    }
}

/// A monitor's words go into the record, and it chooses how many there are.
fn cut(words: &str) -> String {
    words.chars().take(MAX_SAID).collect()
}

impl Drop for Jailed {
    fn drop(&mut self) {
        self.stop();
    }
}
