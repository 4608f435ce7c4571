//! What the record keeps of a call, also of one that is under way when its guest ends.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

use super::Toolbox;
use crate::record::entry::{Entry, Outcome, ToolUse};
use crate::record::{BlobKind, Log};
use crate::util::lock;

/// Longer or deeper arguments go to a blob. Readers of the record limit how deep their JSON is.
const MAX_INLINE: usize = 16 << 10;
const MAX_INLINE_DEPTH: usize = 32;
const MAX_NAME: usize = 128;

/// A call's event, as far as it is known.
#[derive(Clone)]
pub struct Draft {
    pub event: ToolUse,
    long_arguments: Option<Arc<str>>,
    began: Instant,
}

impl Draft {
    /// It has no `arguments` if the sandbox keeps no prompts.
    pub fn new(toolbox: &Toolbox, tool: &str, arguments: Option<&Value>) -> Self {
        let text = arguments.map(Value::to_string);
        let is_short = text.as_ref().is_some_and(|text| text.len() <= MAX_INLINE);
        let arguments = arguments.filter(|it| is_short && is_within(it, MAX_INLINE_DEPTH)).cloned();
        let long_arguments = text.filter(|_| arguments.is_none()).map(Arc::from);
        let event = ToolUse {
            tool: tool[..tool.floor_char_boundary(MAX_NAME)].into(),
            arguments,
            blob: None,
            via: toolbox.via,
            caller: toolbox.caller.clone(),
            verdict: None,
            policy: None,
            rule: None,
            approval: None,
            outcome: Outcome::Cancelled,
            output: None,
            reads: None,
        };
        Self { event, long_arguments, began: Instant::now() }
    }

    pub fn record(self, log: &Log, outcome: Outcome) {
        let Self { event, long_arguments, began } = self;
        let blob = long_arguments.as_ref().map(|text| (BlobKind::Prompt, text.as_bytes()));
        let duration = (outcome != Outcome::Waiting).then(|| began.elapsed());
        log.push_with(blob, duration, |blob| Entry::ToolUse(ToolUse { blob, outcome, ..event }));
    }
}

fn is_within(value: &Value, depth: usize) -> bool {
    let fits = |inner| depth > 0 && is_within(inner, depth - 1);
    match value {
        Value::Array(items) => items.iter().all(fits),
        Value::Object(fields) => fields.values().all(fits),
        _ => true,
    }
}

/// The calls that wait or run, by number. They learn of their guest's end only after its record
/// has closed.
#[derive(Default)]
pub struct OpenCalls(Mutex<BTreeMap<u64, Draft>>);

impl OpenCalls {
    pub(super) fn keep(&self, number: u64, draft: Draft) {
        lock(&self.0).insert(number, draft);
    }

    pub(super) fn forget(&self, number: u64) {
        lock(&self.0).remove(&number);
    }

    pub fn record_as_cancelled(&self, log: &Log) {
        let open = std::mem::take(&mut *lock(&self.0));
        open.into_values().for_each(|draft| draft.record(log, Outcome::Cancelled));
    }
}
