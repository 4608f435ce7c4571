use rusqlite::Connection;
use tempfile::TempDir;

use super::*;

/// A session of five events, and a second connection to tamper with it.
struct Fixture {
    record: Arc<Record>,
    log: Log,
    database: Connection,
    home: TempDir,
}

fn note(log: &Log, message: &str) {
    let message = message.to_owned();
    log.push(Source::Guest, &Entry::Error { code: Fault::RecordingLoss, message, console: None });
}

fn opening(sandbox_id: &str) -> Opening {
    Opening { sandbox_id: sandbox_id.into(), name: Some("demo".into()), ..Opening::default() }
}

impl Fixture {
    fn active() -> Self {
        let home = TempDir::new().unwrap();
        let record = Arc::new(Record::open(home.path()).unwrap());
        let log = Log::begin(Arc::clone(&record), opening("cage_1")).unwrap();
        ["a", "b", "c", "d", "e"].iter().for_each(|message| note(&log, message));
        log.store_blocking().unwrap();
        let database = Connection::open(home.path().join("caged.db")).unwrap();
        Self { record, log, database, home }
    }

    fn closed() -> Self {
        let fixture = Self::active();
        fixture.log.close(SessionStatus::Completed).unwrap();
        fixture
    }

    fn receipt(&self) -> Receipt {
        self.record.receipt(&self.log.session_id()).unwrap()
    }

    fn tamper(&self, sql: &str) {
        self.database.execute_batch(sql).unwrap();
    }

    /// Recomputes every hash, as someone who knows the format would. Returns the new head.
    fn rebuild_chain(&self) -> String {
        let mut head = chain::ORIGIN;
        for event in self.record.store.events(&self.log.session_id(), None, 0, 100).unwrap() {
            head = chain::link(&head, &self.log.session_id(), &event);
            let sql = "UPDATE events SET hash = ? WHERE sequence = ?";
            self.database.execute(sql, (head, event.sequence)).unwrap();
        }
        hex::encode(head)
    }

    #[track_caller]
    fn assert_caught(&self, kept: Option<&Receipt>, expected: &str) {
        match self.record.verify(&self.log.session_id(), kept) {
            Err(Error::Tampered(message)) => assert!(message.contains(expected), "{message}"),
            other => panic!("not caught: {other:?}"),
        }
    }
}

#[test]
fn an_untouched_session_verifies_with_a_receipt_that_went_through_json() {
    let fixture = Fixture::closed();
    let id = &fixture.log.session_id();
    let json = serde_json::to_string_pretty(&fixture.record.receipt(id).unwrap()).unwrap();
    let receipt = fixture.record.verify(id, Some(&json.parse().unwrap())).unwrap();
    assert_eq!(receipt.event_count(), 5);
    assert_eq!(receipt.head_hash(), fixture.record.events(id, None, 4, 1).unwrap()[0].id);
}

#[test]
fn a_change_to_any_column_of_an_event_is_caught() {
    for change in
        ["data = '{}'", "source = 'host'", "type = 'command'", "timestamp = 1", "duration = 0"]
    {
        let fixture = Fixture::closed();
        fixture.tamper(&format!("UPDATE events SET {change} WHERE sequence = 3"));
        fixture.assert_caught(None, "event 3 was altered");
    }
}

#[test]
fn a_gap_is_caught() {
    let fixture = Fixture::closed();
    fixture.tamper("DELETE FROM events WHERE sequence = 2");
    fixture.assert_caught(None, "event 2 is missing");
}

#[test]
fn a_cut_tail_is_caught() {
    let fixture = Fixture::closed();
    fixture.tamper("DELETE FROM events WHERE sequence > 3");
    fixture.assert_caught(None, "ends after event 3, of 5");
}

#[test]
fn an_added_event_is_caught_even_in_an_active_session() {
    let fixture = Fixture::active();
    fixture.tamper(
        "INSERT INTO events SELECT session, 6, type, source, timestamp, duration, data, hash
        FROM events WHERE sequence = 5",
    );
    fixture.assert_caught(None, "events were added");
}

#[test]
fn a_rebuilt_chain_is_caught_with_or_without_a_new_head() {
    let fixture = Fixture::closed();
    fixture.tamper("UPDATE events SET data = '{}' WHERE sequence = 2");
    let head = fixture.rebuild_chain();
    fixture.assert_caught(None, "chain was rebuilt");
    fixture.tamper(&format!(
        "UPDATE sessions SET receipt = json_set(receipt, '$.head_hash', '{head}')"
    ));
    fixture.assert_caught(None, "receipt was altered");
}

#[test]
fn a_receipt_signed_with_a_strangers_key_is_caught() {
    let fixture = Fixture::closed();
    let elsewhere = TempDir::new().unwrap();
    let claims = fixture.record.receipt(&fixture.log.session_id()).unwrap().claims;
    let forged = Receipt::sign(claims, &Key::open(elsewhere.path()).unwrap()).unwrap();
    fixture.record.store.append(&[], &[], &[], &forged).unwrap();
    fixture.assert_caught(None, "another key");
}

#[test]
fn a_renamed_session_is_caught() {
    let fixture = Fixture::closed();
    fixture.tamper("UPDATE sessions SET name = 'other'");
    fixture.assert_caught(None, "not the signed one");
}

#[test]
fn a_kept_receipt_catches_a_rollback_and_a_deletion() {
    let fixture = Fixture::active();
    let older = fixture.receipt();
    note(&fixture.log, "f");
    fixture.log.close(SessionStatus::Completed).unwrap();
    let kept = fixture.receipt();
    fixture.tamper("DELETE FROM events WHERE sequence = 6");
    fixture.record.store.append(&[], &[], &[], &older).unwrap();
    fixture.assert_caught(Some(&kept), "older copy");
    fixture.tamper("DELETE FROM events; DELETE FROM sessions");
    fixture.assert_caught(Some(&kept), "not in the record");
}

#[test]
fn a_kept_receipt_catches_an_event_that_was_added_with_the_key() {
    let fixture = Fixture::active();
    let before = fixture.receipt();
    fixture.log.close(SessionStatus::Completed).unwrap();
    let kept = fixture.receipt();
    let forger = Log::resume(Arc::clone(&fixture.record), &before).unwrap();
    note(&forger, "forged");
    forger.close(SessionStatus::Completed).unwrap();
    fixture.assert_caught(Some(&kept), "changed after");
}

#[test]
fn a_damaged_receipt_does_not_hide_its_session_or_the_others() {
    let fixture = Fixture::closed();
    fixture.tamper("UPDATE sessions SET receipt = '{'");
    let listed = fixture.record.sessions(&Scope::default(), 0, 10).unwrap();
    assert_eq!((listed.len(), listed[0].status), (1, SessionStatus::Failed));
    fixture.assert_caught(None, "unreadable");
}

#[test]
fn recovery_closes_a_crashed_session_so_that_it_verifies() {
    let fixture = Fixture::active();
    fixture.record.close_abandoned(&fixture.log.session_id(), State::Destroyed).unwrap();
    let receipt = fixture.record.verify(&fixture.log.session_id(), None).unwrap();
    assert_eq!((receipt.status(), receipt.event_count()), (SessionStatus::Failed, 7));
}

#[test]
fn recovery_does_not_sign_a_cut_session_that_poses_as_crashed() {
    let fixture = Fixture::closed();
    fixture.tamper("DELETE FROM events WHERE sequence > 3; UPDATE sessions SET status = 'active'");
    fixture.record.close_abandoned(&fixture.log.session_id(), State::Destroyed).unwrap();
    fixture.assert_caught(None, "ends after event 3");
}

fn keep(log: &Log, text: &str) {
    log.push_blob((BlobKind::File, text.as_bytes()), None, |command, blob| {
        let operation = entry::Operation::Content { blob, size: text.len() };
        Entry::File(entry::FileOp { operation, path: "/a".into(), pid: None, command })
    });
}

#[test]
fn an_altered_or_missing_blob_is_caught() {
    let fixture = Fixture::active();
    keep(&fixture.log, "text");
    fixture.log.close(SessionStatus::Completed).unwrap();
    fixture.tamper("UPDATE blobs SET data = x'00'");
    fixture.assert_caught(None, "was altered");
    fixture.tamper("DELETE FROM blobs");
    fixture.assert_caught(None, "blob of event 6 is missing");
}

#[test]
fn a_blob_is_stored_once_and_goes_with_the_last_session_that_names_it() {
    let fixture = Fixture::active();
    let count = |table| {
        let sql = format!("SELECT count(*) FROM {table}");
        fixture.database.query_one(&sql, [], |row| row.get::<_, i64>(0)).unwrap()
    };
    let second = Log::begin(Arc::clone(&fixture.record), opening("cage_2")).unwrap();
    for (log, text) in [(&fixture.log, "both"), (&fixture.log, "own"), (&second, "both")] {
        keep(log, text);
        log.store_blocking().unwrap();
    }
    assert_eq!(count("blobs"), 2);

    fixture.log.close(SessionStatus::Completed).unwrap();
    let delete =
        || fixture.record.store.delete_old_session(&Scope::default(), jiff::Timestamp::MAX);
    assert_eq!([delete().unwrap(), delete().unwrap()], [true, false]);
    assert_eq!([count("blobs"), count("events"), count("sessions")], [1, 1, 1]);
    fixture.record.verify(&second.session_id(), None).unwrap();
}

#[test]
fn a_session_after_a_sleep_repeats_the_starts_that_it_names() {
    let Fixture { record, log, .. } = &Fixture::active();
    let start = |parent| {
        let entry =
            |parent| Entry::Command(Command::Start(entry::Start { parent, ..Default::default() }));
        log.push_naming(Source::Guest, parent, entry)
    };
    let (ended, shell) = (start(None), start(None));
    let (child, orphan) = (start(Some(shell)), start(Some(ended)));
    log.push_end(Source::Guest, ended, End::default());
    let first = log.session_id();
    log.suspend(None).unwrap();
    log.push_end(Source::Guest, child, End::default());
    log.store_blocking().unwrap();
    assert_eq!(record.sessions_of("cage_1").unwrap().len(), 1);

    log.reopen();
    log.push_end(Source::Guest, orphan, End::default());
    // As its terminal's last output does, this follows its end.
    start(Some(orphan));
    log.close(SessionStatus::Completed).unwrap();
    let events = record.events(&log.session_id(), None, 1, 100).unwrap();
    let links: Vec<_> = events
        .iter()
        .map(|event| format!("{} {}", event.data["parent"], event.data["start"]))
        .collect();
    assert_eq!(links, ["null null", "2 null", "null null", "null 3", "null 4", "4 null"]);
    for session in [first, log.session_id()] {
        assert_eq!(record.verify(&session, None).unwrap().status(), SessionStatus::Completed);
    }
}

#[test]
fn a_newer_database_is_refused_untouched() {
    let fixture = Fixture::closed();
    fixture.tamper("PRAGMA user_version = 99");
    assert!(matches!(Record::open(fixture.home.path()), Err(Error::Unsupported(_))));
    let version = fixture.database.pragma_query_value(None, "user_version", |row| row.get(0));
    assert_eq!(version, Ok(99));
}
