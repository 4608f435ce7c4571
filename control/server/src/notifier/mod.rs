//! Tells an account of something: in its inbox, and on the channels that its owner has set up. It
//! knows nothing of who has something to tell, or why.

mod courier;
mod destinations;
mod formats;
mod http;
mod inbox;
mod mail;
mod notice;
mod outbox;

use std::sync::Arc;

use caged::Engine;
use caged_common::VISIBLE;
use caged_common::clock::now_millis;
use caged_common::ids::new_id;
use rusqlite::Transaction;
use tokio::sync::Notify;

pub use self::courier::{deliver, send_test};
pub use self::destinations::Channel;
use self::destinations::Destinations;
pub use self::mail::Relay;
pub use self::notice::{Notice, Severity};
use crate::database::Database;
use crate::{Error, Member, Role};

/// The tables that it needs.
pub const SCHEMA: &str = include_str!("1.sql");

type Result<T> = std::result::Result<T, Error>;

pub struct Notifier {
    database: Arc<Database>,
    engine: Engine,
    /// Wakes the courier.
    queued: Notify,
}

/// An account, and the member in it unless that is an owner.
pub fn viewer(member: &Member) -> (&str, Option<&str>) {
    (&member.account_id, (member.role != Role::Owner).then_some(&member.id))
}

impl Notifier {
    pub fn new(database: Arc<Database>, engine: Engine) -> Self {
        Self { database, engine, queued: Notify::new() }
    }

    /// Sends `notice` to the account's owners, and to `member`. It takes the transaction that
    /// stores its occasion, so that a crash leaves both or neither. If `only` names any channels,
    /// the others are left out.
    pub fn post(
        &self,
        to: &Transaction<'_>,
        (account, member): (&str, Option<&str>),
        notice: &Notice,
        only: &[Channel],
    ) -> Result<()> {
        // With its destinations unreadable, an account still has its inbox.
        let destinations = self.read_destinations(to, account).unwrap_or_else(|error| {
            tracing::error!(account, %error, "cannot read where notifications go");
            Destinations::default()
        });
        let mut channels = destinations.enabled;
        // A rule that names no channel which is in use must not go unheard.
        if only.iter().any(|channel| channels.contains(channel)) {
            channels.retain(|channel| only.contains(channel));
        }
        let notification = insert(to, (account, member), notice, channels.remove(&Channel::InApp))?;
        for channel in channels {
            outbox::enqueue(to, notification, account, channel)?;
        }
        self.queued.notify_one();
        Ok(())
    }

    /// As [`Self::post`], for an occasion that is not stored here.
    pub fn tell(&self, whom: (&str, Option<&str>), notice: &Notice) -> Result<()> {
        self.database.transact(|to| self.post(to, whom, notice, &[]))
    }

    /// Deletes an account's notifications from before `time`, with their deliveries.
    pub fn delete_before(&self, account: &str, time: i64) -> Result<()> {
        let sql = "DELETE FROM notifications WHERE account = ? AND created < ?";
        Ok(self.database.execute(sql, (account, time)).map(drop)?)
    }
}

/// Returns the notification's number.
fn insert(
    to: &Transaction<'_>,
    (account, member): (&str, Option<&str>),
    notice: &Notice,
    in_app: bool,
) -> rusqlite::Result<i64> {
    let sql = "INSERT INTO notifications VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) RETURNING number";
    let values = (new_id("ntf"), account, member, &notice.kind, in_app, now_millis(), notice);
    to.query_one(sql, values, |row| row.get(0))
}
