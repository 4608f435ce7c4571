//! Starting and joining a VM's threads.

use std::any::Any;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use crate::control::Control;
use crate::error::Context;
use crate::seccomp::{self, Role};
use crate::{Error, Exit, signals};

/// The threads of one VM. Dropping this stops the VM and joins them.
pub(crate) struct Threads {
    control: Arc<Control>,
    handles: Vec<JoinHandle<()>>,
    /// For each thread not yet waited for, whether its filter is in place.
    confinements: Vec<mpsc::Receiver<io::Result<()>>>,
}

impl Threads {
    pub(crate) fn new(control: Arc<Control>) -> Self {
        Self { control, handles: Vec::new(), confinements: Vec::new() }
    }

    /// Runs `work` on a new thread under the filter for `role`. If it fails or panics, the VM ends.
    pub(crate) fn spawn(
        &mut self,
        role: Role,
        name: String,
        work: impl FnOnce(&Control) -> Result<(), Exit> + Send + 'static,
    ) -> Result<(), Error> {
        let control = Arc::clone(&self.control);
        let (report, confinement) = mpsc::sync_channel(1);
        let body = move || {
            let confined = signals::block_foreign_signals().and_then(|()| seccomp::confine(role));
            let may_work = confined.is_ok();
            // Nobody listens if the boot has failed meanwhile.
            let _ = report.send(confined);
            if may_work {
                let outcome = panic::catch_unwind(AssertUnwindSafe(|| work(&control)));
                if let Err(exit) = outcome.unwrap_or_else(|payload| Err(panicked(&*payload))) {
                    control.end(exit);
                }
            }
        };
        self.handles.push(thread::Builder::new().name(name).spawn(body).to("start a thread")?);
        self.confinements.push(confinement);
        Ok(())
    }

    /// Waits until every thread has its filter and has begun its work.
    pub(crate) fn wait_until_confined(&mut self) -> Result<(), Error> {
        self.confinements
            .drain(..)
            .try_for_each(|confinement| confinement.recv().map_err(io::Error::other)?)
            .to("install a seccomp filter")
    }

    pub(crate) fn stop(&mut self) {
        self.control.end(Exit::Stopped);
        for handle in self.handles.drain(..) {
            // A panic in the work has been reported as the VM's exit.
            let _ = handle.join();
        }
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stop();
    }
}

fn panicked(payload: &(dyn Any + Send)) -> Exit {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Exit::MonitorFailure(format!("a thread panicked: {text}"))
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::net::UnixStream;
    use std::process::Command;

    use super::*;

    const ROLES: [Role; 3] = [Role::Vcpu, Role::Disk, Role::Io];

    fn exit_after(role: Role, work: impl FnOnce() -> io::Result<()> + Send + 'static) -> Exit {
        let control = Arc::new(Control::new().unwrap());
        let mut threads = Threads::new(Arc::clone(&control));
        let work = |_: &Control| match work().to("work") {
            Ok(()) => Err(Exit::Reboot),
            Err(error) => Err(Exit::MonitorFailure(error.to_string())),
        };
        threads.spawn(role, "test".into(), work).unwrap();
        threads.wait_until_confined().unwrap();
        control.wait_for_exit()
    }

    fn refused() -> Exit {
        Exit::MonitorFailure("cannot work: Operation not permitted (os error 1)".into())
    }

    #[test]
    fn a_refused_call_fails_its_vm_and_spares_the_process() {
        let calls: [fn() -> io::Result<()>; 4] = [
            || File::open("/dev/null").map(drop),
            || UnixStream::pair().map(drop),
            || Command::new("true").status().map(drop),
            || thread::Builder::new().spawn(|| ()).map(drop),
        ];
        for role in ROLES {
            for call in calls {
                assert_eq!(exit_after(role, call), refused(), "{role:?}");
                call().unwrap();
            }
        }
    }

    #[test]
    fn a_role_has_only_its_own_calls() {
        for role in ROLES {
            let file = tempfile::tempfile().unwrap();
            let expected = if role == Role::Disk { Exit::Reboot } else { refused() };
            assert_eq!(exit_after(role, move || file.sync_data()), expected, "{role:?}");
        }
    }

    #[test]
    fn a_vcpu_is_refused_other_ioctls() {
        let (socket, _other) = UnixStream::pair().unwrap();
        assert_eq!(exit_after(Role::Vcpu, move || socket.set_nonblocking(true)), refused());
    }

    #[test]
    fn a_panic_unwinds_under_every_filter() {
        for role in ROLES {
            let exit = exit_after(role, || panic!("on purpose, with {} bytes", 1 << 20));
            let message = "a thread panicked: on purpose, with 1048576 bytes";
            assert_eq!(exit, Exit::MonitorFailure(message.into()));
        }
    }
}
