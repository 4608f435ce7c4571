//! What Caged's own server needs beyond the public interface. Any of it may change.

use std::time::SystemTime;

use jiff::Timestamp;

use super::Engine;
use crate::Session;
use crate::error::{Error, Result};

impl Engine {
    /// The certificates that the operator adds to the host's, each in PEM. It blocks.
    #[doc(hidden)]
    pub fn extra_roots(&self) -> Result<Vec<String>> {
        Ok(self.state.operator()?.extra_roots)
    }

    /// Whether a microVM that starts now gets a jail. It blocks.
    #[doc(hidden)]
    pub fn has_jail(&self) -> Result<bool> {
        self.state.has_jail()
    }

    /// The sessions that are open, or that ended at `time` or later. The oldest first.
    #[doc(hidden)]
    pub async fn sessions_since(&self, time: SystemTime) -> Result<Vec<Session>> {
        let time = Timestamp::try_from(time).map_err(|error| Error::Invalid(error.to_string()))?;
        self.with_state(move |state, scope| {
            let rows = state.record.store.sessions_since(scope, time)?;
            Ok(rows.into_iter().map(Session::from_row).collect())
        })
        .await
    }
}
