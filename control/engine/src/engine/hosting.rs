//! What Caged's own server needs beyond the public interface. Any of it may change.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;
use tokio::net::TcpStream;

use super::Engine;
use crate::Session;
use crate::error::{Error, Result};

const LOOPBACK: [&str; 2] = ["127.0.0.0/8", "::1"];

impl Engine {
    /// Connects to where a sandbox with a full network could or, with `loopback`, also to this
    /// machine. A denial is [`io::ErrorKind::PermissionDenied`].
    #[doc(hidden)]
    pub async fn dial(&self, host: &str, port: u16, loopback: bool) -> io::Result<TcpStream> {
        let settings = self.with_state(move |state, _| {
            let mut operator = state.operator()?;
            operator.proxy_fault.map_or(Ok(()), |fault| Err(Error::Invalid(fault)))?;
            if let Some(settings) = Arc::get_mut(&mut operator.settings).filter(|_| loopback) {
                settings.allow_private.extend(LOOPBACK.iter().flat_map(|rule| rule.parse()));
            }
            Ok(operator.settings)
        });
        caged_egress::connect(settings.await.map_err(io::Error::other)?, host, port).await
    }

    /// The certificates that the operator adds to the host's, each in PEM. It blocks.
    #[doc(hidden)]
    pub fn extra_roots(&self) -> Result<Vec<String>> {
        Ok(self.state.operator()?.extra_roots)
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
