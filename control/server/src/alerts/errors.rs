//! `error_spike`: many errors, or failed calls to models, in a short time.

use std::collections::VecDeque;
use std::time::SystemTime;

use caged::{Event, EventKind, Session, Source};
use caged_api::narration::duration;

use super::Finding;
use super::rules::{ERRORS, Kind, Rules, WINDOW};
use crate::notifier::Severity;

#[derive(Default)]
pub struct Spikes {
    /// When the errors in the window were: no more than it takes for a spike.
    times: VecDeque<SystemTime>,
    /// A spike is one cause, until a whole window passes without an error.
    is_on: bool,
}

impl Spikes {
    pub fn judge(
        &mut self,
        event: &Event,
        session: &Session,
        name: &str,
        rules: &Rules,
    ) -> Option<Finding> {
        let what = describe(event)?;
        let (threshold, window) = (rules.number(&ERRORS)?, rules.time(&WINDOW)?);
        // A client dates its own events, and must not raise an alert with each by leaping about.
        let time = event.timestamp.min(SystemTime::now()).max(session.started_at);
        let time = self.times.back().map_or(time, |&last| last.max(time));
        self.times.retain(|&earlier| earlier + window > time);
        self.is_on &= !self.times.is_empty();
        if self.is_on {
            self.times.clear();
        }
        self.times.push_back(time);
        let count = self.times.len();
        if self.is_on || (count as f64) < threshold {
            return None;
        }
        self.is_on = true;
        Some(Finding {
            kind: Kind::Errors,
            cause: format!("{} {}", event.session_id, event.sequence),
            severity: Severity::Warning,
            title: format!("{name} keeps failing"),
            message: format!("It had {count} errors within {}. The last: {what}", duration(window)),
            meta: vec![("errors", count.to_string()), ("sequence", event.sequence.to_string())],
            is_about_account: false,
        })
    }
}

/// What went wrong, if anything did.
fn describe(event: &Event) -> Option<String> {
    let data = &event.data;
    let message = data["message"].as_str().unwrap_or("no message");
    match (event.kind, event.source) {
        (EventKind::Error, Source::Client) => Some(format!("a client reported: {message}")),
        (EventKind::Error, _) => Some(message.into()),
        (EventKind::LlmCall, Source::Host) => {
            let status = data["status"].as_u64().filter(|&status| status >= 400);
            let why = data["error"].as_str().map(str::to_owned);
            let why = why.or_else(|| Some(format!("status {}", status?)))?;
            Some(format!("a call to {} failed: {why}", data["host"].as_str()?))
        }
        _ => None,
    }
}
