//! A SQLite file in the state folder.

use std::cell::RefCell;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use caged::Error;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, Params, Row, ToSql, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use crate::Result;

/// Opens a file that only its owner can read. `PRAGMA user_version` counts the `migrations` that
/// have run, so never change a released one.
pub fn connect(folder: &Path, name: &str, migrations: &[&str]) -> Result<Connection> {
    let path = folder.join(name);
    // SQLite would let everyone read it.
    if !path.exists() {
        let create = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            OpenOptions::new().append(true).create(true).mode(0o600).open(&path)
        };
        create().map_err(|error| on_path("create", &path, &error))?;
    }
    let migrate = || {
        let mut connection = Connection::open(&path)?;
        connection.busy_timeout(Duration::from_secs(5))?;
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON")?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let version: u32 =
            transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let Some(missing) = migrations.get(version as usize..) else { return Ok(None) };
        for (version, sql) in (version + 1..).zip(missing) {
            transaction.execute_batch(sql)?;
            transaction.pragma_update(None, "user_version", version)?;
        }
        transaction.commit().map(|()| Some(connection))
    };
    migrate().map_err(failed)?.ok_or_else(|| {
        Error::Invalid(format!("{} was written by a newer Caged; upgrade", path.display()))
    })
}

/// Keeps other processes from doing `work` in a state folder, until the file is dropped.
pub fn lock_file(path: &Path, work: &str) -> Result<File> {
    let file = OpenOptions::new().append(true).create(true).open(path);
    let file = file.map_err(|error| on_path("open", path, &error))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(error)) => Err(on_path("lock", path, &error)),
        Err(TryLockError::WouldBlock) => {
            Err(Error::State(format!("another process {work} of this state folder; stop it first")))
        }
    }
}

fn on_path(action: &str, path: &Path, error: &io::Error) -> Error {
    Error::Record(format!("cannot {action} {}: {error}", path.display()).into())
}

fn failed(error: rusqlite::Error) -> Error {
    Error::Record(error.into())
}

/// A database whose users take turns, off the runtime's threads.
#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

/// A transaction.
pub struct Rows<'a> {
    connection: &'a Connection,
    afterwards: RefCell<Vec<Box<dyn FnOnce()>>>,
}

impl Store {
    /// As [`connect`].
    pub fn open(folder: &Path, name: &str, migrations: &[&str]) -> Result<Self> {
        connect(folder, name, migrations).map(|connection| Self(Arc::new(connection.into())))
    }

    /// All of `work` is on the disk, or none of it. Once begun, it ends even if this is dropped.
    pub async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Rows<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut connection = Arc::clone(&self.0).lock_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate);
            let transaction = transaction.map_err(failed)?;
            let rows = Rows { connection: &transaction, afterwards: RefCell::default() };
            let (result, afterwards) = (work(&rows)?, rows.afterwards.into_inner());
            transaction.commit().map_err(failed)?;
            afterwards.into_iter().for_each(|action| action());
            Ok(result)
        });
        task.await.map_err(|error| Error::Record(error.into()))?
    }
}

impl Rows<'_> {
    /// Has `action` run once this is stored, and before the next transaction begins.
    pub fn afterwards(&self, action: impl FnOnce() + 'static) {
        self.afterwards.borrow_mut().push(Box::new(action));
    }

    /// Undoes what `work` did if it fails, and lets the transaction go on.
    pub fn all_or_none(&self, work: impl FnOnce() -> Result<()>) -> Result<Result<()>> {
        self.execute("SAVEPOINT part", [])?;
        let outcome = work();
        if outcome.is_err() {
            self.execute("ROLLBACK TO part", [])?;
        }
        self.execute("RELEASE part", []).map(|_| outcome)
    }

    /// Returns how many rows changed.
    pub fn execute(&self, sql: &str, values: impl Params) -> Result<usize> {
        self.connection.prepare_cached(sql).and_then(|mut it| it.execute(values)).map_err(failed)
    }

    /// Each row, as a tuple.
    pub fn all<T>(&self, sql: &str, values: impl Params) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
    {
        let mut statement = self.connection.prepare_cached(sql).map_err(failed)?;
        statement
            .query_map(values, |row| row.try_into())
            .and_then(Iterator::collect)
            .map_err(failed)
    }

    /// The one column of each row.
    pub fn column<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        Ok(self.all(sql, values)?.into_iter().map(|(value,)| value).collect())
    }

    /// The same, for a column of JSON.
    pub fn documents<T: DeserializeOwned>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        Ok(self.column(sql, values)?.into_iter().map(|Json(document)| document).collect())
    }

    /// What an aggregate comes to. Null is zero.
    pub fn number(&self, sql: &str, values: impl Params) -> Result<i64> {
        Ok(self.column::<Option<i64>>(sql, values)?.pop().flatten().unwrap_or(0))
    }
}

/// Lets a column hold a value, as JSON.
pub struct Json<T>(pub T);

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
        let json = serde_json::to_string(&self.0);
        json.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.to_sql(to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_run_once_and_a_newer_file_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let all = ["CREATE TABLE a (x)", "INSERT INTO a VALUES (1)"];
        let open = |count| connect(folder.path(), "a.db", &all[..count]);
        for count in [1, 2, 2] {
            open(count).unwrap();
        }
        assert!(open(1).unwrap_err().to_string().contains("newer Caged"));
        assert_eq!(open(2).unwrap().query_one("SELECT count(*) FROM a", [], |it| it.get(0)), Ok(1));
    }
}
