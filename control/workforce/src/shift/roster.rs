//! The shifts that run in this process. A credential holds only while its shift is here, and so is
//! never stored.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use caged::{Autonomy, Sandbox};
use caged_api::ShiftStatus;
use caged_common::clock::now_millis;
use caged_common::{Rows, Tail, lock};
use tokio::sync::watch;

use super::ShiftKey;
use crate::tally::Tally;

/// How a shift ends, and why.
pub type Ending = (ShiftStatus, Option<String>);

pub struct Post {
    pub key: ShiftKey,
    pub key_hash: [u8; 32],
    pub persona: String,
    /// Once it runs.
    pub sandbox: OnceLock<Sandbox>,
    pub output: Tail,
    /// Setting it revokes the credential. The first to do so is kept.
    pub ending: watch::Sender<Option<Ending>>,
    /// Whether its end is stored.
    pub is_over: watch::Sender<bool>,
}

#[derive(Default)]
pub struct Roster {
    posts: Mutex<HashMap<String, Arc<Post>>>,
    is_closed: AtomicBool,
    /// Held from reading or storing a persona's tier until its sandboxes have that.
    pub turn: tokio::sync::Mutex<()>,
}

impl Post {
    pub fn end(&self, status: ShiftStatus, reason: Option<String>) {
        self.ending.send_modify(|ending| *ending = ending.take().or(Some((status, reason))));
    }

    pub async fn told_to_end(&self) {
        // The sender is ours, so it cannot close.
        let _ = self.ending.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn over(&self) {
        let _ = self.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }

    fn interrupt(&self) {
        self.end(ShiftStatus::Interrupted, Some("the server stopped under it".into()));
    }
}

impl Roster {
    pub fn add(&self, post: &Arc<Post>) {
        lock(&self.posts).insert(post.key.shift_id.clone(), Arc::clone(post));
        if self.is_closed.load(Ordering::SeqCst) {
            post.interrupt();
        }
    }

    pub fn remove(&self, shift: &str) {
        lock(&self.posts).remove(shift);
    }

    pub fn get(&self, shift: &str) -> Option<Arc<Post>> {
        lock(&self.posts).get(shift).cloned()
    }

    pub fn holder(&self, key_hash: &[u8; 32]) -> Option<ShiftKey> {
        let post = self.select(|post| post.key_hash == *key_hash).pop()?;
        let holds = post.ending.borrow().is_none()
            && now_millis() < post.key.expires
            && post.sandbox.get()?.state().is_live();
        holds.then(|| post.key.clone())
    }

    pub fn tallies(&self, persona: &str) -> Vec<Tally> {
        let posts = self.select(|post| post.persona == persona);
        posts.iter().filter_map(|post| Some(Tally::so_far(&post.sandbox.get()?.info()))).collect()
    }

    /// Ends a persona's shifts once this transaction is stored. One that has yet to be stored
    /// itself will find the persona changed.
    pub fn dismiss(&self, rows: &Rows<'_>, persona: &str, why: String) {
        let posts = self.select(|post| post.persona == persona);
        rows.afterwards(move || {
            posts.iter().for_each(|it| it.end(ShiftStatus::Ended, Some(why.clone())))
        });
    }

    pub async fn wait_for_dismissed(&self, persona: &str) {
        for post in self.select(|post| post.persona == persona && post.ending.borrow().is_some()) {
            post.over().await;
        }
    }

    /// The caller has the turn. A shift that cannot be given the tier does not go on without.
    pub async fn set_tier(&self, persona: &str, tier: Autonomy) {
        for post in self.select(|post| post.persona == persona) {
            if let Some(sandbox) = post.sandbox.get().filter(|it| it.info().autonomy != tier)
                && let Err(error) = sandbox.set_autonomy(tier).await
            {
                post.end(
                    ShiftStatus::Ended,
                    Some(format!("its tier could not be changed: {error}")),
                );
            }
        }
    }

    pub async fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let posts = self.select(|_| true);
        posts.iter().for_each(|post| post.interrupt());
        for post in posts {
            post.over().await;
        }
    }

    pub fn select(&self, is_wanted: impl Fn(&Post) -> bool) -> Vec<Arc<Post>> {
        lock(&self.posts).values().filter(|post| is_wanted(post)).cloned().collect()
    }
}
