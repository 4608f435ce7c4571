//! The export as an asciinema cast.
//!
//! A cast has one screen, and a session any number at once. So the commands that the host started
//! play one after another, each at its own pace.

use std::collections::BTreeMap;
use std::io::Write;

use encoding_rs::UTF_8;
use serde::Deserialize;
use serde_json::json;

use super::write_line;
use crate::error::{Error, Result};
use crate::record::store::EventRow;
use crate::record::{EventKind, Receipt, Record, Source};

/// For a session that had no terminal.
const USUAL_SIZE: (u16, u16) = (80, 24);

/// A player shortens longer pauses to this many seconds.
const IDLE_LIMIT: u8 = 2;

/// Leaves the other screen without moving the cursor, and ends any style that is left over.
const TIDY: &str = "\x1b[?1047l\x1b[m\x1b[?25h";

#[derive(Deserialize)]
#[serde(tag = "phase", rename_all = "snake_case")]
enum Phase {
    Start {
        argv: Option<Vec<String>>,
        exempt: Option<String>,
        #[serde(default)]
        resumed: bool,
    },
    End {
        start: u64,
        exit_code: Option<i64>,
    },
    Output(Shown),
}

#[derive(Deserialize)]
struct Shown {
    command: Option<u64>,
    rows: u16,
    cols: u16,
    blob: String,
    timing: Vec<(u64, usize)>,
}

/// One command. Its events are read again when it plays, since they may not all fit in memory.
#[derive(Default)]
struct Scene {
    /// The numbers of its output's events.
    outputs: Vec<u64>,
    exit_code: Option<i64>,
}

struct Player<'a, W> {
    record: &'a Record,
    receipt: &'a Receipt,
    out: W,
    size: (u16, u16),
    /// Milliseconds into the cast.
    now: u64,
}

pub fn write(record: &Record, receipt: &Receipt, mut out: impl Write) -> Result<()> {
    let (mut scenes, mut size) = (BTreeMap::<u64, Scene>::new(), None);
    record.visit_signed(receipt, |row| {
        let number = row.sequence.cast_unsigned();
        match phase(row) {
            Some(Phase::Start { exempt: None, .. }) if row.source == Source::Host.as_str() => {
                scenes.insert(number, Scene::default());
            }
            Some(Phase::End { start, exit_code }) => {
                scenes.entry(start).and_modify(|scene| scene.exit_code = exit_code);
            }
            Some(Phase::Output(Shown { command, rows, cols, .. })) => {
                size.get_or_insert((cols, rows));
                scenes.entry(command.unwrap_or(number)).or_default().outputs.push(number);
            }
            _ => {}
        }
        Ok(())
    })?;

    let size = size.unwrap_or(USUAL_SIZE);
    let header = json!({
        "version": 2, "width": size.0, "height": size.1, "idle_time_limit": IDLE_LIMIT,
        "timestamp": receipt.claims.started_at.as_second(), "title": receipt.session_id(),
    });
    write_line(&mut out, &header)?;
    let mut player = Player { record, receipt, out, size, now: 0 };
    scenes.iter().try_for_each(|(&start, scene)| player.play(start, scene))
}

fn phase(row: &EventRow) -> Option<Phase> {
    let is_ours = row.kind == EventKind::Command.as_str() && row.source != Source::Client.as_str();
    is_ours.then(|| serde_json::from_str(&row.data).ok())?
}

impl<W: Write> Player<'_, W> {
    fn play(&mut self, start: u64, scene: &Scene) -> Result<()> {
        let row = self.event(start)?;
        let since = row.timestamp.saturating_sub(self.receipt.claims.started_at.as_microsecond());
        self.now = self.now.max(u64::try_from(since / 1000).unwrap_or(0));
        // Its times count from its start, unless that was in an earlier session.
        let mut zero = None;
        if let Some(Phase::Start { argv, resumed, .. }) = phase(&row) {
            let words: Vec<_> = argv.iter().flatten().map(|word| spelled(word)).collect();
            let line = words.join(" ");
            self.emit("m", &line)?;
            self.emit("o", &format!("\x1b[1m$ {line}\x1b[m\r\n"))?;
            zero = (!resumed).then_some(0);
        }
        self.show(&scene.outputs, zero)?;
        let end = scene.exit_code.map_or("not seen to end".into(), |code| format!("exit {code}"));
        let note = if scene.outputs.is_empty() {
            format!("\x1b[2m[{end}; no output on a terminal]\x1b[m\r\n")
        } else {
            format!("{TIDY}\r\n\x1b[2m[{end}]\x1b[m\r\n")
        };
        self.emit("o", &note)
    }

    fn show(&mut self, outputs: &[u64], mut zero: Option<u64>) -> Result<()> {
        // A cast holds text, and a piece may end inside a character.
        let (began, mut decoder) = (self.now, UTF_8.new_decoder_without_bom_handling());
        for &number in outputs {
            let Some(Phase::Output(shown)) = phase(&self.event(number)?) else { continue };
            let data = self.record.named_blob(self.receipt.session_id(), &shown.blob)?;
            let mut rest = &data[..];
            for (at, len) in shown.timing {
                let since = at.saturating_sub(*zero.get_or_insert(at));
                self.now = self.now.max(began.saturating_add(since));
                if self.size != (shown.cols, shown.rows) {
                    self.size = (shown.cols, shown.rows);
                    self.emit("r", &format!("{}x{}", shown.cols, shown.rows))?;
                }
                let piece;
                (piece, rest) = rest.split_at(len.min(rest.len()));
                let room = decoder.max_utf8_buffer_length(piece.len()).unwrap_or_default();
                let mut text = String::with_capacity(room);
                let _all_of_it = decoder.decode_to_string(piece, &mut text, false);
                self.emit("o", &text)?;
            }
        }
        Ok(())
    }

    fn event(&self, number: u64) -> Result<EventRow> {
        let session = self.receipt.session_id();
        let row = self.record.store.events(session, None, number.saturating_sub(1), 1)?.pop();
        row.ok_or_else(|| Error::Tampered(format!("{session} lacks event {number}")))
    }

    fn emit(&mut self, code: &str, data: &str) -> Result<()> {
        write_line(&mut self.out, &(self.now as f64 / 1000.0, code, data))
    }
}

/// A word of a command, with whatever would steer a terminal spelled out.
fn spelled(word: &str) -> String {
    let is_plain = |char: char| char.is_ascii_alphanumeric() || "-_./=:,+@".contains(char);
    if !word.is_empty() && word.chars().all(is_plain) { word.into() } else { format!("{word:?}") }
}
