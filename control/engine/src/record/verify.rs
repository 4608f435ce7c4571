//! Checks a session against its receipt.

use std::collections::HashSet;

use super::store::EventRow;
use super::{EventKind, PAGE, Receipt, Record, Scope, SessionStatus, Source, chain};
use crate::error::{Error, Result};

impl Record {
    /// Checks the stored receipt and every event that it covers, and that `kept`, a receipt from
    /// elsewhere, is for that same history. Returns the stored receipt.
    pub(crate) fn verify(&self, session: &str, kept: Option<&Receipt>) -> Result<Receipt> {
        let tampered = |what: &str| Error::Tampered(format!("{session} does not verify: {what}"));
        if let Some(kept) = kept {
            self.check_signature(kept).map_err(|what| tampered(&format!("the given {what}")))?;
        }
        let row = self.store.session(&Scope::default(), session)?;
        let row = row.ok_or_else(|| tampered("it is not in the record"))?;
        let receipt = row.parse_receipt()?;
        self.check_signature(&receipt).map_err(|what| tampered(&format!("its {what}")))?;

        let claims = &receipt.claims;
        let mut head = chain::ORIGIN;
        let (mut count, mut blobs) = (0, HashSet::new());
        while count < claims.event_count {
            let limit = u32::try_from(claims.event_count - count).unwrap_or(PAGE).min(PAGE);
            let events = self.store.events(session, None, count, limit)?;
            if events.is_empty() {
                let total = claims.event_count;
                return Err(tampered(&format!("it ends after event {count}, of {total} signed")));
            }
            for event in events {
                count += 1;
                if event.sequence.cast_unsigned() != count {
                    return Err(tampered(&format!("event {count} is missing")));
                }
                head = chain::link(&head, session, &event);
                if event.hash != head {
                    return Err(tampered(&format!("event {count} was altered")));
                }
                if !self.has_blobs(session, &event, &mut blobs)? {
                    return Err(tampered(&format!("the blob of event {count} is missing")));
                }
                if kept.is_some_and(|kept| {
                    kept.event_count() == count && kept.head_hash() != hex::encode(head)
                }) {
                    return Err(tampered("its events are not those of the given receipt"));
                }
            }
        }

        if hex::encode(head) != claims.head_hash {
            return Err(tampered("its chain was rebuilt, and does not end in the signed hash"));
        }
        if kept.is_some_and(|kept| kept.event_count() > count) {
            return Err(tampered("it is an older copy, with fewer events than the given receipt"));
        }
        if kept.is_some_and(|kept| kept.status() != SessionStatus::Active && *kept != receipt) {
            return Err(tampered("it was changed after the given receipt closed it"));
        }
        // An active session may have grown meanwhile, but then so has its receipt.
        if !self.store.events(session, None, count, 1)?.is_empty()
            && (claims.status != SessionStatus::Active || self.receipt(session)? == receipt)
        {
            return Err(tampered(&format!("events were added after the {count} signed")));
        }
        if (&row.id, &row.sandbox_id, &row.name, row.status.as_str())
            != (&claims.session_id, &claims.sandbox_id, &claims.name, claims.status.as_str())
        {
            return Err(tampered("its id, sandbox, name or status is not the signed one"));
        }
        Ok(receipt)
    }

    /// Whether all that an event names is there. Those in `checked` are not read again.
    fn has_blobs(
        &self,
        session: &str,
        event: &EventRow,
        checked: &mut HashSet<String>,
    ) -> Result<bool> {
        let mut names = Vec::from_iter(blob_of(event));
        if let Some(name) = names.first().filter(|_| event.kind == EventKind::LlmCall.as_str()) {
            names.extend(self.manifest(session, name)?.into_iter().flat_map(|it| it.prompt));
        }
        for name in names.into_iter().filter(|name| checked.insert(name.clone())) {
            if self.blob(session, &name)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// To a caller that may not see its session, that is missing.
    pub(crate) fn verify_kept(&self, scope: &Scope, kept: &Receipt) -> Result<()> {
        let session = kept.session_id();
        let missing =
            || Error::Tampered(format!("{session} does not verify: it is not in the record"));
        self.store.session(scope, session)?.ok_or_else(missing)?;
        self.verify(session, Some(kept)).map(drop)
    }

    fn check_signature(&self, receipt: &Receipt) -> Result<(), &'static str> {
        if receipt.public_key() != self.public_key() {
            return Err("receipt was signed with another key than this installation's");
        }
        if receipt.is_signed_by(&self.key.public()) { Ok(()) } else { Err("receipt was altered") }
    }
}

pub(super) fn blob_of(event: &EventRow) -> Option<String> {
    // Few events have one, and parsing is most of the work.
    if event.source == Source::Client.as_str() || !event.data.contains("\"blob\":") {
        return None;
    }
    let data: serde_json::Value = serde_json::from_str(&event.data).ok()?;
    data["blob"].as_str().map(str::to_owned)
}
