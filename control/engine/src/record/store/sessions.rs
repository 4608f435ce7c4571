//! Sessions.

use jiff::Timestamp;
use rusqlite::{Params, params};

use super::{IN_SCOPE, Scope, Store, clamp};
use crate::Receipt;
use crate::error::{Error, Result};

const WITH_OWNERS: &str = "sessions AS s LEFT JOIN sandboxes ON sandboxes.id = sandbox_id";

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

impl Store {
    pub fn session(&self, scope: &Scope, id: &str) -> Result<Option<SessionRow>> {
        let filter = format!("{IN_SCOPE} AND s.id = ?3");
        Ok(self.select_sessions(&filter, params![scope.account, scope.member, id])?.pop())
    }

    /// The newest first.
    pub fn sessions(&self, scope: &Scope, offset: u64, limit: u32) -> Result<Vec<SessionRow>> {
        let filter = format!("{IN_SCOPE} ORDER BY s.number DESC LIMIT ?3 OFFSET ?4");
        self.select_sessions(&filter, params![scope.account, scope.member, limit, clamp(offset)])
    }

    /// The newest, but for those that only read a snapshot.
    pub fn last_session(&self, scope: &Scope) -> Result<Option<SessionRow>> {
        let filter = format!(
            "{IN_SCOPE} AND info ->> 'reads_snapshot_of' IS NULL ORDER BY s.number DESC LIMIT 1"
        );
        Ok(self.select_sessions(&filter, params![scope.account, scope.member])?.pop())
    }

    pub fn session_count(&self, scope: &Scope) -> Result<u64> {
        let sql = format!("SELECT count(*) FROM {WITH_OWNERS} WHERE {IN_SCOPE}");
        let counts = self.select(&sql, params![scope.account, scope.member], |row| row.get(0))?;
        Ok(counts.into_iter().map(i64::unsigned_abs).sum())
    }

    /// The oldest first.
    pub fn sessions_of(&self, sandbox_id: &str) -> Result<Vec<SessionRow>> {
        self.select_sessions("sandbox_id = ? ORDER BY s.number", [sandbox_id])
    }

    pub fn active_sessions(&self) -> Result<Vec<SessionRow>> {
        self.select_sessions("status = 'active'", [])
    }

    /// Those that are open, or ended at `time` or later. The oldest first.
    pub fn sessions_since(&self, scope: &Scope, time: Timestamp) -> Result<Vec<SessionRow>> {
        let filter = format!("{IN_SCOPE} AND (ended IS NULL OR ended >= ?3) ORDER BY +s.number");
        self.select_sessions(&filter, params![scope.account, scope.member, time.as_microsecond()])
    }

    /// Stops counting a session as active, and leaves its receipt alone.
    pub fn mark_failed(&self, session: &str) -> Result<()> {
        let sql = "UPDATE sessions SET status = 'failed', ended = ? WHERE id = ?";
        self.execute(sql, (Timestamp::now().as_microsecond(), session))
            .map(drop)
            .map_err(Error::record)
    }

    /// Deletes one session that ended before `time`, if there is one, with all that only it names.
    pub fn delete_old_session(&self, scope: &Scope, time: Timestamp) -> Result<bool> {
        let sql = format!(
            "DELETE FROM sessions WHERE number =
            (SELECT s.number FROM {WITH_OWNERS} WHERE {IN_SCOPE} AND ended < ?3 LIMIT 1)
            RETURNING sandbox_id"
        );
        let values = params![scope.account, scope.member, time.as_microsecond()];
        let Some(sandbox) = self.select(&sql, values, |row| row.get::<_, String>(0))?.pop() else {
            return Ok(false);
        };
        self.delete_sandbox_without_history(&sandbox).map(|()| true)
    }

    fn select_sessions(&self, filter: &str, values: impl Params) -> Result<Vec<SessionRow>> {
        let sql = format!(
            "SELECT s.id, sandbox_id, s.name, status, receipt FROM {WITH_OWNERS} WHERE {filter}"
        );
        self.select(&sql, values, |row| {
            let (id, sandbox_id, name, status, receipt) = row.try_into()?;
            Ok(SessionRow { id, sandbox_id, name, status, receipt })
        })
    }
}
