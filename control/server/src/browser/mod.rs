//! What a browser needs that a program does not: a login in place of a key, and a guard against
//! the other pages that it has open.
//!
//! A login has two halves. Cookies are not kept apart by port, so whatever else listens on this
//! host, such as a guest's forwarded port, is sent the cookie. The proof is in the page's own
//! storage, which is kept apart, but which a script can read. Neither is any good alone.

pub mod cookie;
pub mod origin;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use caged_common::lock;

use crate::tickets::Tickets;

/// The header that has a login's other half.
pub const PROOF: &str = "x-caged-proof";

/// Time enough to set `ssh -L` up.
const LINK_LIFETIME: Duration = Duration::from_mins(10);

/// A tab in the background may ask only once a minute.
const ACTIVE_FOR: Duration = Duration::from_mins(3);

pub struct Browsers {
    /// Each signs one browser in, with the key that has this hash.
    pub links: Tickets<[u8; 32]>,
    last_seen: Mutex<Option<Instant>>,
}

impl Default for Browsers {
    fn default() -> Self {
        Self { links: Tickets::new("", LINK_LIFETIME), last_seen: Mutex::default() }
    }
}

impl Browsers {
    pub fn note_visit(&self) {
        *lock(&self.last_seen) = Some(Instant::now());
    }

    /// Unlike a command, a browser cannot start the server again.
    pub fn is_any_expected(&self) -> bool {
        lock(&self.last_seen).is_some_and(|seen| seen.elapsed() < ACTIVE_FOR)
            || self.links.find_map(|_| Some(())).is_some()
    }
}
