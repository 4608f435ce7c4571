//! What a notification says, whatever its channel.

use std::collections::BTreeMap;

use caged_api::narration::printable;
use serde::{Deserialize, Serialize};

use crate::database::{stored_as_json, stored_by_name};

/// Escaped and put together, these stay within what Slack and Discord take.
const MAX_TITLE_CHARS: usize = 140;
const MAX_MESSAGE_CHARS: usize = 550;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

stored_by_name!(Severity "severity" { Info = "info", Warning = "warning", Critical = "critical" });

/// This is a stored format, and a webhook's body: only add to it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    #[serde(rename = "type")]
    pub kind: String,
    pub severity: Severity,
    title: String,
    message: String,
    /// Ids and figures, for programs.
    pub data: BTreeMap<String, String>,
}

stored_as_json!(Notice);

impl Notice {
    /// The text may be a guest's. Each part becomes one short line with nothing hidden in it.
    pub fn new(kind: &str, severity: Severity, title: &str, message: &str) -> Self {
        Self {
            kind: kind.into(),
            severity,
            title: one_line(title, MAX_TITLE_CHARS),
            message: one_line(message, MAX_MESSAGE_CHARS),
            data: BTreeMap::new(),
        }
    }

    pub fn title(&self) -> &str {
        &self.title
    }

    pub fn message(&self) -> &str {
        &self.message
    }
}

pub fn one_line(text: &str, max_chars: usize) -> String {
    let text = printable(&text.chars().take(max_chars + 1).collect::<String>());
    match text.chars().nth(max_chars) {
        Some(_) => text.chars().take(max_chars - 1).chain(['…']).collect(),
        None => text,
    }
}
