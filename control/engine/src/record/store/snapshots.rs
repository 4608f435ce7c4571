//! Snapshots, as listings show them.

use std::collections::HashSet;

use rusqlite::{Connection, Params, TransactionBehavior, params};

use super::{IN_SCOPE, Scope, Store, clamp};
use crate::SnapshotInfo;
use crate::error::{Error, Result};
use crate::record::LAST;
use crate::snapshot::{Holding, Part};
use crate::util::lock;

/// Holds for all but cached set-ups, which only the engine finds.
const VISIBLE: &str = "info ->> 'trigger' != 'setup'";

impl Store {
    /// Adds a snapshot, and drops those that `make_room` picks from its quota. Returns their ids.
    pub fn add_snapshot(
        &self,
        info: &SnapshotInfo,
        parts: &[Part],
        make_room: impl FnOnce(&[Holding]) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let parts: Vec<_> = parts.iter().map(|part| (&part.name, part.cost)).collect();
        let values = params![
            info.id,
            info.account,
            info.member,
            info.name,
            info.sandbox_id,
            info.session_id,
            info.trigger.is_checkpoint(),
            info.trigger.is_automatic(),
            serde_json::to_string(&parts).map_err(Error::record)?,
            serde_json::to_string(info).map_err(Error::record)?,
        ];
        let mut connection = lock(&self.0);
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate);
        let transaction = transaction.map_err(Error::record)?;
        let sql = "INSERT INTO snapshots VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        transaction.execute(sql, values).map_err(Error::record)?;
        let dropped = make_room(&holdings(&transaction, info).map_err(Error::record)?)?;
        for id in &dropped {
            transaction.execute(DELETE, [id]).map_err(Error::record)?;
        }
        transaction.commit().map(|()| dropped).map_err(Error::record)
    }

    /// The one with this id, or else the newest with this name, or the newest that is listed.
    /// The `asker`'s own come first, so that another member cannot take a name over.
    pub fn snapshot(
        &self,
        scope: &Scope,
        asker: &str,
        which: &str,
    ) -> Result<Option<SnapshotInfo>> {
        let filter = match which {
            LAST => "?3 IS NOT NULL AND NOT is_checkpoint".into(),
            _ => format!("(id = ?3 OR name = ?3 AND {VISIBLE})"),
        };
        let filter =
            format!("{IN_SCOPE} AND {filter} ORDER BY member = ?4 DESC, number DESC LIMIT 1");
        Ok(self
            .select_snapshots(&filter, params![scope.account, scope.member, which, asker])?
            .pop())
    }

    /// The checkpoints or the others, of one sandbox or of all. The newest first.
    pub fn snapshots(
        &self,
        scope: &Scope,
        sandbox_id: Option<&str>,
        checkpoints: bool,
    ) -> Result<Vec<SnapshotInfo>> {
        let filter = format!(
            "{IN_SCOPE} AND (?3 IS NULL OR sandbox_id = ?3) AND is_checkpoint = ?4 AND {VISIBLE}
            ORDER BY number DESC"
        );
        self.select_snapshots(
            &filter,
            params![scope.account, scope.member, sandbox_id, checkpoints],
        )
    }

    /// A sandbox's newest that was taken before this event of one of its sessions, or at it.
    pub fn snapshot_at(
        &self,
        sandbox_id: &str,
        session_id: &str,
        sequence: u64,
    ) -> Result<Option<SnapshotInfo>> {
        let number = |id| format!("(SELECT number FROM sessions WHERE sessions.id = {id})");
        let filter = format!(
            "sandbox_id = ?1 AND {VISIBLE} AND ({}, info ->> 'sequence') <= ({}, ?3)
            ORDER BY number DESC LIMIT 1",
            number("session_id"),
            number("?2"),
        );
        Ok(self.select_snapshots(&filter, (sandbox_id, session_id, clamp(sequence)))?.pop())
    }

    pub fn cached_setup(&self, key: &str) -> Result<Option<SnapshotInfo>> {
        let filter = format!("name = ? AND NOT {VISIBLE} ORDER BY number DESC LIMIT 1");
        Ok(self.select_snapshots(&filter, [key])?.pop())
    }

    /// The automatic ones whose session has been deleted.
    pub fn snapshots_without_history(&self) -> Result<Vec<SnapshotInfo>> {
        self.select_snapshots("is_automatic AND session_id NOT IN (SELECT id FROM sessions)", [])
    }

    pub fn snapshot_ids(&self) -> Result<Vec<String>> {
        self.select("SELECT id FROM snapshots", [], |row| row.get(0))
    }

    pub fn images_of_snapshots(&self) -> Result<HashSet<String>> {
        let sql = "SELECT DISTINCT info ->> 'image' AS image FROM snapshots WHERE image NOTNULL";
        Ok(self.select(sql, [], |row| row.get(0))?.into_iter().collect())
    }

    pub fn delete_snapshot(&self, id: &str) -> Result<()> {
        self.execute(DELETE, [id]).map(drop).map_err(Error::record)
    }

    fn select_snapshots(&self, filter: &str, values: impl Params) -> Result<Vec<SnapshotInfo>> {
        let sql = format!("SELECT info FROM snapshots WHERE {filter}");
        let read = |json: String| serde_json::from_str(&json).map_err(Error::record);
        self.select(&sql, values, |row| row.get(0))?.into_iter().map(read).collect()
    }
}

const DELETE: &str = "DELETE FROM snapshots WHERE id = ?";

/// All that share a quota with `info`, the oldest first.
fn holdings(connection: &Connection, info: &SnapshotInfo) -> rusqlite::Result<Vec<Holding>> {
    let sql = "SELECT id, sandbox_id, is_automatic, parts FROM snapshots
        WHERE account = ? AND is_checkpoint = ? ORDER BY number";
    let mut statement = connection.prepare_cached(sql)?;
    let rows = statement.query_map((&info.account, info.trigger.is_checkpoint()), |row| {
        let (id, sandbox_id, is_automatic, parts): (_, _, _, String) = row.try_into()?;
        let parts = serde_json::from_str(&parts).unwrap_or_default();
        Ok(Holding { id, sandbox_id, is_automatic, parts })
    });
    rows?.collect()
}
