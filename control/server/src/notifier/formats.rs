//! What each kind of webhook is sent. A notice may quote a guest, so none of it may become markup.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caged_common::clock::{from_millis, now_millis};
use ring::hmac;
use serde_json::{Value, json};

use super::Notice;
use super::destinations::Destinations;
use super::outbox::{Failure, Parcel};

const MIN_KEY_BYTES: usize = 16;

/// Keeps Discord from fetching a link to show it.
const SUPPRESS_EMBEDS: u32 = 1 << 2;

pub struct Message {
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl From<Value> for Message {
    fn from(body: Value) -> Self {
        Self { headers: Vec::new(), body: body.to_string() }
    }
}

/// The headers are those of the Standard Webhooks specification, for which receivers have libraries.
pub fn webhook(parcel: &Parcel, destinations: &Destinations) -> Result<Message, Failure> {
    let mut body = json!(parcel.notice);
    body["id"] = json!(parcel.id);
    body["account_id"] = json!(parcel.account);
    body["created_at"] = json!(from_millis(parcel.created));
    let (mut message, time) = (Message::from(body), now_millis() / 1000);
    message.headers =
        vec![("webhook-id", parcel.id.clone()), ("webhook-timestamp", time.to_string())];
    if let Some(secret) = &destinations.webhook_secret {
        let key = signing_key(secret).map_err(Failure::for_good)?;
        let tag = hmac::sign(&key, format!("{}.{time}.{}", parcel.id, message.body).as_bytes());
        message.headers.push(("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(tag))));
    }
    Ok(message)
}

/// A secret is the key itself or, after `whsec_`, its Base64.
pub fn signing_key(secret: &str) -> Result<hmac::Key, &'static str> {
    let key = match secret.strip_prefix("whsec_") {
        Some(encoded) => BASE64_STANDARD.decode(encoded).or(Err("give Base64 after whsec_"))?,
        None => secret.into(),
    };
    let is_long = key.len() >= MIN_KEY_BYTES;
    is_long.then(|| hmac::Key::new(hmac::HMAC_SHA256, &key)).ok_or("give at least 16 bytes")
}

pub fn slack(notice: &Notice, destinations: &Destinations) -> Message {
    // Every mention and every link that hides its target starts with `<`.
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let section = |text: &str| json!({ "type": "section", "text": { "type": "plain_text", "text": text, "emoji": false } });
    let (headline, details) = (escaped(&headline(notice)), escaped(notice.message()));
    let mut body = json!({
        "text": headline, "blocks": [section(&headline), section(&details)],
        "mrkdwn": false, "unfurl_links": false, "unfurl_media": false,
    });
    if let Some(channel) = &destinations.slack_channel {
        body["channel"] = json!(channel);
    }
    body.into()
}

pub fn discord(notice: &Notice) -> Message {
    // Nothing is markup in a code block, and nothing but a backtick ends one.
    let text = format!("{}\n{}", headline(notice), notice.message()).replace('`', "'");
    let content = format!("```\n{text}\n```");
    json!({ "content": content, "allowed_mentions": { "parse": [] }, "flags": SUPPRESS_EMBEDS })
        .into()
}

pub fn headline(notice: &Notice) -> String {
    format!("[Caged {}] {}", notice.severity, notice.title())
}
