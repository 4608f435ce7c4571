//! Stores secrets, and takes them back.

use super::{Engine, State};
use crate::error::{Error, Result};
use crate::secrets::Vault;
use crate::{Secret, SecretInfo};

impl Engine {
    /// Stores a secret, encrypted, or replaces the one of that name. Sandboxes that have it use the
    /// new value from their next request.
    pub async fn set_secret(&self, secret: Secret) -> Result<SecretInfo> {
        self.check_may_share(secret.is_shared())?;
        self.change_secrets(move |vault| vault.set(&secret)).await
    }

    /// The secrets that this member may use: their own, and those that the account shares.
    pub async fn secrets(&self) -> Result<Vec<SecretInfo>> {
        self.with_vault(|_, vault| vault.list()).await
    }

    /// Deletes the member's own secret of this name or, with `shared`, the account's. Sandboxes
    /// that have it are left with a placeholder that stands for nothing.
    pub async fn delete_secret(&self, name: &str, shared: bool) -> Result<()> {
        self.check_may_share(shared)?;
        let name = name.to_owned();
        self.change_secrets(move |vault| vault.delete(&name, shared)).await
    }

    /// Encrypts with this installation's key, for the server's own store.
    #[doc(hidden)]
    pub fn seal(&self, purpose: &str, plain: &[u8]) -> Result<Vec<u8>> {
        self.state.record.cipher.seal(&format!("embedder {purpose}"), plain)
    }

    /// Undoes [`Self::seal`].
    #[doc(hidden)]
    pub fn unseal(&self, purpose: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        self.state.record.cipher.unseal(&format!("embedder {purpose}"), sealed).ok_or_else(|| {
            Error::Tampered("a stored credential was altered, or secrets.key was replaced".into())
        })
    }

    fn check_may_share(&self, shared: bool) -> Result<()> {
        if shared && self.scope.member.is_some() {
            let why =
                "only an owner of the account can change a shared secret; set one of your own";
            return Err(Error::Forbidden(why.into()));
        }
        Ok(())
    }

    async fn change_secrets<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Vault<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.with_vault(|state, vault| {
            let changed = change(vault)?;
            for sandbox in state.live_sandboxes(Some(vault.account)) {
                // One whose secrets cannot be read is left with none.
                let _ = sandbox.reload_secrets();
            }
            Ok(changed)
        })
        .await
    }

    async fn with_vault<T: Send + 'static>(
        &self,
        work: impl FnOnce(&State, &Vault<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (account, member) = (self.account.clone(), self.member.clone());
        self.with_state(move |state, _| {
            work(state, &Vault { record: &state.record, account: &account, member: &member })
        })
        .await
    }
}
