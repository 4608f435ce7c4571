//! Small helpers for locks, threads and ids.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::task::JoinHandle;

use crate::error::{Error, Result};

/// Locks a mutex. A panic elsewhere must not keep a sandbox from being cleaned up.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs blocking work off the runtime's threads. It finishes even if the future is dropped.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    join(tokio::task::spawn_blocking(work)).await
}

/// Runs work that must not stop halfway. It finishes even if the future is dropped.
pub async fn to_completion<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    join(tokio::spawn(work)).await
}

async fn join<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => Err(Error::Ended("its runtime is shutting down".into())),
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::record(format!("no randomness: {error}")))?;
    Ok(bytes)
}

/// A new id, such as `cage_1f0c5e9a77d2`.
pub fn new_id(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}_{}", hex::encode(random::<6>()?)))
}

/// Gives a field-less enum its names, for `Display`, JSON and the database.
macro_rules! named_variants {
    ($type:ident { $($variant:ident = $name:literal),+ $(,)? }) => {
        impl $type {
            const NAMES: &[&str] = &[$($name),+];

            /// Its name in JSON and on the command line.
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),+ }
            }

            pub(crate) fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)+ _ => None }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let name = String::deserialize(from)?;
                let unknown = || serde::de::Error::unknown_variant(&name, Self::NAMES);
                Self::from_name(&name).ok_or_else(unknown)
            }
        }
    };
}
pub(crate) use named_variants;
