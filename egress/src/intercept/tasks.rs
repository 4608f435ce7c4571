//! The tasks of one connection, which end with it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::{Rc, Weak};

use tokio::task::JoinSet;

/// Dropping it ends them all.
#[derive(Default)]
pub struct Tasks(Rc<RefCell<JoinSet<()>>>);

/// Starts tasks, for as long as their owner is there.
#[derive(Clone)]
pub struct Spawner(Weak<RefCell<JoinSet<()>>>);

impl Tasks {
    pub fn spawner(&self) -> Spawner {
        Spawner(Rc::downgrade(&self.0))
    }

    /// Waits until none is left.
    pub async fn finish(&self) {
        while poll_fn(|context| self.0.borrow_mut().poll_join_next(context)).await.is_some() {}
    }
}

impl Spawner {
    pub fn spawn(&self, task: impl Future + 'static) {
        if let Some(tasks) = self.0.upgrade() {
            let mut tasks = tasks.borrow_mut();
            while tasks.try_join_next().is_some() {}
            tasks.spawn_local(async move { drop(task.await) });
        }
    }
}

impl<F: Future + 'static> hyper::rt::Executor<F> for Spawner {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}
