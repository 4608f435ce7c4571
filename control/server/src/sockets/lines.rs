//! Holds what an agent types into a terminal until a line is whole, and has passed the gate.

use std::sync::Mutex;

use caged::{Error, Toolbox};
use caged_common::lock;
use serde_json::json;

const MAX_HELD: usize = 128 << 10;

/// Ctrl-C, Ctrl-D and Ctrl-Z, which pass alone.
const SIGNALS: [&str; 3] = ["\x03", "\x04", "\x1a"];

pub struct GatedLines {
    tools: Toolbox,
    held: Mutex<String>,
}

impl GatedLines {
    pub fn new(tools: Toolbox) -> Self {
        Self { tools, held: Mutex::default() }
    }

    /// Returns what may be typed now, if anything may.
    pub async fn pass(&self, keys: String) -> Result<Option<String>, Error> {
        if SIGNALS.contains(&keys.as_str()) {
            lock(&self.held).clear();
            return Ok(Some(keys));
        }
        let Some(lines) = self.whole_lines(&keys)? else { return Ok(None) };
        let call = json!({ "command": lines.trim_end() });
        self.tools.guard("terminal_exec", call, async { Ok(Some(lines)) }, |_| true).await
    }

    fn whole_lines(&self, keys: &str) -> Result<Option<String>, Error> {
        let mut held = lock(&self.held);
        // With keys that edit or recall a line, the gate would not see what runs.
        if keys.contains(|key: char| key.is_control() && !"\t\n\r".contains(key)) {
            return Err(Error::Forbidden("an agent's key may type only plain lines".into()));
        }
        if held.len() + keys.len() > MAX_HELD {
            return Err(Error::TooLarge(
                "the line is too long; write a script, and run that".into(),
            ));
        }
        *held += &keys.replace('\r', "\n");
        let mut ends = held.rmatch_indices('\n').map(|(end, _)| end);
        let end = ends.find(|&end| !held[..end].ends_with('\\'));
        Ok(end.map(|end| held.drain(..=end).collect()))
    }
}
