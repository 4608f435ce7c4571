//! What pipelines, the workforce and the server share above the engine. None of it is public API.

pub mod check;
pub mod clock;
pub mod ids;
pub mod settings;
mod store;
mod tail;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use rusqlite::Params;

pub use self::store::{Json, Rows, Store, connect, lock_file};
pub use self::tail::Tail;

/// These crates fail as the engine does, so that a caller handles one kind of error.
pub type Result<T, E = caged::Error> = std::result::Result<T, E>;

/// Holds for the rows that a [`viewer`] finds, who must be the first two parameters.
pub const VISIBLE: &str = "account = ?1 AND (?2 IS NULL OR member = ?2)";

/// An engine's account, and its member unless that is an owner.
pub fn viewer(engine: &caged::Engine) -> (&str, Option<&str>) {
    (engine.account(), (!engine.is_owner()).then(|| engine.member()))
}

/// Locks a mutex. A panic in one request must not fail all later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Zero and the empty string mean the default.
pub fn given<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}

/// Calls a builder's setter with each value, of which there may be none.
pub fn set<B, T>(builder: B, values: impl IntoIterator<Item = T>, setter: impl Fn(B, T) -> B) -> B {
    values.into_iter().fold(builder, setter)
}
