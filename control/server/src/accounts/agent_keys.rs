//! Agents' keys. Each expires, reaches one sandbox, and lasts no longer than the key that made it.

use std::time::Duration;

use caged_common::clock::{millis, now_millis};
use caged_common::ids::{fingerprint, new_secret};
use caged_workforce::ShiftKey;
use rusqlite::{Params, params};

use super::{Accounts, Result, new_id};
use crate::Error;

const MAX_EACH_SANDBOX: usize = 64;

/// Its times are Unix's, in milliseconds.
#[derive(Clone)]
pub struct AgentKey {
    pub id: String,
    /// The hash of the key that made it. A shift's has none.
    pub maker: Option<[u8; 32]>,
    pub sandbox_id: String,
    pub created: i64,
    pub expires: i64,
}

impl From<ShiftKey> for AgentKey {
    fn from(ShiftKey { shift_id, sandbox_id, created, expires, .. }: ShiftKey) -> Self {
        Self { id: shift_id, maker: None, sandbox_id, created, expires }
    }
}

impl Accounts {
    /// Also returns its secret, which is not kept.
    pub(crate) fn create_agent_key(
        &self,
        maker: [u8; 32],
        sandbox_id: &str,
        lifetime: Duration,
    ) -> Result<(AgentKey, String)> {
        let (id, secret, created) = (new_id("agk"), new_secret("caged_ak_"), now_millis());
        self.0.execute("DELETE FROM agent_keys WHERE expires <= ?", [created])?;
        if self.agent_keys(sandbox_id)?.len() >= MAX_EACH_SANDBOX {
            return Err(Error::Invalid(format!(
                "it has {MAX_EACH_SANDBOX} agents' keys; revoke one"
            )));
        }
        let expires = created + millis(lifetime);
        let values = params![id, maker, sandbox_id, fingerprint(&secret), created, expires];
        self.0.execute("INSERT INTO agent_keys VALUES (?, ?, ?, ?, ?, ?)", values)?;
        Ok((
            AgentKey { id, maker: Some(maker), sandbox_id: sandbox_id.into(), created, expires },
            secret,
        ))
    }

    pub(crate) fn agent_keys(&self, sandbox_id: &str) -> Result<Vec<AgentKey>> {
        self.select_agent_keys("sandbox = ?", params![now_millis(), sandbox_id])
    }

    pub(crate) fn agent_key(&self, hash: &[u8; 32]) -> Result<Option<AgentKey>> {
        Ok(self.select_agent_keys("hash = ?", params![now_millis(), hash])?.pop())
    }

    pub(crate) fn revoke_agent_key(&self, sandbox_id: &str, id: &str) -> Result<()> {
        match self
            .0
            .execute("DELETE FROM agent_keys WHERE sandbox = ? AND id = ?", [sandbox_id, id])?
        {
            0 => Err(Error::NotFound(format!(
                "it has no key {id:?}; see `caged keys list --sandbox`"
            ))),
            _ => Ok(()),
        }
    }

    /// The first value is the time.
    fn select_agent_keys(&self, filter: &str, values: impl Params) -> Result<Vec<AgentKey>> {
        let sql = format!(
            "SELECT id, maker, sandbox, created, expires FROM agent_keys
            WHERE expires > ? AND {filter} ORDER BY rowid"
        );
        self.0.select(&sql, values, |row| {
            let (id, maker, sandbox_id, created, expires) = row.try_into()?;
            Ok(AgentKey { id, maker, sandbox_id, created, expires })
        })
    }
}
