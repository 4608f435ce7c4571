//! Events, and the blobs that they name.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::{Row, Transaction, TransactionBehavior, params};

use super::spending::insert_charges;
use super::{Charge, Store, clamp};
use crate::Receipt;
use crate::error::{Error, Result};
use crate::record::chain::Hash;
use crate::util::lock;

const SELECT: &str = "SELECT sequence, type, source, timestamp, duration, data, hash FROM events";
const OF_SESSION: &str = "session = (SELECT number FROM sessions WHERE id = ?1)";

/// A page ends early once it holds this much, since a guest chooses how long its events are.
const PAGE_BYTES: usize = 16 << 20;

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

#[derive(Clone)]
pub struct Blob {
    pub hash: Hash,
    pub data: Arc<[u8]>,
}

impl Store {
    /// Adds events, their blobs, their charges and the receipt that covers them, in one transaction.
    /// The session is created with its first event.
    pub fn append(
        &self,
        events: &[EventRow],
        blobs: &[Blob],
        charges: &[Charge],
        receipt: &Receipt,
    ) -> Result<()> {
        let json = serde_json::to_string(receipt).map_err(Error::record)?;
        let append = || {
            let mut connection = lock(&self.0);
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let session = save_session(&transaction, receipt, &json)?;
            insert_events(&transaction, session, events)?;
            insert_blobs(&transaction, session, blobs)?;
            insert_charges(&transaction, receipt.sandbox_id(), charges)?;
            save_trust(&transaction, receipt)?;
            transaction.commit()
        };
        append().map_err(Error::record)
    }

    /// Fewer than `limit` does not mean that there are no more.
    pub fn events(
        &self,
        session: &str,
        kind: Option<&str>,
        after: u64,
        limit: u32,
    ) -> Result<Vec<EventRow>> {
        // The planner picks the index once, so each case has a statement of its own.
        let of_kind = if kind.is_some() { "type = ?2" } else { "?2 IS NULL" };
        let sql = format!(
            "{SELECT} WHERE {OF_SESSION} AND {of_kind} AND sequence > ?3 ORDER BY sequence LIMIT ?4"
        );
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(&sql).map_err(Error::record)?;
        let rows = statement.query_map(params![session, kind, clamp(after), limit], read_event);
        let mut bytes = 0;
        let fits = |row: &rusqlite::Result<EventRow>| {
            let before = bytes;
            bytes += row.as_ref().map_or(0, |row| row.data.len());
            before < PAGE_BYTES
        };
        rows.and_then(|rows| rows.take_while(fits).collect()).map_err(Error::record)
    }

    pub fn event_counts(&self, session: &str) -> Result<Vec<(String, i64)>> {
        let sql = format!("SELECT type, count FROM event_counts WHERE {OF_SESSION}");
        self.select(&sql, [session], |row| row.try_into())
    }

    /// Only a session that named a blob can read it.
    pub fn blob(&self, session: &str, hash: &Hash) -> Result<Option<Vec<u8>>> {
        let sql = format!(
            "SELECT data FROM session_blobs JOIN blobs USING (hash) WHERE {OF_SESSION} AND hash = ?2"
        );
        Ok(self.select(&sql, params![session, hash], |row| row.get(0))?.pop())
    }
}

fn save_session(to: &Transaction<'_>, receipt: &Receipt, json: &str) -> rusqlite::Result<i64> {
    let sql = "INSERT INTO sessions (id, sandbox_id, name, status, ended, receipt)
        VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE
        SET status = excluded.status, ended = excluded.ended, receipt = excluded.receipt
        RETURNING number";
    let claims = &receipt.claims;
    let (status, ended) = (claims.status.as_str(), claims.ended_at.map(|at| at.as_microsecond()));
    let values = params![claims.session_id, claims.sandbox_id, claims.name, status, ended, json];
    to.prepare_cached(sql)?.query_one(values, |row| row.get(0))
}

fn save_trust(to: &Transaction<'_>, receipt: &Receipt) -> rusqlite::Result<()> {
    let sql = "UPDATE sandboxes SET trust_score = ?2, trust_lowest = ?3
        WHERE id = ?1 AND (trust_score, trust_lowest) != (?2, ?3)";
    let tally = &receipt.claims.tally;
    let values = (receipt.sandbox_id(), tally.sandbox_trust_score, tally.trust_lowest);
    to.prepare_cached(sql)?.execute(values).map(drop)
}

fn insert_events(to: &Transaction<'_>, session: i64, events: &[EventRow]) -> rusqlite::Result<()> {
    let mut insert = to.prepare_cached(
        "INSERT INTO events (session, sequence, type, source, timestamp, duration, data, hash)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    let mut counts = BTreeMap::<_, i64>::new();
    for EventRow { sequence, kind, source, timestamp, duration, data, hash } in events {
        insert
            .execute(params![session, sequence, kind, source, timestamp, duration, data, hash])?;
        *counts.entry(kind).or_default() += 1;
    }
    let mut add = to.prepare_cached(
        "INSERT INTO event_counts VALUES (?, ?, ?)
        ON CONFLICT DO UPDATE SET count = count + excluded.count",
    )?;
    counts.into_iter().try_for_each(|(kind, count)| add.execute((session, kind, count)).map(drop))
}

fn insert_blobs(to: &Transaction<'_>, session: i64, blobs: &[Blob]) -> rusqlite::Result<()> {
    for Blob { hash, data } in blobs {
        to.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?)")?.execute((hash, &**data))?;
        to.prepare_cached("INSERT OR IGNORE INTO session_blobs VALUES (?, ?)")?
            .execute((session, hash))?;
    }
    Ok(())
}

fn read_event(row: &Row<'_>) -> rusqlite::Result<EventRow> {
    let (sequence, kind, source, timestamp, duration, data, hash) = row.try_into()?;
    Ok(EventRow { sequence, kind, source, timestamp, duration, data, hash })
}
