//! The database. All of the engine's SQL is here.

mod events;
mod policies;
mod sandboxes;
mod secrets;
mod sessions;
mod snapshots;
mod spending;

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, Params, Row};

pub use self::events::{Blob, EventRow};
pub use self::secrets::SecretRow;
pub use self::sessions::SessionRow;
pub use self::spending::Charge;
use crate::error::{Error, OnPath, Result};
use crate::util::lock;

/// `PRAGMA user_version` counts how many of these have run. Never change one that was released.
const MIGRATIONS: [&str; 3] = [
    include_str!("migrations/1.sql"),
    include_str!("migrations/2.sql"),
    include_str!("migrations/3.sql"),
];

/// How long to wait for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Holds for the sandboxes in a [`Scope`], which must be the first two parameters.
const IN_SCOPE: &str = "(?1 IS NULL OR account = ?1) AND (?2 IS NULL OR member = ?2)";

/// Whose sandboxes, and so whose sessions, a query sees. `None` is anyone's.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub account: Option<String>,
    pub member: Option<String>,
}

pub struct Store(Mutex<Connection>);

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite would let everyone read it, and gives its other files the same mode. Closing any
        // descriptor of the file drops this process's locks on it, so an old one is left alone.
        if !path.exists() {
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path)
                .on("create", path)?;
        }
        let named = |error| Error::record(format!("{}: {error}", path.display()));
        let mut connection = Connection::open(path).map_err(named)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(named)?;
        connection.set_prepared_statement_cache_capacity(64);
        let version: u32 =
            connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(named)?;
        if version as usize > MIGRATIONS.len() {
            return Err(Error::Unsupported(format!(
                "{} was written by a newer Caged; upgrade, or set CAGED_HOME to another folder",
                path.display()
            )));
        }
        // A commit survives the process's death at once, and a power cut after the next checkpoint.
        connection
            .execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON",
            )
            .and_then(|()| migrate(&mut connection, version))
            .map_err(named)?;
        Ok(Self(Mutex::new(connection)))
    }

    /// Copies any database as it is at one instant, while others go on writing it.
    pub fn copy(from: &Path, to: &Path) -> Result<()> {
        let copy = || {
            let (source, mut target) = (Connection::open(from)?, Connection::open(to)?);
            source.busy_timeout(BUSY_TIMEOUT)?;
            // In one step, because a write between two would have it start again.
            Backup::new(&source, &mut target)?.step(-1)
        };
        let problem = match copy() {
            Ok(StepResult::Done) => return Ok(()),
            Ok(_) => "it is locked; try again".into(),
            Err(error) => error.to_string(),
        };
        Err(Error::record(format!("cannot copy {}: {problem}", from.display())))
    }

    /// Returns how many rows changed.
    fn execute(&self, sql: &str, values: impl Params) -> rusqlite::Result<usize> {
        lock(&self.0).prepare_cached(sql)?.execute(values)
    }

    fn select<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(sql).map_err(Error::record)?;
        statement.query_map(values, read).and_then(Iterator::collect).map_err(Error::record)
    }
}

fn migrate(connection: &mut Connection, from: u32) -> rusqlite::Result<()> {
    for (version, sql) in (1..).zip(MIGRATIONS).skip(from as usize) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(sql)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}

/// SQLite's integers are signed.
fn clamp(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
