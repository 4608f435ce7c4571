//! Makes copies of a sandbox that runs.

use std::sync::Arc;

use tokio::task::JoinSet;

use super::Origin;
use crate::Engine;
use crate::error::Result;
use crate::sandbox::{Mount, Sandbox, SandboxBuilder, check};
use crate::util::to_completion;

const MAX_FORKS: usize = 64;

impl Sandbox {
    /// Makes `count` copies, from 1 to 64, with its settings and what is left of its budget to share.
    ///
    /// A microVM's copies have its processes too. Those of a container, or of a sandbox with mounts,
    /// have its files and start its services, and a notice says so. On an error there are none.
    pub async fn fork(&self, count: usize) -> Result<Vec<Self>> {
        self.make_forks(count, self.info().persistent).await
    }

    /// As [`Self::fork`], for copies that are persistent even if it is not.
    #[doc(hidden)]
    pub async fn fork_to_keep(&self, count: usize) -> Result<Vec<Self>> {
        self.make_forks(count, true).await
    }

    async fn make_forks(&self, count: usize, persistent: bool) -> Result<Vec<Self>> {
        check::range("the number of forks", count, 1..=MAX_FORKS)?;
        let keeper = self.keeper(&self.run_to_save().await?);
        let declared = to_completion(async move {
            // The parts stay for as long as this is held.
            let mut history = keeper.run.history.lock().await;
            let parent = keeper.parent();
            let info = parent.info.clone();
            info.mounts.iter().try_for_each(Mount::check_unmoved)?;
            let bundle = match info.keeps_no_memory() {
                Some(_) => keeper.pack(&mut history, false).await.map(|()| history.layers.clone()),
                None => keeper.run.save_memory(count).await,
            }?;
            let engine =
                Engine::new(Arc::clone(&keeper.state)).as_owner(&info.account, &info.member);
            let builder = SandboxBuilder::from_origin(engine, Origin::of_sandbox(parent, bundle));
            let mut declared = Vec::new();
            for _ in 0..count {
                declared.push(builder.clone().persistent(persistent).declare().await?);
            }
            Ok(declared)
        });

        let numbered = declared.await?.into_iter().enumerate();
        let starting = numbered.map(|(index, fork)| async move { (index, fork.start().await) });
        let mut started = JoinSet::from_iter(starting).join_all().await;
        started.sort_by_key(|(index, _)| *index);
        let (mut forks, mut failure) = (Vec::new(), None);
        for (_, outcome) in started {
            match outcome {
                Ok(fork) => forks.push(fork),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let Some(error) = failure else { return Ok(forks) };
        for fork in forks {
            // The first error is the one to tell.
            let _ = fork.destroy_for(Some(format!("a fork beside it failed: {error}"))).await;
        }
        Err(error)
    }
}
