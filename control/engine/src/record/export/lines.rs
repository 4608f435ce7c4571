//! The export as JSON Lines: a header, then each event with the blobs that it is the first to name.
//! This is a stored format.

use std::collections::HashSet;
use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::write_line;
use crate::error::{Error, Result};
use crate::record::calls::Manifest;
use crate::record::chain::{self, Hash};
use crate::record::store::EventRow;
use crate::record::verify::blob_of;
use crate::record::{EventKind, Receipt, Record};

pub const VERSION: u64 = 1;

/// Bounds the memory that a made-up export can take.
const MAX_BLOBS: usize = 2_000_000;

// These refuse other fields, since no signature would cover them.

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header<R> {
    pub caged_export: u64,
    pub receipt: R,
}

/// An event as the API gives it, but exact: its hash covers the text of its data.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EventLine<'a> {
    id: String,
    pub session_id: String,
    sequence: i64,
    #[serde(rename = "type")]
    kind: String,
    source: String,
    timestamp: String,
    /// A client may report a time so long that a float would lose its microseconds.
    duration_ms: Option<Box<RawValue>>,
    #[serde(borrow)]
    data: &'a RawValue,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BlobLine {
    pub blob: String,
    pub base64: String,
}

impl<'a> EventLine<'a> {
    fn new(session: &str, row: &'a EventRow) -> Option<Self> {
        let millis =
            |micros: i64| RawValue::from_string(format!("{}.{:03}", micros / 1000, micros % 1000));
        Some(Self {
            id: hex::encode(&row.hash),
            session_id: session.to_owned(),
            sequence: row.sequence,
            kind: row.kind.clone(),
            source: row.source.clone(),
            timestamp: rfc3339(row.timestamp)?,
            duration_ms: row.duration.map(millis).transpose().ok()?,
            data: serde_json::from_str(&row.data).ok()?,
        })
    }

    /// Nothing, if a value says more than the row could hold.
    pub fn into_row(self) -> Option<EventRow> {
        let timestamp = self.timestamp.parse::<Timestamp>().ok()?.as_microsecond();
        rfc3339(timestamp).filter(|exact| *exact == self.timestamp)?;
        let micros = |millis: &RawValue| {
            let (whole, fraction) = millis.get().split_once('.').unwrap_or((millis.get(), ""));
            format!("{whole}{fraction:0<3}").parse().ok().filter(|_| fraction.len() <= 3)
        };
        Some(EventRow {
            sequence: self.sequence,
            kind: self.kind,
            source: self.source,
            timestamp,
            duration: match &self.duration_ms {
                Some(millis) => Some(micros(millis)?),
                None => None,
            },
            data: self.data.get().to_owned(),
            hash: hex::decode(self.id).ok()?,
        })
    }
}

fn rfc3339(micros: i64) -> Option<String> {
    Timestamp::from_microsecond(micros).ok().map(|time| format!("{time:.6}"))
}

/// Says which blobs follow an event, so that the writer and the reader agree.
#[derive(Default)]
pub struct BlobOrder {
    /// A file may hold the very bytes of a later call's manifest, which then comes again.
    seen: HashSet<(Hash, bool)>,
}

impl BlobOrder {
    /// Has `take` deal with each in turn, and return its bytes.
    pub fn follow(
        &mut self,
        event: &EventRow,
        mut take: impl FnMut(&str) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let Some(name) = blob_of(event) else { return Ok(()) };
        let is_manifest = event.kind == EventKind::LlmCall.as_str();
        if !self.is_new(&name, is_manifest)? {
            return Ok(());
        }
        let data = take(&name)?;
        if is_manifest {
            let manifest: Manifest = serde_json::from_slice(&data).map_err(|_| {
                Error::Tampered(format!("the blob of event {} lists no prompt", event.sequence))
            })?;
            for piece in manifest.prompt {
                if self.is_new(&piece, false)? {
                    take(&piece)?;
                }
            }
        }
        Ok(())
    }

    fn is_new(&mut self, name: &str, is_manifest: bool) -> Result<bool> {
        let mut hash = chain::ORIGIN;
        hex::decode_to_slice(name, &mut hash)
            .map_err(|_| Error::Tampered("an event names a blob by what is no hash".into()))?;
        let is_new = self.seen.insert((hash, is_manifest));
        if self.seen.len() > MAX_BLOBS {
            return Err(Error::TooLarge(format!(
                "an export holds at most {MAX_BLOBS} blobs; check this session where it is stored"
            )));
        }
        Ok(is_new)
    }
}

pub fn write(record: &Record, receipt: &Receipt, out: &mut impl Write) -> Result<()> {
    let (session, mut blobs) = (receipt.session_id(), BlobOrder::default());
    write_line(out, &Header { caged_export: VERSION, receipt })?;
    record.visit_signed(receipt, |row| {
        let line = EventLine::new(session, row).ok_or_else(|| {
            Error::Tampered(format!("event {} of {session} is unreadable", row.sequence))
        })?;
        write_line(out, &line)?;
        blobs.follow(row, |name| {
            let data = record.named_blob(session, name)?;
            write_line(
                out,
                &BlobLine { blob: name.into(), base64: BASE64_STANDARD.encode(&data) },
            )?;
            Ok(data)
        })
    })
}
