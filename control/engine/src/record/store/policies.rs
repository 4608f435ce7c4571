//! Each account's policy for tools.

use super::Store;
use crate::Policy;
use crate::error::{Error, Result};

impl Store {
    /// One that cannot be read is an error, so that no call passes without it.
    pub fn policy(&self, account: &str) -> Result<Policy> {
        let sql = "SELECT policy FROM policies WHERE account = ?";
        let text: Option<String> = self.select(sql, [account], |row| row.get(0))?.pop();
        text.map_or(Ok(Policy::default()), |text| text.parse().map_err(Error::record))
    }

    pub fn save_policy(&self, account: &str, policy: &Policy) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO policies VALUES (?, ?)";
        self.execute(sql, (account, policy.to_string())).map(drop).map_err(Error::record)
    }
}
