use std::sync::Arc;
use std::time::Duration;

use caged_meter::Call;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::record::entry::{Command, End, Entry, Shown, Start};
use crate::record::{
    BlobKind, ClientEvent, EventKind, Finished, Log, Opening, SessionStatus, Source, Stamp,
};

struct Fixture {
    record: Arc<Record>,
    log: Log,
    _home: TempDir,
}

impl Fixture {
    fn empty() -> Self {
        let home = TempDir::new().unwrap();
        let record = Arc::new(Record::open(home.path()).unwrap());
        let opening = Opening { sandbox_id: "cage_1".into(), ..Opening::default() };
        Self { log: Log::begin(Arc::clone(&record), opening).unwrap(), record, _home: home }
    }

    /// A terminal, two calls that share a piece of their prompts, and a client's odd event.
    fn closed() -> Self {
        let fixture = Self::empty();
        let shell = fixture.start(&["sh"]);
        fixture.show(shell, 80, &[(5, "é".as_bytes())]);
        for prompt in [&[r#"{"system":"a"}"#][..], &[r#"{"system":"a"}"#, r#"{"message":"b"}"#]] {
            let prompt = prompt.iter().map(|&piece| piece.to_owned()).collect();
            let call = Call { prompt, ..Call::default() };
            let (host, duration) = ("model.test".into(), Duration::from_micros(1500));
            fixture.log.push_call(Finished {
                call,
                host,
                latency: None,
                duration,
                keep_prompt: true,
            });
        }
        let data = json!({ "blob": "none", "é": 1.0 }).as_object().unwrap().clone();
        let duration = Some(Duration::from_nanos(u64::MAX));
        fixture
            .log
            .push_client(&[ClientEvent { duration, ..ClientEvent::new(EventKind::LlmCall, data) }]);
        fixture.log.close(SessionStatus::Completed).unwrap();
        fixture
    }

    fn start(&self, argv: &[&str]) -> Stamp {
        let argv = Some(argv.iter().map(|&word| word.to_owned()).collect());
        self.log
            .push(Source::Host, &Entry::Command(Command::Start(Start { argv, ..Start::default() })))
    }

    fn show(&self, start: Stamp, cols: u16, pieces: &[(u128, &[u8])]) {
        let data: Vec<u8> = pieces.iter().flat_map(|piece| piece.1).copied().collect();
        let timing = pieces.iter().map(|&(at, piece)| (at, piece.len())).collect();
        self.log.push_blob((BlobKind::Terminal, &data), Some(start), |command, blob| {
            let size = data.len();
            Entry::Command(Command::Output(Shown { command, rows: 9, cols, blob, size, timing }))
        });
    }

    fn export(&self, format: ExportFormat) -> String {
        let mut out = Vec::new();
        self.record.export(&self.log.session_id(), format, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    fn verify(&self, export: impl AsRef<[u8]>) -> Result<Receipt> {
        verify_export(export.as_ref(), &self.record.public_key())
    }

    #[track_caller]
    fn assert_caught(&self, export: &str, expected: &str) {
        match self.verify(export) {
            Err(Error::Tampered(message)) => assert!(message.contains(expected), "{message}"),
            other => panic!("not caught: {other:?}"),
        }
    }
}

#[test]
fn an_export_has_the_events_as_they_are_read_and_each_blob_once() {
    let fixture = Fixture::closed();
    let (session, export) = (fixture.log.session_id(), fixture.export(ExportFormat::JsonLines));
    assert_eq!(fixture.verify(&export).unwrap(), fixture.record.receipt(&session).unwrap());
    let lines = export.lines().skip(1).map(|line| line.parse::<Value>().unwrap());
    let (blobs, events): (Vec<_>, Vec<_>) = lines.partition(|line| line["base64"].is_string());
    let read = json!(fixture.record.events(&session, None, 0, 4).unwrap());
    assert_eq!((json!(events[..4]), events.len(), blobs.len()), (read, 5, 5));
}

#[test]
fn an_export_verifies_as_windows_saves_it() {
    let fixture = Fixture::closed();
    let export = fixture.export(ExportFormat::JsonLines);
    let saved = format!("\u{feff}{}\r\n", export.replace('\n', "\r\n"));
    let utf16: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [saved.as_bytes(), &utf16, export.trim_end().as_bytes()] {
        assert_eq!(fixture.verify(bytes).unwrap().event_count(), 5);
    }
}

#[test]
fn no_byte_of_an_export_can_change_and_no_line_go_move_or_come_twice() {
    let fixture = Fixture::closed();
    let export = fixture.export(ExportFormat::JsonLines);
    for at in 0..export.len() {
        let mut bytes = export.clone().into_bytes();
        bytes[at] ^= 1;
        assert!(fixture.verify(&bytes).is_err(), "{}", String::from_utf8_lossy(&bytes[..=at]));
    }
    let lines: Vec<_> = export.lines().collect();
    for at in 1..lines.len() {
        let (mut without, mut twice, mut moved) = (lines.clone(), lines.clone(), lines.clone());
        without.remove(at);
        twice.insert(at, lines[at]);
        moved.swap(at, at - 1);
        for changed in [without, twice, moved, lines[..at].to_vec()] {
            assert!(fixture.verify(changed.join("\n")).is_err(), "line {at}");
        }
    }
}

#[test]
fn what_was_changed_is_named() {
    let fixture = Fixture::closed();
    let export = fixture.export(ExportFormat::JsonLines);
    for (old, new, expected) in [
        (r#"["sh"]"#, r#"["ls"]"#, "line 2 has event 1 altered"),
        (r#""w6k=""#, r#""w6g=""#, "line 4 has the blob of event 2 altered"),
        (r#""trust_score":100"#, r#""trust_score":99"#, "its receipt was altered"),
        (r#""sequence":1,"#, r#""sequence":1,"approved":true,"#, "line 2 is not event 1"),
        (r#"Z","duration_ms""#, r#"999Z","duration_ms""#, "line 2 is not event 1"),
        (":1.500,", ":1.5004,", "is not event 3"),
    ] {
        fixture.assert_caught(&export.replacen(old, new, 1), expected);
    }
    let newer = fixture.verify(export.replace(r#""caged_export":1"#, r#""caged_export":2,"a":1"#));
    assert!(newer.unwrap_err().to_string().contains("upgrade"));
    assert!(fixture.verify("").unwrap_err().to_string().contains("caged export"));
}

#[test]
fn another_installations_export_verifies_only_with_its_key() {
    let (ours, theirs) = (Fixture::empty(), Fixture::closed());
    let (export, key) = (theirs.export(ExportFormat::JsonLines), theirs.record.public_key());
    ours.assert_caught(&export, &format!("names the key {key}"));
    ours.assert_caught(&export.replace(&key, &ours.record.public_key()), "receipt was altered");
    assert_eq!(verify_export(export.as_bytes(), &key.to_uppercase()).unwrap().event_count(), 5);
    assert!(matches!(verify_export(export.as_bytes(), "abc"), Err(Error::Invalid(_))));
}

#[test]
fn a_cast_plays_each_command_in_turn_with_whole_characters() {
    let fixture = Fixture::empty();
    let (first, second) = (fixture.start(&["sh"]), fixture.start(&["vi", "a\x1b[2J\u{202e}"]));
    fixture.show(first, 50, &[(10, b"a\xc3")]);
    fixture.show(second, 60, &[(20, b"other")]);
    fixture.show(first, 50, &[(60_000, b"\xa9"), (61_000, b"\xff")]);
    let piped = fixture.start(&["false"]);
    fixture.log.push_end(Source::Guest, piped, End { exit_code: Some(1), ..End::default() });
    fixture.log.store_blocking().unwrap();

    let cast = fixture.export(ExportFormat::Cast);
    let (header, frames) = cast.split_once('\n').unwrap();
    let header: Value = header.parse().unwrap();
    assert_eq!([&header["version"], &header["width"], &header["height"]], [2, 50, 9]);
    let frames: Vec<(f64, String, String)> =
        frames.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(frames.is_sorted_by(|a, b| a.0 <= b.0));
    assert_eq!(((frames[4].0 - frames[2].0) * 1000.0).round(), 60_990.0);
    let is_ours = |data: &str| data.starts_with('\x1b');
    let told = frames.iter().filter(|it| !is_ours(&it.2)).map(|it| format!("{} {}", it.1, it.2));
    let vi = r#"m vi "a\u{1b}[2J\u{202e}""#;
    let expected = ["m sh", "o a", "o é", "o \u{fffd}", vi, "r 60x9", "o other", "m false"];
    assert_eq!(told.collect::<Vec<_>>(), expected);
    assert!(frames.last().unwrap().2.contains("exit 1; no output on a terminal"));
}
