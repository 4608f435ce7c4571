//! Encrypted secrets.

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Store;
use crate::error::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
pub struct SecretRow {
    pub name: String,
    /// `None` if the account shares it.
    pub member: Option<String>,
    pub hosts: Vec<String>,
    pub sealed: Vec<u8>,
    pub updated: i64,
}

impl Store {
    pub fn save_secret(&self, account: &str, row: &SecretRow) -> Result<()> {
        let SecretRow { name, member, hosts, sealed, updated } = row;
        let sql = "INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?, ?, ?, ?)";
        let (shared, member) = (member.is_none(), member.as_deref().unwrap_or_default());
        self.execute(sql, params![account, shared, member, name, hosts.join(" "), sealed, updated])
            .map(drop)
            .map_err(Error::record)
    }

    /// Those that a member may use: by name, and their own first.
    pub fn secrets(&self, account: &str, member: &str) -> Result<Vec<SecretRow>> {
        let sql = "SELECT name, iif(shared, NULL, member), hosts, sealed, updated FROM secrets
            WHERE account = ? AND (shared OR member = ?) ORDER BY name, shared";
        self.select(sql, [account, member], |row| {
            let (name, member, hosts, sealed, updated): (_, _, String, _, _) = row.try_into()?;
            let hosts = hosts.split(' ').map(str::to_owned).collect();
            Ok(SecretRow { name, member, hosts, sealed, updated })
        })
    }

    /// Returns whether there was one.
    pub fn delete_secret(&self, account: &str, member: Option<&str>, name: &str) -> Result<bool> {
        let sql = "DELETE FROM secrets
            WHERE account = ?1 AND iif(shared, NULL, member) IS ?2 AND name = ?3";
        Ok(self.execute(sql, (account, member, name)).map_err(Error::record)? > 0)
    }
}
