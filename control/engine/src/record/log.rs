//! Writes a guest's events, into one session after another.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use caged_notation::Money;
use tokio::sync::Notify;

use super::draft::{BlobKind, Draft, Opening, Stamp};
use super::entry::{Command, End, Entry, Fault, State};
use super::{ClientEvent, Finished, Receipt, Record, SessionStatus, Source, Standing};
use crate::cost::{Level, Limit};
use crate::error::Result;
use crate::trust::Judge;
use crate::util::{blocking, lock};

/// How long events that nobody waits for are gathered into one batch.
const GATHERING: Duration = Duration::from_millis(20);

/// Numbers and chains events at once, and stores them in batches.
pub struct Log {
    record: Arc<Record>,
    draft: Mutex<Draft>,
    /// Held while a batch is stored, so that batches keep their order.
    storing: Mutex<()>,
    unattended: Notify,
}

impl Log {
    /// Starts a session. It exists once its first event is stored.
    pub fn begin(record: Arc<Record>, opening: Opening) -> Result<Self> {
        Ok(Self::new(record, Draft::begin(opening)?))
    }

    /// Goes on from a receipt that has been verified.
    pub(super) fn resume(record: Arc<Record>, receipt: &Receipt) -> Result<Self> {
        Ok(Self::new(record, Draft::resume(receipt)?))
    }

    fn new(record: Arc<Record>, draft: Draft) -> Self {
        Self {
            record,
            draft: Mutex::new(draft),
            storing: Mutex::new(()),
            unattended: Notify::new(),
        }
    }

    /// The current session or, during a sleep, the next.
    #[cfg(test)]
    pub fn session_id(&self) -> String {
        lock(&self.draft).claims.session_id.clone()
    }

    /// The session and the number of its last event, except during a sleep.
    pub fn position(&self) -> Option<(String, u64)> {
        lock(&self.draft).position()
    }

    /// About how much space the session's events take.
    pub fn bytes(&self) -> u64 {
        lock(&self.draft).bytes
    }

    /// How many events are not stored yet.
    pub fn pending(&self) -> usize {
        lock(&self.draft).events.len()
    }

    /// The sandbox's totals at this moment.
    pub fn standing(&self) -> Standing {
        lock(&self.draft).standing()
    }

    /// What its running time costs.
    pub fn per_minute(&self) -> Money {
        lock(&self.draft).clock.per_minute
    }

    /// Charges for the time from now until the session closes.
    pub fn start_clock(&self) {
        lock(&self.draft).clock.start();
    }

    /// Charges for no more time, until the clock is started again.
    pub fn stop_clock(&self) {
        lock(&self.draft).clock.stop();
    }

    /// Records a new budget, and has its receipt state that.
    pub fn set_budget(&self, budget: &Limit) {
        lock(&self.draft).claims.tally.budget = Some(budget.amount);
        self.push_unattended(Source::Host, &Entry::budget(budget, Level::Set), None);
    }

    /// Masks a secret's value in all that is pushed from now on.
    pub fn hide(&self, value: &str) {
        lock(&self.draft).redactor.add(value);
    }

    pub fn with_judge<T>(&self, work: impl FnOnce(&mut Judge) -> T) -> T {
        work(&mut lock(&self.draft).judge)
    }

    /// Adds an event, for the next [`Self::store`]. A closed session takes none.
    pub fn push(&self, source: Source, entry: &Entry) -> Stamp {
        lock(&self.draft).push(source, entry, None)
    }

    /// Adds an event that names `other`, by its number in the session that is current just then.
    pub fn push_naming(
        &self,
        source: Source,
        other: Option<Stamp>,
        entry: impl FnOnce(Option<u64>) -> Entry,
    ) -> Stamp {
        let mut draft = lock(&self.draft);
        let entry = entry(other.and_then(|other| draft.sequence_of(other)));
        draft.push(source, &entry, None)
    }

    /// As [`Self::push_naming`], for an event that also names a blob, by its hash. It is stored soon.
    pub fn push_blob(
        &self,
        (kind, data): (BlobKind, &[u8]),
        other: Option<Stamp>,
        entry: impl FnOnce(Option<u64>, String) -> Entry,
    ) {
        let mut draft = lock(&self.draft);
        if let Some(hash) = draft.keep(kind, data) {
            let entry = entry(other.and_then(|other| draft.sequence_of(other)), hash);
            draft.push(Source::Guest, &entry, None);
        }
        self.unattended.notify_one();
    }

    /// Adds an event of the host's, with the hash of its blob if it has one and that is kept.
    pub fn push_with(
        &self,
        blob: Option<(BlobKind, &[u8])>,
        duration: Option<Duration>,
        entry: impl FnOnce(Option<String>) -> Entry,
    ) {
        let mut draft = lock(&self.draft);
        let entry = entry(blob.and_then(|(kind, data)| draft.keep(kind, data)));
        draft.push(Source::Host, &entry, duration);
        self.unattended.notify_one();
    }

    /// Adds the end of the command that `start` began.
    pub fn push_end(&self, source: Source, start: Stamp, end: End) {
        let mut draft = lock(&self.draft);
        if let Some(sequence) = draft.finish(start) {
            let entry = Entry::Command(Command::End(End { start: sequence, ..end }));
            draft.push(source, &entry, Some(Instant::now() - start.at));
        }
    }

    pub fn push_fault(&self, source: Source, code: Fault, message: String) {
        self.push_unattended(source, &Entry::Error { code, message, console: None }, None);
    }

    /// Charges a call to a model, and adds its events. Store them next.
    pub fn push_call(&self, finished: Finished) {
        lock(&self.draft).push_call(finished);
    }

    pub fn push_client(&self, events: &[ClientEvent]) {
        let mut draft = lock(&self.draft);
        events.iter().for_each(|event| draft.push_client(event));
    }

    /// Adds an event for a caller that cannot wait for it to be stored.
    pub fn push_unattended(&self, source: Source, entry: &Entry, duration: Option<Duration>) {
        lock(&self.draft).push(source, entry, duration);
        self.unattended.notify_one();
    }

    /// Returns when such events are due to be stored. If it is cancelled, store them at once.
    pub async fn unattended(&self) {
        self.unattended.notified().await;
        tokio::time::sleep(GATHERING).await;
    }

    /// Returns once every event pushed so far is in the database, or waits for the next session.
    pub async fn store(self: &Arc<Self>) -> Result<()> {
        if lock(&self.draft).events.is_empty() {
            return Ok(());
        }
        let log = Arc::clone(self);
        blocking(move || log.store_blocking()).await
    }

    pub fn store_blocking(&self) -> Result<()> {
        let _storing = lock(&self.storing);
        lock(&self.draft).charge_running_time(false);
        let Some(batch) = lock(&self.draft).batch() else { return self.store_asleep() };
        self.record.append(&batch)?;
        // Until here the batch counts as pending: for other callers, and in case of failure.
        lock(&self.draft).stored(&batch);
        Ok(())
    }

    /// A call that ends during a sleep gets a session of its own, since no wake may ever come.
    fn store_asleep(&self) -> Result<()> {
        let mut draft = lock(&self.draft);
        let Some(own) = draft.for_late_calls() else { return Ok(()) };
        *draft = self.close_for_sleep(own, None)?;
        Ok(())
    }

    /// Brings the stored totals up to this second, if they are not.
    pub fn store_running_time(&self) -> Result<()> {
        lock(&self.draft).charge_running_time(false);
        if lock(&self.draft).charges.is_empty() { Ok(()) } else { self.store_blocking() }
    }

    /// Stores what is pending under the final receipt.
    pub fn close(&self, status: SessionStatus) -> Result<()> {
        lock(&self.draft).close(status);
        self.store_blocking()
    }

    /// Closes the session for a sleep. What is pushed from now on waits for [`Self::reopen`].
    pub fn suspend(&self, reason: Option<String>) -> Result<()> {
        let (_storing, mut draft) = (lock(&self.storing), lock(&self.draft));
        // On a failure the session goes on, so the work is done on a copy.
        *draft = self.close_for_sleep(draft.clone(), reason)?;
        Ok(())
    }

    /// Stores the end of a session, and returns the next.
    fn close_for_sleep(&self, mut last: Draft, reason: Option<String>) -> Result<Draft> {
        last.push(Source::Host, &Entry::state(State::Paused, reason), None);
        last.close(SessionStatus::Completed);
        let session = &last.claims.session_id;
        let next = last.successor(|sequence| {
            let pending = last.events.iter().find(|row| row.sequence.cast_unsigned() == sequence);
            let stored = || Ok(self.record.store.events(session, None, sequence - 1, 1)?.pop());
            pending.cloned().map_or_else(stored, |row| Ok(Some(row)))
        })?;
        last.batch().map_or(Ok(()), |batch| self.record.append(&batch))?;
        Ok(next)
    }

    /// Opens the session that follows a sleep, if there was one. Store it next.
    pub fn reopen(&self) {
        lock(&self.draft).open();
    }
}
