//! Keys. Only their hashes are kept.

use std::time::{Duration, SystemTime};

use caged_common::ids::{fingerprint, new_secret};
use rusqlite::{Params, Row, params};

use super::{Account, Accounts, Member, Result, Scope, check_name, from_unix, new_id};
use crate::Error;

const PREFIX: &str = "caged_sk_";

/// How much of a key listings show, beyond what all keys share.
const SHOWN_DIGITS: usize = 4;

/// A key, without its secret.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Key {
    pub id: String,
    pub member_id: String,
    pub name: String,
    pub scope: Scope,
    pub prefix: String,
    pub created_at: SystemTime,
    pub last_used: Option<SystemTime>,
}

impl Accounts {
    /// Makes a key, if the plan allows another. Also returns its secret, which is not kept.
    pub fn create_key(&self, member: &Member, name: &str, scope: Scope) -> Result<(Key, String)> {
        let plan = self.find(&member.account_id)?.plan;
        self.insert_key(member, name, scope, plan.quota().keys)?.ok_or_else(|| {
            Error::PlanLimit(format!("the {plan} plan allows no more keys; revoke one first"))
        })
    }

    pub(crate) fn insert_key(
        &self,
        member: &Member,
        name: &str,
        scope: Scope,
        limit: Option<usize>,
    ) -> Result<Option<(Key, String)>> {
        // One statement, so that two requests cannot both take the last place.
        let sql = "INSERT INTO keys SELECT ?, ?, ?, ?, ?, ?, unixepoch(), NULL
            WHERE (SELECT count(*) FROM keys JOIN members ON members.id = member WHERE account = ?) < ?";
        let (id, name, secret) = (new_id("key"), check_name(name)?, new_secret(PREFIX));
        let (prefix, hash) = (&secret[..PREFIX.len() + SHOWN_DIGITS], fingerprint(&secret));
        let limit = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(i64::MAX);
        let (scope, account) = (scope.to_string(), &member.account_id);
        self.0.execute(sql, params![id, member.id, name, scope, prefix, hash, account, limit])?;
        Ok(self.select_keys("keys.id = ?", [id])?.pop().map(|key| (key, secret)))
    }

    /// All of an account's keys, the oldest first.
    pub fn keys(&self, account_id: &str) -> Result<Vec<Key>> {
        self.select_keys("account = ?", [account_id])
    }

    /// Revokes a key. Its sockets and streams close within seconds.
    pub fn revoke_key(&self, id: &str) -> Result<()> {
        match self.0.execute("DELETE FROM keys WHERE id = ?", [id])? {
            0 => Err(Error::NotFound(format!("there is no key {id:?}; see `caged accounts list`"))),
            _ => Ok(()),
        }
    }

    /// Whose key this is, if anyone's.
    pub(crate) fn holder(&self, hash: &[u8; 32]) -> Result<Option<(Account, Member, Key)>> {
        let Some(key) = self.select_keys("hash = ?", [hash])?.pop() else { return Ok(None) };
        let sql = "SELECT * FROM members WHERE id = ?";
        let Some(member) = self.0.select(sql, [&key.member_id], super::read_member)?.pop() else {
            return Ok(None);
        };
        Ok(Some((self.find(&member.account_id)?, member, key)))
    }

    /// Notes the time, to the minute. A key that works must not fail for this.
    pub(crate) fn note_use(&self, key: &Key) {
        let since = key.last_used.and_then(|time| time.elapsed().ok());
        if since.is_none_or(|since| since >= Duration::from_mins(1)) {
            let _ =
                self.0.execute("UPDATE keys SET last_used = unixepoch() WHERE id = ?", [&key.id]);
        }
    }

    fn select_keys(&self, filter: &str, values: impl Params) -> Result<Vec<Key>> {
        let sql = format!(
            "SELECT keys.id, member, keys.name, scope, prefix, created, last_used
            FROM keys JOIN members ON members.id = member WHERE {filter} ORDER BY keys.rowid"
        );
        self.0.select(&sql, values, |row: &Row<'_>| {
            let (id, member_id, name, scope, prefix, created, last_used) = row.try_into()?;
            let (created_at, last_used) = (from_unix(created), Option::map(last_used, from_unix));
            Ok(Key { id, member_id, name, scope, prefix, created_at, last_used })
        })
    }
}
