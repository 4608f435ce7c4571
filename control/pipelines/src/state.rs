//! The values that a run's stages, and its callers, share.

use std::time::Duration;

use caged::Error;
use caged_api::{SetState, StateEntry};
use caged_common::clock::{from_millis, millis, now_millis};
use caged_common::{Json, Result, Rows, check, given};
use serde_json::Value;

use crate::Pipelines;

pub const MAX_VALUE_KIB: usize = 1024;
const MAX_KEY_CHARS: usize = 256;
const MAX_KEYS: i64 = 1000;
const MAX_RUN_MIB: i64 = 16;
const MAX_TTL: Duration = Duration::from_hours(30 * 24);
const KINDS: [&str; 5] = ["string", "json", "file", "patch", "artifact"];

/// Holds for a run's entries that have not expired. The values are the run and the time.
const LIVE: &str = "run = ?1 AND (expires ISNULL OR expires > ?2)";

impl Pipelines {
    /// A run's state, by key.
    pub async fn state(&self, pipeline: &str, run: &str) -> Result<Vec<StateEntry>> {
        let sql = format!("SELECT document FROM state WHERE {LIVE} ORDER BY key");
        self.with_run(pipeline, run, move |_, rows, id| rows.documents(&sql, (id, now_millis())))
            .await
    }

    /// One entry of that.
    pub async fn get_state(&self, pipeline: &str, run: &str, key: &str) -> Result<StateEntry> {
        let key = key.to_owned();
        self.with_run(pipeline, run, move |_, rows, id| require(rows, id, &key)).await
    }

    /// Sets one, for the stages that start from now on.
    pub async fn set_state(
        &self,
        pipeline: &str,
        run: &str,
        key: &str,
        new: SetState,
    ) -> Result<StateEntry> {
        let (key, created_by) = (key.to_owned(), given(new.created_by.clone()));
        let new = SetState { created_by: created_by.or(Some(self.engine.member().into())), ..new };
        self.with_run(pipeline, run, move |_, rows, id| put(rows, id, &key, new)).await
    }

    /// Removes one.
    pub async fn delete_state(&self, pipeline: &str, run: &str, key: &str) -> Result<()> {
        let key = key.to_owned();
        self.with_run(pipeline, run, move |_, rows, id| {
            require(rows, id, &key)?;
            rows.execute("DELETE FROM state WHERE run = ? AND key = ?", (id, key)).map(drop)
        })
        .await
    }
}

pub fn check_key(key: &str) -> Result<()> {
    if (1..=MAX_KEY_CHARS).contains(&key.chars().count()) && !key.contains(char::is_control) {
        return Ok(());
    }
    Err(Error::Invalid(format!("give a state key as one line of 1 to {MAX_KEY_CHARS} characters")))
}

pub fn plain(value: Value, author: &str) -> SetState {
    SetState { value, created_by: Some(author.into()), ..SetState::default() }
}

pub fn find(rows: &Rows<'_>, run: &str, key: &str) -> Result<Option<StateEntry>> {
    let sql = format!("SELECT document FROM state WHERE {LIVE} AND key = ?3");
    Ok(rows.documents(&sql, (run, now_millis(), key))?.pop())
}

pub fn require(rows: &Rows<'_>, run: &str, key: &str) -> Result<StateEntry> {
    find(rows, run, key)?.ok_or_else(|| Error::NotFound(format!("the run's state has no {key:?}")))
}

/// Stores nothing if it fails.
pub fn put(rows: &Rows<'_>, run: &str, key: &str, new: SetState) -> Result<StateEntry> {
    check_key(key)?;
    let size_bytes = check::size(&format!("the value of {key:?}"), &new.value, MAX_VALUE_KIB)?;
    let usual = if new.value.is_string() { KINDS[0] } else { KINDS[1] };
    let kind = given(new.kind).unwrap_or(usual.into());
    if !KINDS.contains(&&*kind) {
        return Err(Error::Invalid(format!("give the type as one of {}", KINDS.join(", "))));
    }
    let (mime_type, created_by) = (given(new.mime_type), new.created_by.unwrap_or_default());
    mime_type.iter().chain([&created_by]).try_for_each(|label| check::line("each label", label))?;
    let ttl = given(new.ttl_seconds).map(Duration::from_secs);
    if ttl > Some(MAX_TTL) {
        return Err(Error::Invalid("give a ttl of up to 30 days, or 0 for none".into()));
    }

    let (now, bytes) = (now_millis(), i64::try_from(size_bytes).unwrap_or(i64::MAX));
    rows.execute("DELETE FROM state WHERE run = ? AND expires <= ?", (run, now))?;
    let others = |total| {
        rows.number(&format!("SELECT {total} FROM state WHERE run = ? AND key != ?"), [run, key])
    };
    if others("count(*)")? >= MAX_KEYS || others("sum(bytes)")? + bytes > MAX_RUN_MIB << 20 {
        return Err(Error::TooLarge(format!(
            "a run's state holds {MAX_KEYS} keys and {MAX_RUN_MIB} MiB; use an artifact for more"
        )));
    }
    let expires = ttl.map(|ttl| now + millis(ttl));
    let entry = StateEntry {
        run_id: run.into(),
        key: key.into(),
        value: new.value,
        kind,
        mime_type,
        size_bytes,
        expires_at: expires.map(from_millis),
        created_by,
        created_at: find(rows, run, key)?.map_or_else(|| from_millis(now), |old| old.created_at),
        updated_at: from_millis(now),
    };
    // A parser goes only so deep, and the entry is a level more than its value was.
    if serde_json::from_str::<Value>(&serde_json::json!([[&entry]]).to_string()).is_err() {
        return Err(Error::Invalid(format!("the value of {key:?} is nested too deep; flatten it")));
    }
    let sql = "INSERT OR REPLACE INTO state VALUES (?, ?, ?, ?, ?)";
    rows.execute(sql, (run, key, expires, bytes, Json(&entry))).map(|_| entry)
}
