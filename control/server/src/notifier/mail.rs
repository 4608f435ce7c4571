//! Sends mail through the operator's relay.

use std::fs;
use std::path::PathBuf;

use caged::Engine;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use serde::{Deserialize, Deserializer, de};
use tokio::task::spawn_blocking;

use super::formats::headline;
use super::outbox::{Failure, Parcel};

/// `[server.smtp]` in the operator's `config.toml`. This is a stored format: only add to it.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Relay {
    host: String,
    port: Option<u16>,
    #[serde(default)]
    tls: Security,
    #[serde(deserialize_with = "mailbox")]
    from: Mailbox,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Security {
    /// Required: a relay that does not offer it is sent nothing.
    #[default]
    StartTls,
    Implicit,
    None,
}

impl Relay {
    pub const MISSING: &str =
        "this server has no mail relay; its operator can name one under [server.smtp]";

    pub(super) async fn send(
        &self,
        engine: &Engine,
        to: &str,
        parcel: &Parcel,
    ) -> Result<(), Failure> {
        let message = Message::builder()
            .from(self.from.clone())
            .to(Mailbox::new(None, to.parse().map_err(Failure::for_good)?))
            .message_id(Some(format!("<{}@{}>", parcel.id, self.from.email.domain())))
            .subject(headline(&parcel.notice))
            .header(ContentType::TEXT_PLAIN)
            .body(format!("{}\n", parcel.notice.message()))
            .map_err(Failure::for_good)?;
        let (relay, engine) = (self.clone(), engine.clone());
        let transport = spawn_blocking(move || relay.transport(&engine)).await;
        transport.map_err(Failure::for_now)??.send(message).await.map(drop).map_err(|error| {
            let reason = format!("the mail relay failed: {error}");
            if error.is_permanent() { Failure::for_good(reason) } else { Failure::for_now(reason) }
        })
    }

    /// It reads files, and so blocks.
    fn transport(&self, engine: &Engine) -> Result<AsyncSmtpTransport<Tokio1Executor>, Failure> {
        let parameters = || {
            let mut builder = TlsParameters::builder(self.host.clone());
            for root in engine.extra_roots().map_err(Failure::for_now)? {
                let root = Certificate::from_pem(root.as_bytes()).map_err(Failure::for_now)?;
                builder = builder.add_root_certificate(root);
            }
            builder.build().map_err(Failure::for_now)
        };
        let (tls, port) = match self.tls {
            Security::StartTls => (Tls::Required(parameters()?), 587),
            Security::Implicit => (Tls::Wrapper(parameters()?), 465),
            Security::None => (Tls::None, 25),
        };
        let builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&self.host);
        let mut builder = builder.port(self.port.unwrap_or(port)).tls(tls);
        if let (Some(username), Some(path)) = (&self.username, &self.password_file) {
            let password = fs::read(path).map_err(|error| {
                Failure::for_now(format!("cannot read the mail relay's password_file: {error}"))
            })?;
            let password = caged_notation::decode(&password).trim_end_matches(['\r', '\n']).into();
            builder = builder.credentials(Credentials::new(username.clone(), password));
        }
        Ok(builder.build())
    }
}

fn mailbox<'de, D: Deserializer<'de>>(from: D) -> Result<Mailbox, D::Error> {
    let mend = |_| de::Error::custom("give an address, as in Caged <caged@example.com>");
    String::deserialize(from)?.parse().map_err(mend)
}
