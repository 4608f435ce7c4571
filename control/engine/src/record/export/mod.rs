//! A session as one file, for use away from this installation.

mod cast;
mod check;
mod lines;

use std::io::{self, BufWriter, Write};
use std::path::Path;

pub use self::check::verify_export;
use super::store::EventRow;
use super::{PAGE, Receipt, Record};
use crate::error::{Error, OnPath, Result};

const BUFFER: usize = 64 << 10;

/// What [`Engine::export_session`](crate::Engine::export_session) writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExportFormat {
    /// The receipt, the events and their blobs, which [`verify_export`] checks.
    JsonLines,
    /// What its terminals showed, as an asciinema cast of version 2.
    Cast,
}

impl Record {
    pub(crate) fn export(
        &self,
        session: &str,
        format: ExportFormat,
        out: impl Write,
    ) -> Result<()> {
        let (receipt, mut out) = (self.receipt(session)?, BufWriter::with_capacity(BUFFER, out));
        match format {
            ExportFormat::JsonLines => lines::write(self, &receipt, &mut out)?,
            ExportFormat::Cast => cast::write(self, &receipt, &mut out)?,
        }
        written(out.flush())
    }

    /// Visits the events that a receipt covers. An active session may have more by now.
    fn visit_signed(
        &self,
        receipt: &Receipt,
        mut visit: impl FnMut(&EventRow) -> Result<()>,
    ) -> Result<()> {
        let (session, mut count) = (receipt.session_id(), 0);
        while count < receipt.event_count() {
            let limit = u32::try_from(receipt.event_count() - count).unwrap_or(PAGE).min(PAGE);
            let page = self.store.events(session, None, count, limit)?;
            if page
                .last()
                .is_none_or(|last| last.sequence.cast_unsigned() != count + page.len() as u64)
            {
                return Err(Error::Tampered(format!(
                    "{session} lacks events after number {count}"
                )));
            }
            count += page.len() as u64;
            page.iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    fn named_blob(&self, session: &str, name: &str) -> Result<Vec<u8>> {
        let missing = || Error::Tampered(format!("{session} lacks the blob {name}"));
        self.blob(session, name)?.ok_or_else(missing)
    }
}

fn write_line(out: &mut impl Write, value: &impl serde::Serialize) -> Result<()> {
    let line = serde_json::to_writer(&mut *out, value).map_err(io::Error::from);
    written(line.and_then(|()| out.write_all(b"\n")))
}

fn written(result: io::Result<()>) -> Result<()> {
    result.on("write", Path::new("the export"))
}

#[cfg(test)]
mod tests;
