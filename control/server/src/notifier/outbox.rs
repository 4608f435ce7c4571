//! What has yet to be delivered, and how the rest went. Each channel of each account is a queue of
//! its own, of which only the head is tried.

use std::fmt::Display;
use std::time::Duration;

use caged_api::Delivery;
use caged_common::clock::{from_millis, millis, now_millis};
use caged_common::ids::new_id;
use rusqlite::{Row, Transaction};

use super::notice::one_line;
use super::{Channel, Notice, Notifier, Result, Severity, insert};

/// The wait doubles with each attempt.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_mins(15);
const GIVE_UP_AFTER: Duration = Duration::from_hours(6);

/// A server that was started on demand stays for an attempt that is this near.
const SOON: Duration = Duration::from_mins(2);

const MAX_ERROR_CHARS: usize = 300;

const JOINED: &str = "deliveries AS d JOIN notifications AS n ON n.number = notification";
const HEADS: &str =
    "SELECT min(number) FROM deliveries WHERE state = 'pending' GROUP BY account, channel";

/// A delivery, with all that an attempt needs.
pub struct Parcel {
    pub id: String,
    pub account: String,
    pub channel: Channel,
    pub notice: Notice,
    pub created: i64,
    pub due: i64,
    pub attempts: u32,
}

/// Why an attempt failed. The reason holds no credential.
pub enum Failure {
    /// Another may succeed, but not before the receiver's own wait is over.
    ForNow(String, Duration),
    ForGood(String),
}

impl Failure {
    pub fn for_now(reason: impl Display) -> Self {
        Self::ForNow(reason.to_string(), Duration::ZERO)
    }

    pub fn for_good(reason: impl Display) -> Self {
        Self::ForGood(reason.to_string())
    }

    fn reason(&self) -> String {
        let (Self::ForNow(reason, _) | Self::ForGood(reason)) = self;
        one_line(reason, MAX_ERROR_CHARS)
    }
}

impl Parcel {
    /// When to try again after this failure, if at all.
    fn next_attempt(&self, failure: &Failure, now: i64) -> Option<i64> {
        let Failure::ForNow(_, asked) = failure else { return None };
        let backoff = FIRST_WAIT.saturating_mul(2u32.saturating_pow(self.attempts));
        let due = now.saturating_add(millis(backoff.min(LONGEST_WAIT).max(*asked)));
        (due <= self.created + millis(GIVE_UP_AFTER)).then_some(due)
    }
}

pub fn enqueue(to: &Transaction<'_>, number: i64, account: &str, channel: Channel) -> Result<()> {
    let sql = "INSERT INTO deliveries VALUES (NULL, ?, ?, ?, ?, 'pending', 0, ?, NULL)";
    Ok(to.execute(sql, (new_id("dlv"), number, account, channel, now_millis())).map(drop)?)
}

/// Ends an account's waits, since its owner may just have mended their cause.
pub fn hasten(to: &Transaction<'_>, account: &str) -> Result<()> {
    let sql = "UPDATE deliveries SET due = ? WHERE account = ? AND state = 'pending'";
    Ok(to.execute(sql, (now_millis(), account)).map(drop)?)
}

impl Notifier {
    /// The head of each queue, the most urgent first.
    pub(super) fn heads(&self) -> Result<Vec<Parcel>> {
        let sql = format!(
            "SELECT d.id, d.account, channel, notice, created, due, attempts FROM {JOINED}
            WHERE d.number IN ({HEADS}) ORDER BY due"
        );
        self.database.select(&sql, [], |row| {
            let (id, account, channel, notice, created, due, attempts) = row.try_into()?;
            Ok(Parcel { id, account, channel, notice, created, due, attempts })
        })
    }

    /// Whether an attempt is under way, or due soon.
    pub fn is_busy(&self) -> bool {
        let soon = now_millis() + millis(SOON);
        self.heads().is_ok_and(|heads| heads.first().is_some_and(|head| head.due < soon))
    }

    /// Stores how an attempt went. If that was the last, the account's owners are told.
    pub(super) fn settle(&self, parcel: &Parcel, failure: Option<&Failure>) -> Result<()> {
        let Parcel { id, account, channel, .. } = parcel;
        let due = failure.and_then(|failure| parcel.next_attempt(failure, now_millis()));
        let reason = failure.map(Failure::reason);
        let state = if due.is_some() { "pending" } else { outcome(failure) };
        self.database.transact(|to| {
            let sql = "UPDATE deliveries
                SET state = ?, attempts = attempts + 1, due = coalesce(?, due), error = ?
                WHERE id = ?";
            to.execute(sql, (state, due, &reason, id))?;
            if let (Some(reason), None) = (&reason, due) {
                tracing::warn!(account, %channel, delivery = id, reason, "gave up a delivery");
                let title = format!("A notification did not reach {channel}");
                let message = format!("{}: {reason}", parcel.notice.title());
                let notice = Notice::new("delivery_failed", Severity::Warning, &title, &message);
                insert(to, (account, None), &notice, true)?;
            }
            Ok(())
        })
    }

    /// Stores an attempt that went past the queue, and is not repeated.
    pub(super) fn note_attempt(
        &self,
        notification: i64,
        Parcel { id, account, channel, due, .. }: &Parcel,
        failure: Option<&Failure>,
    ) -> Result<Vec<Delivery>> {
        let sql = "INSERT INTO deliveries VALUES (NULL, ?, ?, ?, ?, ?, 1, ?, ?)";
        let reason = failure.map(Failure::reason);
        let values = (id, notification, account, channel, outcome(failure), due, reason);
        self.database.execute(sql, values)?;
        self.database.select(&select_deliveries("d.id = ?"), [id], read_delivery)
    }

    /// The newest first.
    pub fn deliveries(&self, account: &str, limit: u32) -> Result<Vec<Delivery>> {
        let sql = select_deliveries("d.account = ? ORDER BY d.number DESC LIMIT ?");
        self.database.select(&sql, (account, limit), read_delivery)
    }
}

fn outcome(failure: Option<&Failure>) -> &'static str {
    if failure.is_some() { "failed" } else { "delivered" }
}

fn select_deliveries(filter: &str) -> String {
    format!(
        "SELECT d.id, channel, notice ->> 'title', state, attempts, error, created, due
        FROM {JOINED} WHERE {filter}"
    )
}

fn read_delivery(row: &Row<'_>) -> rusqlite::Result<Delivery> {
    let (id, channel, title, state, attempts, error, created, due) = row.try_into()?;
    let next_attempt_at = (state == "pending").then(|| from_millis(due));
    let created_at = from_millis(created);
    Ok(Delivery { id, channel, title, state, attempts, error, created_at, next_attempt_at })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_a_limit_yield_to_the_receiver_and_end() {
        let after = |attempts, asked, now| {
            let parcel = Parcel {
                id: String::new(),
                account: String::new(),
                channel: Channel::Slack,
                notice: Notice::new("test", Severity::Info, "", ""),
                created: 0,
                due: 0,
                attempts,
            };
            parcel.next_attempt(&Failure::ForNow(String::new(), Duration::from_secs(asked)), now)
        };
        let waits = [0, 1, 5, 10, 999].map(|attempts| after(attempts, 0, 0));
        assert_eq!(waits, [1000, 2000, 32_000, 900_000, 900_000].map(Some));
        assert_eq!([after(0, 3600, 0), after(0, u64::MAX, 1)], [Some(3_600_000), None]);
        assert_eq!(after(0, 0, millis(GIVE_UP_AFTER)), None);
    }
}
