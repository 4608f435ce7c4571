//! Browsers' logins. Each acts as the key that it was made with, and lasts no longer.

use std::net::IpAddr;
use std::time::Duration;

use caged_common::clock::{millis, now_millis};
use caged_common::ids::{fingerprint, new_secret};
use rusqlite::{Params, params};

use super::{Accounts, Result, new_id};

pub const LOGIN_LIFETIME: Duration = Duration::from_hours(30 * 24);

/// One more ends the one that was used longest ago.
const MAX_EACH_KEY: u32 = 64;

const MAX_USER_AGENT_CHARS: usize = 300;

/// What a request was made with.
#[derive(Clone)]
pub enum Credential {
    /// The key with this hash.
    Key([u8; 32]),
    /// The login with this id, of which it had both halves.
    Login(String),
}

/// Its times are Unix's, in milliseconds.
pub struct Login {
    pub id: String,
    pub key_hash: [u8; 32],
    pub cookie_hash: [u8; 32],
    pub member_id: String,
    pub user_agent: String,
    pub address: String,
    pub created: i64,
    pub last_used: i64,
    pub expires: i64,
}

/// A new login's secrets, which are not kept.
pub struct Halves {
    pub cookie: String,
    pub proof: String,
}

impl Accounts {
    /// `replaced` has the hashes of the cookies that the browser is about to lose.
    pub(crate) fn create_login(
        &self,
        key_hash: [u8; 32],
        user_agent: &str,
        address: IpAddr,
        replaced: &[[u8; 32]],
    ) -> Result<Halves> {
        let halves = Halves { cookie: new_secret(""), proof: new_secret("") };
        let [cookie, proof] = [&halves.cookie, &halves.proof].map(fingerprint);
        let user_agent: String = user_agent.chars().take(MAX_USER_AGENT_CHARS).collect();
        let (id, address, now) = (new_id("login"), address.to_string(), now_millis());
        self.0.transact(|database| {
            let sql = "DELETE FROM browser_logins WHERE key = ? AND cookie = ?";
            for cookie in replaced {
                database.prepare_cached(sql)?.execute([&key_hash, cookie])?;
            }
            let sql = "DELETE FROM browser_logins WHERE expires <= ? OR id IN (
                SELECT id FROM browser_logins WHERE key = ?
                ORDER BY last_used DESC, rowid DESC LIMIT -1 OFFSET ?)";
            database.execute(sql, params![now, key_hash, MAX_EACH_KEY - 1])?;
            let sql = "INSERT INTO browser_logins VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7, ?8)";
            let expires = now + millis(LOGIN_LIFETIME);
            let values = params![id, key_hash, cookie, proof, user_agent, address, now, expires];
            database.execute(sql, values)?;
            Ok(halves)
        })
    }

    /// All of an account's logins, the oldest first.
    pub(crate) fn logins(&self, account_id: &str) -> Result<Vec<Login>> {
        self.select_logins("account = ?", params![now_millis(), account_id])
    }

    pub(crate) fn login_with_proof(&self, hash: &[u8; 32]) -> Result<Option<Login>> {
        Ok(self.select_logins("proof = ?", params![now_millis(), hash])?.pop())
    }

    /// The hash of the key that a credential stands for, unless it is a login that has ended.
    pub(crate) fn key_behind(&self, credential: &Credential) -> Result<Option<[u8; 32]>> {
        match credential {
            Credential::Key(hash) => Ok(Some(*hash)),
            Credential::Login(id) => {
                let login = self.select_logins("logins.id = ?", params![now_millis(), id])?.pop();
                Ok(login.map(|login| login.key_hash))
            }
        }
    }

    /// Whether it is still a member's. An error is a no.
    pub(crate) fn holds(&self, credential: &Credential) -> bool {
        let key = self.key_behind(credential).ok().flatten();
        key.is_some_and(|key| self.holder(&key).is_ok_and(|holder| holder.is_some()))
    }

    /// Notes the time, to the minute. A login that works must not fail for this.
    pub(crate) fn note_login_use(&self, login: &Login) {
        let now = now_millis();
        if now - login.last_used >= millis(Duration::from_mins(1)) {
            let sql = "UPDATE browser_logins SET last_used = ? WHERE id = ?";
            let _ = self.0.execute(sql, params![now, login.id]);
        }
    }

    pub(crate) fn end_login(&self, id: &str) -> Result<()> {
        Ok(self.0.execute("DELETE FROM browser_logins WHERE id = ?", [id]).map(drop)?)
    }

    /// The first value is the time.
    fn select_logins(&self, filter: &str, values: impl Params) -> Result<Vec<Login>> {
        let sql = format!(
            "SELECT logins.*, member FROM browser_logins AS logins
            JOIN keys ON keys.hash = key JOIN members ON members.id = member
            WHERE expires > ? AND {filter} ORDER BY logins.rowid"
        );
        self.0.select(&sql, values, |row| {
            Ok(Login {
                id: row.get("id")?,
                key_hash: row.get("key")?,
                cookie_hash: row.get("cookie")?,
                member_id: row.get("member")?,
                user_agent: row.get("user_agent")?,
                address: row.get("address")?,
                created: row.get("created")?,
                last_used: row.get("last_used")?,
                expires: row.get("expires")?,
            })
        })
    }
}
