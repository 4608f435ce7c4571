//! `agent_stuck`: an agent has stopped calling its model, and has not ended. It may hang in a tool,
//! or wait for an answer that nobody gives.

use std::collections::BTreeMap;
use std::time::SystemTime;

use caged::{Engine, Event, EventKind, Session, Source};
use caged_api::narration::duration;
use serde_json::Value;

use super::rules::{IDLE, Kind, Rules};
use super::{Finding, PAGE, Result};
use crate::notifier::Severity;

#[derive(Default)]
pub struct Silence {
    /// The number and the time of the last call to a model, until the silence after it is judged.
    last_call: Option<(u64, SystemTime)>,
    /// The programs that the host started and that still run, by their starts, as of `read`. This
    /// is only brought up to date once a silence is long.
    running: BTreeMap<u64, String>,
    read: u64,
}

impl Silence {
    pub fn note(&mut self, event: &Event) {
        if event.kind == EventKind::LlmCall {
            self.last_call = Some((event.sequence, event.timestamp.min(SystemTime::now())));
        }
    }

    pub async fn judge(
        &mut self,
        engine: &Engine,
        session: &Session,
        name: &str,
        rules: &Rules,
    ) -> Result<Option<Finding>> {
        let Some(((call, time), patience)) = self.last_call.zip(rules.time(&IDLE)) else {
            return Ok(None);
        };
        let silence = time.elapsed().unwrap_or_default();
        if session.ended_at.is_some()
            || silence < patience
            || !self.read_on(engine, session).await?
        {
            return Ok(None);
        }
        self.last_call = None;
        Ok(self.running.range(..call).next_back().map(|(_, program)| Finding {
            kind: Kind::Stuck,
            cause: format!("{} {call}", session.id),
            severity: Severity::Warning,
            title: format!("The agent in {name} seems stuck"),
            message: format!(
                "It has called no model for {}, and this still runs: {program}",
                duration(silence)
            ),
            meta: vec![("idle_seconds", silence.as_secs().to_string())],
            is_about_account: false,
        }))
    }

    /// Reads some pages of commands. Returns whether that was all.
    async fn read_on(&mut self, engine: &Engine, session: &Session) -> Result<bool> {
        for _ in 0..10 {
            let page =
                engine.events_of_kind(&session.id, EventKind::Command, self.read, PAGE).await?;
            self.read = page.last().map_or(session.event_count, |last| last.sequence);
            for Event { source, sequence, data, .. } in page {
                match (source, data["start"].as_u64()) {
                    (Source::Client, _) => {}
                    (_, Some(start)) => drop(self.running.remove(&start)),
                    (Source::Host, None) => {
                        self.running.extend(agent_line(&data).map(|line| (sequence, line)));
                    }
                    _ => {}
                }
            }
            if self.read >= session.event_count {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// How a command's line starts, unless it is a service or a terminal's shell, which never end.
fn agent_line(start: &Value) -> Option<String> {
    let is_shell = start["argv"][2].as_str().is_some_and(|line| line.ends_with(r#"sh)" -l"#));
    let argv = start["argv"].as_array().filter(|_| start["argv"][3] != "service" && !is_shell)?;
    let words = argv.iter().filter_map(Value::as_str);
    Some(
        words
            .flat_map(|word| word.chars().chain([' ']))
            .take(120)
            .collect::<String>()
            .trim()
            .into(),
    )
}
