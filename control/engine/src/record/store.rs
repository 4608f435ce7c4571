//! The database. All of the engine's SQL is here.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Params, Row, TransactionBehavior, params};

use super::Receipt;
use crate::error::{Error, OnPath, Result};
use crate::util::lock;

/// `PRAGMA user_version` counts how many of these have run. Never change one that was released.
const MIGRATIONS: [&str; 1] = [include_str!("migrations/1.sql")];

/// How long to wait for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct SessionRow {
    pub id: String,
    pub sandbox_id: String,
    pub name: Option<String>,
    pub status: String,
    pub receipt: String,
}

impl SessionRow {
    pub fn parse_receipt(&self) -> Result<Receipt> {
        let unreadable = |_| Error::Tampered(format!("the receipt of {} is unreadable", self.id));
        self.receipt.parse().map_err(unreadable)
    }
}

#[derive(Clone)]
pub struct EventRow {
    pub sequence: i64,
    pub kind: String,
    pub source: String,
    pub timestamp: i64,
    pub duration: Option<i64>,
    pub data: String,
    pub hash: Vec<u8>,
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
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            .and_then(|()| migrate(&mut connection, version))
            .map_err(named)?;
        Ok(Self(Mutex::new(connection)))
    }

    /// Adds events, and the receipt that covers them, in one transaction. The session is created
    /// with its first event.
    pub fn append(&self, events: &[EventRow], receipt: &Receipt) -> Result<()> {
        let claims = &receipt.claims;
        let json = serde_json::to_string(receipt).map_err(Error::record)?;
        let mut connection = lock(&self.0);
        let transaction = connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .map_err(Error::record)?;

        let save_session = "INSERT INTO sessions (id, sandbox_id, name, status, receipt)
            VALUES (?, ?, ?, ?, ?)
            ON CONFLICT (id) DO UPDATE SET status = excluded.status, receipt = excluded.receipt
            RETURNING number";
        let values = params![
            claims.session_id,
            claims.sandbox_id,
            claims.name,
            claims.status.as_str(),
            json
        ];
        let number: i64 = transaction
            .prepare_cached(save_session)
            .and_then(|mut statement| statement.query_one(values, |row| row.get(0)))
            .map_err(|error| match (error.sqlite_error_code(), &claims.name) {
                (Some(ErrorCode::ConstraintViolation), Some(name)) => {
                    Error::NameTaken(name.clone())
                }
                _ => Error::record(error),
            })?;

        let insert_events = || {
            let mut insert = transaction.prepare_cached(
                "INSERT INTO events (session, sequence, type, source, timestamp, duration, data, hash)
                VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            )?;
            events.iter().try_for_each(|event| {
                let EventRow { sequence, kind, source, timestamp, duration, data, hash } = event;
                let values =
                    params![number, sequence, kind, source, timestamp, duration, data, hash];
                insert.execute(values).map(drop)
            })
        };
        insert_events().and_then(|()| transaction.commit()).map_err(Error::record)
    }

    /// Stops counting a session as active, and leaves its receipt alone.
    pub fn mark_failed(&self, session: &str) -> Result<()> {
        let sql = "UPDATE sessions SET status = 'failed' WHERE id = ?";
        lock(&self.0).execute(sql, [session]).map(drop).map_err(Error::record)
    }

    /// The newest session with this id, sandbox id or name.
    pub fn find(&self, which: &str) -> Result<Option<SessionRow>> {
        let filter = "WHERE id = ?1 OR sandbox_id = ?1 OR name = ?1 ORDER BY number DESC LIMIT 1";
        Ok(self.select_sessions(filter, [which])?.pop())
    }

    pub fn sessions(&self, offset: u64, limit: u32) -> Result<Vec<SessionRow>> {
        self.select_sessions("ORDER BY number DESC LIMIT ? OFFSET ?", params![limit, clamp(offset)])
    }

    pub fn active(&self) -> Result<Vec<SessionRow>> {
        self.select_sessions("WHERE status = 'active'", [])
    }

    pub fn events(&self, session: &str, after: u64, limit: u32) -> Result<Vec<EventRow>> {
        let sql = "SELECT sequence, type, source, timestamp, duration, data, hash FROM events
            WHERE session = (SELECT number FROM sessions WHERE id = ?) AND sequence > ?
            ORDER BY sequence LIMIT ?";
        self.select(sql, params![session, clamp(after), limit], |row| {
            Ok(EventRow {
                sequence: row.get(0)?,
                kind: row.get(1)?,
                source: row.get(2)?,
                timestamp: row.get(3)?,
                duration: row.get(4)?,
                data: row.get(5)?,
                hash: row.get(6)?,
            })
        })
    }

    fn select_sessions(
        &self,
        filter: &'static str,
        values: impl Params,
    ) -> Result<Vec<SessionRow>> {
        let sql = format!("SELECT id, sandbox_id, name, status, receipt FROM sessions {filter}");
        self.select(&sql, values, |row| {
            Ok(SessionRow {
                id: row.get(0)?,
                sandbox_id: row.get(1)?,
                name: row.get(2)?,
                status: row.get(3)?,
                receipt: row.get(4)?,
            })
        })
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
