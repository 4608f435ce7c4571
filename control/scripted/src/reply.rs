//! What a script answers.

use serde_json::Value;

/// Token counts, by kind. Each format's own overlaps are worked out from these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Input that was neither read from the cache nor written to it.
    pub input: u64,
    /// Input read from the cache.
    pub cache_read: u64,
    /// Input written to the cache, for the shorter of the provider's two times.
    pub cache_write: u64,
    /// Input written to the cache, for the longer time.
    pub cache_write_long: u64,
    /// All output, reasoning included.
    pub output: u64,
    /// The part of the output that is reasoning.
    pub reasoning: u64,
}

impl Usage {
    pub(crate) fn written(&self) -> u64 {
        self.cache_write + self.cache_write_long
    }

    pub(crate) fn prompt(&self) -> u64 {
        self.input + self.cache_read + self.written()
    }

    pub(crate) fn total(&self) -> u64 {
        self.prompt() + self.output
    }

    pub(crate) fn visible_output(&self) -> u64 {
        self.output.saturating_sub(self.reasoning)
    }
}

pub(crate) struct ToolCall {
    pub name: String,
    pub input: Value,
}

/// The answer to one model call, in whichever format it was made.
#[derive(Default)]
#[must_use]
pub struct Reply {
    pub(crate) text: String,
    pub(crate) tools: Vec<ToolCall>,
    pub(crate) usage: Usage,
    pub(crate) model: Option<String>,
    pub(crate) error: Option<u16>,
    pub(crate) gzip: bool,
    pub(crate) before_event: Option<Box<dyn FnMut(usize) + Send>>,
    pub(crate) cut_after: Option<usize>,
}

impl Reply {
    /// Says `text`. A stream carries it a word at a time.
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Calls a tool. In Responses, an `input` that is a string makes it a custom tool's call.
    pub fn tool(name: impl Into<String>, input: Value) -> Self {
        Self::default().and_tool(name, input)
    }

    /// Fails with an HTTP status.
    pub fn error(status: u16, message: impl Into<String>) -> Self {
        Self { error: Some(status), ..Self::text(message) }
    }

    /// Calls a tool too.
    pub fn and_tool(mut self, name: impl Into<String>, input: Value) -> Self {
        self.tools.push(ToolCall { name: name.into(), input });
        self
    }

    /// Reports so many tokens of fresh input, and of output.
    pub fn tokens(self, input: u64, output: u64) -> Self {
        self.usage(Usage { input, output, ..Usage::default() })
    }

    /// Reports tokens of every kind.
    pub fn usage(self, usage: Usage) -> Self {
        Self { usage, ..self }
    }

    /// Names another model than the one that was asked for.
    pub fn model(self, model: impl Into<String>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Compresses the body, whatever the request accepts. A stream is flushed after each event.
    pub fn gzip(self) -> Self {
        Self { gzip: true, ..self }
    }

    /// Calls `hold` with each event's number, from 0, before that event is sent. It may block.
    /// A body that is not a stream is one event.
    pub fn before_event(self, hold: impl FnMut(usize) + Send + 'static) -> Self {
        Self { before_event: Some(Box::new(hold)), ..self }
    }

    /// Breaks the response off after so many events. The last of them may be lost with it, unless
    /// [`before_event`](Self::before_event) waits for the client to have them.
    pub fn cut_after(self, events: usize) -> Self {
        Self { cut_after: Some(events), ..self }
    }
}
