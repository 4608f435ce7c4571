//! Small helpers for locks, secrets, times and settings.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use sha2::{Digest, Sha256};

/// Locks a mutex. A panic in one request must not fail all later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("Linux has had getrandom since 3.17");
    bytes
}

pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", hex::encode(random::<6>()))
}

/// `prefix`, then 128 random bits.
pub fn new_secret(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(random::<16>()))
}

/// What stands for a secret in storage and in comparisons, whose timing then gives nothing away.
pub fn fingerprint(secret: impl AsRef<[u8]>) -> [u8; 32] {
    Sha256::digest(secret).into()
}

/// A fixed precision makes the text sort as the time does.
pub fn rfc3339(time: SystemTime) -> String {
    format!("{:.6}", Timestamp::try_from(time).unwrap_or_default())
}

/// Unix time.
pub fn now_millis() -> i64 {
    Timestamp::now().as_millisecond()
}

pub fn millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

/// A Unix time, as [`rfc3339`] writes it.
pub fn from_millis(time: i64) -> String {
    format!("{:.6}", Timestamp::from_millisecond(time).unwrap_or_default())
}

/// Zero and the empty string mean the default.
pub fn given<T: Default + PartialEq>(value: Option<T>) -> Option<T> {
    value.filter(|value| *value != T::default())
}

/// Calls a builder's setter with each value, of which there may be none.
pub fn set<B, T>(builder: B, values: impl IntoIterator<Item = T>, setter: impl Fn(B, T) -> B) -> B {
    values.into_iter().fold(builder, setter)
}
