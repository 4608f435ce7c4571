//! The hashes of previews' passwords.

use super::{Accounts, Result};

impl Accounts {
    pub(crate) fn preview_password(&self, sandbox: &str, port: u16) -> Result<Option<String>> {
        let sql = "SELECT hash FROM preview_passwords WHERE sandbox = ? AND port = ?";
        Ok(self.0.select(sql, (sandbox, port), |row| row.get(0))?.pop())
    }

    pub(crate) fn set_preview_password(
        &self,
        sandbox: &str,
        port: u16,
        hash: Option<&str>,
    ) -> Result<()> {
        let set = "INSERT OR REPLACE INTO preview_passwords VALUES (?, ?, ?)";
        let remove = "DELETE FROM preview_passwords WHERE sandbox = ? AND port = ?";
        match hash {
            Some(hash) => self.0.execute(set, (sandbox, port, hash))?,
            None => self.0.execute(remove, (sandbox, port))?,
        };
        Ok(())
    }

    pub(crate) fn forget_previews(&self, sandbox: &str) -> Result<()> {
        Ok(self
            .0
            .execute("DELETE FROM preview_passwords WHERE sandbox = ?", [sandbox])
            .map(drop)?)
    }
}
