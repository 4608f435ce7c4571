//! Sandboxes, as listings show them.

use rusqlite::{ErrorCode, Params, params};

use super::{IN_SCOPE, Scope, Store, clamp};
use crate::SandboxInfo;
use crate::error::{Error, Result};

/// Holds for those that a caller made. The engine's own are found only by id, or while they exist.
const ASKED_FOR: &str = "coalesce(info ->> 'installs_for', info ->> 'reads_snapshot_of') IS NULL";
const HAS_SNAPSHOT: &str = "info ->> 'has_last_snapshot'";

impl Store {
    pub fn save_sandbox(&self, info: &SandboxInfo) -> Result<()> {
        let sql = "INSERT INTO sandboxes (id, account, member, name, state, info)
            VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (id) DO UPDATE SET state = excluded.state, info = excluded.info";
        let json = serde_json::to_string(info).map_err(Error::record)?;
        let values =
            params![info.id, info.account, info.member, info.name, info.state.as_str(), json];
        self.execute(sql, values).map(drop).map_err(|error| {
            match (error.sqlite_error_code(), &info.name) {
                (Some(ErrorCode::ConstraintViolation), Some(name)) => {
                    Error::NameTaken(name.clone())
                }
                _ => Error::record(error),
            }
        })
    }

    /// The newest, or the newest with this id or name. Of those, one that still exists comes first.
    pub fn sandbox(&self, scope: &Scope, which: Option<&str>) -> Result<Option<SandboxInfo>> {
        let filter = match which {
            Some(_) => "(id = ?3 OR name = ?3) ORDER BY state = 'destroyed', number DESC".into(),
            None => format!("?3 IS NULL AND {ASKED_FOR} ORDER BY number DESC"),
        };
        let filter = format!("{IN_SCOPE} AND {filter} LIMIT 1");
        Ok(self.select_sandboxes(&filter, params![scope.account, scope.member, which])?.pop())
    }

    /// Those that are not destroyed, the newest first.
    pub fn existing_sandboxes(&self, scope: &Scope) -> Result<Vec<SandboxInfo>> {
        let filter = format!("{IN_SCOPE} AND state != 'destroyed' ORDER BY +number DESC");
        self.select_sandboxes(&filter, params![scope.account, scope.member])
    }

    /// The newest first.
    pub fn sandboxes(&self, scope: &Scope, offset: u64, limit: u32) -> Result<Vec<SandboxInfo>> {
        let filter = format!("{IN_SCOPE} AND {ASKED_FOR} ORDER BY number DESC LIMIT ?3 OFFSET ?4");
        self.select_sandboxes(&filter, params![scope.account, scope.member, limit, clamp(offset)])
    }

    pub fn sandboxes_with_last_snapshot(&self) -> Result<Vec<SandboxInfo>> {
        self.select_sandboxes(HAS_SNAPSHOT, [])
    }

    /// Forgets a sandbox if it is destroyed, and has left no session and no snapshot.
    pub fn delete_sandbox_without_history(&self, id: &str) -> Result<()> {
        let sql = format!(
            "DELETE FROM sandboxes WHERE id = ?1 AND state = 'destroyed' AND NOT {HAS_SNAPSHOT}
            AND NOT EXISTS (SELECT 1 FROM sessions WHERE sandbox_id = ?1)"
        );
        self.execute(&sql, [id]).map(drop).map_err(Error::record)
    }

    fn select_sandboxes(&self, filter: &str, values: impl Params) -> Result<Vec<SandboxInfo>> {
        let sql = format!("SELECT info, trust_score, trust_lowest FROM sandboxes WHERE {filter}");
        let read = |(json, trust_score, trust_lowest): (String, u8, u8)| {
            let info: SandboxInfo = serde_json::from_str(&json).map_err(Error::record)?;
            Ok(SandboxInfo { usage: self.usage_of(&info.id)?, trust_score, trust_lowest, ..info })
        };
        self.select(&sql, values, |row| row.try_into())?.into_iter().map(read).collect()
    }
}
