//! Alerts: what the rules found in the record. Each has a cause, and no cause has two.

mod anomaly;
mod budget;
mod errors;
mod rules;
mod session;
mod stuck;
mod trust;
mod watcher;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use caged_api::Alert;
use caged_common::VISIBLE;
use caged_common::clock::{from_millis, millis, now_millis};
use caged_common::ids::new_id;
use rusqlite::{Row, params};

pub use self::rules::Kind;
use self::rules::Rule;
pub use self::watcher::Watcher;
use crate::database::Database;
use crate::notifier::{Notice, Notifier, Severity, viewer};
use crate::{Error, Member};

/// The tables that it needs.
pub const SCHEMA: &str = include_str!("1.sql");

/// The longest that alerts are kept. A plan's history may be shorter.
pub const KEPT: Duration = Duration::from_hours(90 * 24);

/// How many events are read at a time.
const PAGE: u32 = 1000;

const COLUMNS: &str = "id, account, rule, severity, state, title, message, sandbox, session, meta,
    created, resolved";

type Result<T> = std::result::Result<T, Error>;

pub struct Alerts {
    database: Arc<Database>,
}

/// An alert, unless its cause has one already.
struct Finding {
    kind: Kind,
    /// The same whenever the same thing is found, in this process or a later one.
    cause: String,
    severity: Severity,
    title: String,
    message: String,
    meta: Vec<(&'static str, String)>,
    /// If so, it names no sandbox, and only owners see it.
    is_about_account: bool,
}

/// Where a [`Finding`] was made.
#[derive(Clone, Copy)]
struct Scene<'a> {
    member: &'a str,
    sandbox: &'a str,
    session: &'a str,
}

/// Which alerts to list. `None` is any.
#[derive(Clone, Copy, Default)]
pub struct Filter<'a> {
    pub state: Option<&'a str>,
    pub sandbox: Option<&'a str>,
}

impl Alerts {
    pub fn new(database: Arc<Database>) -> Self {
        Self { database }
    }

    /// A page, the newest first, and how many there are on all pages.
    pub fn list(
        &self,
        to: &Member,
        Filter { state, sandbox }: Filter<'_>,
        (offset, limit): (u32, u32),
    ) -> Result<(Vec<Alert>, u32)> {
        let (account, member) = viewer(to);
        let from = format!(
            "alerts WHERE {VISIBLE} AND (?3 IS NULL OR state = ?3) AND (?4 IS NULL OR sandbox = ?4)"
        );
        let sql = format!("SELECT {COLUMNS} FROM {from} ORDER BY number DESC LIMIT ?5 OFFSET ?6");
        let page =
            self.database.select(&sql, (account, member, state, sandbox, limit, offset), read)?;
        let sql = format!("SELECT count(*) FROM {from}");
        let total =
            self.database.select(&sql, (account, member, state, sandbox), |row| row.get(0))?;
        Ok((page, total.first().copied().unwrap_or(0)))
    }

    pub fn find(&self, to: &Member, id: &str) -> Result<Alert> {
        let (account, member) = viewer(to);
        let sql = format!("SELECT {COLUMNS} FROM alerts WHERE {VISIBLE} AND id = ?3");
        self.database.select(&sql, (account, member, id), read)?.pop().ok_or_else(|| {
            Error::NotFound(format!("there is no alert {id:?}; `caged alerts --all` lists them"))
        })
    }

    pub fn resolve(&self, by: &Member, id: &str) -> Result<()> {
        let sql =
            "UPDATE alerts SET state = 'resolved', resolved = coalesce(resolved, ?) WHERE id = ?";
        Ok(self.database.execute(sql, (now_millis(), self.find(by, id)?.id)).map(drop)?)
    }

    /// Deletes an account's alerts from before `time`. One about the account stays for a month and
    /// more, since its cause may be found again all that month.
    pub fn delete_before(&self, account: &str, time: i64) -> Result<()> {
        let sql = "DELETE FROM alerts
            WHERE account = ? AND created < ? AND (sandbox IS NOT NULL OR created < ?)";
        let last_month = now_millis() - millis(Duration::from_hours(32 * 24));
        Ok(self.database.execute(sql, (account, time, last_month)).map(drop)?)
    }

    fn raise(
        &self,
        notifier: &Notifier,
        (account, scene): (&str, Option<Scene<'_>>),
        rule: &Rule,
        finding: &Finding,
    ) -> Result<()> {
        let Finding { kind, cause, severity, .. } = finding;
        let (member, sandbox) = scene.map(|it| (it.member, it.sandbox)).unzip();
        let (id, session, now) = (new_id("alr"), scene.map(|it| it.session), now_millis());
        let mut notice = Notice::new("alert", *severity, &finding.title, &finding.message);
        notice.data = finding.meta.iter().map(|(name, it)| ((*name).into(), it.clone())).collect();

        self.database.transact(|to| {
            let sql =
                "SELECT count(*) > 0 FROM alerts WHERE sandbox = ? AND rule = ? AND created > ?
                AND severity IN (?, 'critical') AND state != 'muted'";
            let since = now - i64::from(rule.cooldown_minutes) * 60_000;
            let is_stop = notice.data.get("level").is_some_and(|level| level == "exhausted");
            let is_muted = rule.cooldown_minutes > 0
                && !is_stop
                && to.query_one(sql, (sandbox, kind, since, severity), |row| row.get(0))?;
            let (state, meta) =
                (if is_muted { "muted" } else { "open" }, serde_json::json!(notice.data));
            let sql =
                "INSERT INTO alerts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?)
                ON CONFLICT (account, rule, cause) DO NOTHING";
            let (title, message, meta) = (notice.title(), notice.message(), meta.to_string());
            let values = params![
                id, account, member, kind, severity, state, title, message, sandbox, session, meta,
                now, cause
            ];
            if to.execute(sql, values)? == 0 || is_muted {
                return Ok(());
            }
            let ids = [("alert_id", Some(&*id)), ("sandbox_id", sandbox), ("session_id", session)];
            notice
                .data
                .extend(ids.iter().filter_map(|&(name, id)| Some((name.into(), id?.into()))));
            notice.data.insert("rule_type".into(), kind.to_string());
            notifier.post(to, (account, member), &notice, &rule.channels)
        })
    }

    fn judged_until(&self) -> Result<i64> {
        let times = self.database.select("SELECT * FROM progress", [], |row| row.get(0))?;
        Ok(times.first().copied().unwrap_or(0))
    }

    fn set_judged_until(&self, time: i64) -> Result<()> {
        Ok(self.database.execute("UPDATE progress SET judged_until = ?", [time]).map(drop)?)
    }
}

fn read(row: &Row<'_>) -> rusqlite::Result<Alert> {
    let meta: BTreeMap<_, _> =
        serde_json::from_str(&row.get::<_, String>("meta")?).unwrap_or_default();
    Ok(Alert {
        id: row.get("id")?,
        account_id: row.get("account")?,
        rule_id: row.get("rule")?,
        rule_type: row.get("rule")?,
        severity: row.get("severity")?,
        state: row.get("state")?,
        title: row.get("title")?,
        message: row.get("message")?,
        sandbox_id: row.get("sandbox")?,
        session_id: row.get("session")?,
        meta,
        created_at: from_millis(row.get("created")?),
        resolved_at: row.get::<_, Option<_>>("resolved")?.map(from_millis),
    })
}
