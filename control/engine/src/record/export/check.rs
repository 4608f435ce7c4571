//! Checks an export, of any length and from anyone, in one pass.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::BUFFER;
use super::lines::{BlobLine, BlobOrder, EventLine, Header, VERSION};
use crate::error::{Error, OnPath, Result};
use crate::record::key::PublicKey;
use crate::record::{Receipt, chain};

/// Holds, in base64, a blob as long as all of a session's blobs of its kind.
const MAX_LINE: u64 = 192 << 20;

/// Far more than any receipt takes.
const MAX_HEADER: u64 = 1 << 20;

/// Checks an export in [`JsonLines`](crate::ExportFormat::JsonLines), and returns its receipt. It
/// needs no state folder. A difference is [`Error::Tampered`].
///
/// Anyone can sign a made-up session, so it must be signed with `public_key`: that of an
/// installation that you trust, in hex, as [`Engine::public_key`](crate::Engine::public_key) gives it.
pub fn verify_export(export: impl Read, public_key: &str) -> Result<Receipt> {
    let key: PublicKey = public_key.parse()?;
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(export);
    let mut lines =
        Lines { from: BufReader::with_capacity(BUFFER, text), line: Vec::new(), number: 0 };
    let receipt = lines.receipt()?;
    if receipt.public_key() != key.to_string() {
        return Err(tampered(&format!(
            "its receipt names the key {:.64}, not {key}; if that is the key of an installation \
             that you trust, give it with --key",
            receipt.public_key()
        )));
    }
    if !receipt.is_signed_by(&key) {
        return Err(tampered("its receipt was altered"));
    }

    let (session, total) = (receipt.session_id(), receipt.event_count());
    let (mut head, mut blobs) = (chain::ORIGIN, BlobOrder::default());
    for count in 1..=total {
        if !lines.advance(MAX_LINE)? {
            return Err(tampered(&format!("it ends after event {}, of {total} signed", count - 1)));
        }
        let event = serde_json::from_slice::<EventLine<'_>>(&lines.line).ok();
        let row = event.filter(|it| it.session_id == session).and_then(EventLine::into_row);
        let row = row.filter(|row| row.sequence.cast_unsigned() == count);
        let row = row.ok_or_else(|| lines.fault(&format!("is not event {count}")))?;
        head = chain::link(&head, session, &row);
        if row.hash != head {
            return Err(lines.fault(&format!("has event {count} altered, or its JSON rewritten")));
        }
        blobs.follow(&row, |name| lines.blob(name, count))?;
    }
    if hex::encode(head) != receipt.head_hash() {
        return Err(tampered("its chain was rebuilt, and does not end in the signed hash"));
    }
    if lines.advance(MAX_LINE)? {
        return Err(lines.fault(&format!("was added after the {total} signed events")));
    }
    Ok(receipt)
}

fn tampered(what: &str) -> Error {
    Error::Tampered(format!("the export does not verify: {what}"))
}

struct Lines<R> {
    from: R,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    /// Reads the next line that is not blank, if there is one. The rest of a longer one is the next.
    fn advance(&mut self, limit: u64) -> Result<bool> {
        loop {
            self.line.clear();
            self.number += 1;
            let read = (&mut self.from).take(limit).read_until(b'\n', &mut self.line);
            let is_end = read.on("read", Path::new("the export"))? == 0;
            if is_end || !self.line.trim_ascii().is_empty() {
                return Ok(!is_end);
            }
        }
    }

    fn fault(&self, what: &str) -> Error {
        tampered(&format!("line {} {what}", self.number))
    }

    fn receipt(&mut self) -> Result<Receipt> {
        /// All that a later version's header is sure to have.
        #[derive(Deserialize)]
        struct Versioned {
            caged_export: u64,
        }

        self.advance(MAX_HEADER)?;
        let version = serde_json::from_slice::<Versioned>(&self.line).ok();
        match version.map(|header| header.caged_export) {
            Some(VERSION) => {}
            Some(other) => {
                return Err(Error::Invalid(format!(
                    "the export is of version {other}, and this Caged reads {VERSION}; upgrade"
                )));
            }
            None => {
                return Err(Error::Invalid(
                    "the file does not start with an export's header; make one with `caged export \
                     --format jsonl`, or give a receipt with --receipt"
                        .into(),
                ));
            }
        }
        let header = serde_json::from_slice::<Header<&RawValue>>(&self.line).ok();
        let receipt = header.and_then(|header| header.receipt.get().parse().ok());
        receipt.ok_or_else(|| tampered("its header was altered"))
    }

    fn blob(&mut self, name: &str, event: u64) -> Result<Vec<u8>> {
        self.advance(MAX_LINE)?;
        let line = serde_json::from_slice::<BlobLine>(&self.line).ok().filter(|it| it.blob == name);
        let line = line.ok_or_else(|| self.fault(&format!("is not the blob of event {event}")))?;
        let data = BASE64_STANDARD.decode(line.base64).ok();
        let data = data.filter(|data| hex::encode(Sha256::digest(data)) == name);
        data.ok_or_else(|| self.fault(&format!("has the blob of event {event} altered")))
    }
}
