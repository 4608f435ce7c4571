//! The in-app channel. Each member reads for themselves.

use caged_api::Notification;
use caged_common::clock::from_millis;

use super::{Channel, Notice, Notifier, Result, VISIBLE, viewer};
use crate::{Error, Member};

/// The reader must be the third parameter.
const IS_READ: &str = "EXISTS (SELECT 1 FROM reads WHERE notification = number AND reader = ?3)";

impl Notifier {
    /// The newest first.
    pub fn inbox(&self, of: &Member, only_unread: bool, limit: u32) -> Result<Vec<Notification>> {
        let sql = format!(
            "SELECT id, notice, {IS_READ} AS is_read, created FROM notifications
            WHERE {VISIBLE} AND in_app AND NOT (?4 AND is_read)
            ORDER BY created DESC, number DESC LIMIT ?5"
        );
        let (account, member) = viewer(of);
        self.database.select(&sql, (account, member, &of.id, only_unread, limit), |row| {
            let (id, notice, read, created): (_, Notice, _, _) = row.try_into()?;
            Ok(Notification {
                id,
                account_id: account.into(),
                alert_id: notice.data.get("alert_id").cloned(),
                channel: Channel::InApp.to_string(),
                title: notice.title().into(),
                message: notice.message().into(),
                kind: notice.kind,
                read,
                created_at: from_millis(created),
            })
        })
    }

    pub fn unread_count(&self, of: &Member) -> Result<u32> {
        let sql = format!(
            "SELECT count(*) FROM notifications WHERE {VISIBLE} AND in_app AND NOT {IS_READ}"
        );
        let (account, member) = viewer(of);
        let counts = self.database.select(&sql, (account, member, &of.id), |row| row.get(0))?;
        Ok(counts.first().copied().unwrap_or(0))
    }

    /// Marks one as read or, without an `id`, all.
    pub fn mark_read(&self, by: &Member, id: Option<&str>) -> Result<()> {
        let sql = format!(
            "INSERT OR REPLACE INTO reads SELECT number, ?3 FROM notifications
            WHERE {VISIBLE} AND in_app AND (id = ?4 OR ?4 IS NULL AND NOT {IS_READ})"
        );
        let (account, member) = viewer(by);
        match (self.database.execute(&sql, (account, member, &by.id, id))?, id) {
            (0, Some(id)) => Err(Error::NotFound(format!(
                "there is no notification {id:?}; /v1/notifications lists them"
            ))),
            _ => Ok(()),
        }
    }
}
