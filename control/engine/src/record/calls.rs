//! Calls to models, as the record keeps them.
//!
//! Each turn of an agent repeats all earlier ones. So every piece of a prompt is a blob of its own,
//! and an event's blob only lists them.

use std::time::Duration;

use caged_meter::{Basis, Call};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::draft::{BlobKind, Draft};
use super::entry::{Entry, LlmCall, ToolCall};
use super::{EventKind, Record, Source};
use crate::Usage;
use crate::error::{Error, Result};

/// Longer arguments are only in the reply.
const MAX_ARGUMENTS_LEN: usize = 16 << 10;

/// What was sent to a model, and what it answered.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Conversation {
    /// The request's settings, tools, instructions and messages, each an object of its own.
    pub prompt: Vec<Value>,
    /// The reply, in the provider's format for one that is not streamed.
    pub reply: Value,
}

/// The blob that an `llm_call` names. This is a stored format: only add to it.
#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub prompt: Vec<String>,
    reply: Value,
}

/// A call that is over, and what only the host knows of it.
pub struct Finished {
    pub call: Call,
    pub host: String,
    pub latency: Option<Duration>,
    pub duration: Duration,
    pub keep_prompt: bool,
}

impl Draft {
    pub fn push_call(&mut self, finished: Finished) {
        let Finished { call, host, latency, duration, keep_prompt } = finished;
        let blob = keep_prompt.then(|| self.keep_conversation(&call.prompt, call.reply)).flatten();
        let usage = Usage {
            llm_calls: 1,
            tokens_in: call.tokens.prompt(),
            tokens_out: call.tokens.output,
            llm_cost: call.cost,
            ..Usage::default()
        };
        // A name that no provider has served is whatever the guest made up.
        let served = call.model.clone().filter(|_| usage.tokens_in > 0 || usage.tokens_out > 0);
        self.claims.tally.estimated_calls += u64::from(call.estimated);
        self.claims.tally.fallback_calls +=
            u64::from(call.basis == Basis::Fallback && served.is_some());
        self.charge(served, usage);

        let entry = Entry::LlmCall(LlmCall {
            host,
            model: call.model,
            status: call.status,
            streamed: call.streamed,
            tokens_in: usage.tokens_in,
            tokens_out: usage.tokens_out,
            tokens: call.tokens,
            web_searches: call.web_searches,
            cost: call.cost.as_dollars(),
            cost_picos: call.cost,
            basis: call.basis,
            estimated: call.estimated,
            latency_ms: latency.map(|time| time.as_micros() as f64 / 1000.0),
            error: call.error,
            blob,
        });
        let llm_call = self.push(Source::Host, &entry, Some(duration)).place.1;
        for tool in call.tool_calls {
            let fits = |arguments: &Value| arguments.to_string().len() <= MAX_ARGUMENTS_LEN;
            let entry = Entry::ToolCall(ToolCall {
                tool: tool.name,
                call_id: tool.id,
                arguments: Some(tool.arguments).filter(|it| keep_prompt && fits(it)),
                by_provider: tool.by_provider,
                llm_call,
            });
            self.push(Source::Host, &entry, None);
        }
    }

    fn keep_conversation(&mut self, prompt: &[String], reply: Value) -> Option<String> {
        let prompt = prompt.iter().map(|piece| self.keep(BlobKind::Prompt, piece.as_bytes()));
        let manifest = Manifest { prompt: prompt.collect::<Option<_>>()?, reply };
        self.keep(BlobKind::Prompt, &serde_json::to_vec(&manifest).ok()?)
    }
}

impl Record {
    pub(crate) fn conversation(&self, session: &str, sequence: u64) -> Result<Conversation> {
        let event = self.events(session, None, sequence.saturating_sub(1), 1)?.pop();
        let is_call = |event: &super::Event| {
            (event.sequence, event.kind, event.source)
                == (sequence, EventKind::LlmCall, Source::Host)
        };
        let event = event.filter(is_call).ok_or_else(|| {
            Error::NotFound(format!("event {sequence} of {session} is no metered call to a model"))
        })?;
        let name = event.data["blob"].as_str().ok_or_else(|| {
            Error::NotFound(format!("the prompt of event {sequence} of {session} was not kept"))
        })?;
        let missing =
            || Error::Tampered(format!("a blob of event {sequence} of {session} is missing"));
        let Manifest { prompt, reply } = self.manifest(session, name)?.ok_or_else(missing)?;
        let read = |name: &String| {
            serde_json::from_slice(&self.blob(session, name)?.ok_or_else(missing)?)
                .map_err(Error::record)
        };
        Ok(Conversation { prompt: prompt.iter().map(read).collect::<Result<_>>()?, reply })
    }

    pub(super) fn manifest(&self, session: &str, name: &str) -> Result<Option<Manifest>> {
        let read = |bytes: Vec<u8>| serde_json::from_slice(&bytes).map_err(Error::record);
        self.blob(session, name)?.map(read).transpose()
    }
}
