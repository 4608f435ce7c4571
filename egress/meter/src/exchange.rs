//! One call to a model, as it passes.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use caged_notation::Money;
use jiff::civil::Date;
use serde_json::Value;

use crate::prices::Terms;
use crate::request::Request;
use crate::response::{Framing, Progress, Response, Tally};
use crate::{Basis, Call, Format, Prices, Refusal, Tokens};

/// For guessing counts that never came.
const BYTES_PER_TOKEN: u64 = 4;
/// The guess for a reply of which nothing was seen.
const UNSEEN_REPLY_TOKENS: u64 = 1_000;
/// An event longer than this is not the one that holds only the usage.
const MAX_HELD_BYTES: usize = 16 << 10;

/// Watches one call, from its request to the end of its response.
///
/// Drop it if the request never left. Once it may have, [`Self::finish`] it.
#[derive(Debug)]
pub struct Exchange {
    format: Format,
    prices: Arc<Prices>,
    on: Date,
    request: Request,
    status: Option<u16>,
    framing: Framing,
    response: Response,
    streamed: bool,
    /// Present while the stream has an event that the client did not ask for.
    filter: Option<Filter>,
}

/// The event that is on its way, and may yet turn out to be the unasked one.
#[derive(Debug, Default)]
struct Filter {
    held: Vec<u8>,
    /// Its length so far, with what was passed on because it is too long to hold.
    length: usize,
}

impl Exchange {
    /// Reads a request, at the prices of the day `on`.
    ///
    /// Also returns a body to send in its place, with no `Content-Encoding`, if the one given would
    /// not get its usage back. With `keep_prompt`, the [`Call`] holds the prompt and the reply.
    pub fn begin(
        format: Format,
        path_and_query: &str,
        content_encoding: Option<&str>,
        body: &[u8],
        prices: Arc<Prices>,
        on: Date,
        keep_prompt: bool,
    ) -> Result<(Self, Option<Vec<u8>>), Refusal> {
        let (request, replacement) =
            Request::read(format, path_and_query, content_encoding, body, keep_prompt)?;
        let exchange = Self {
            format,
            prices,
            on,
            status: None,
            framing: Framing::default(),
            response: Response::new(format),
            streamed: request.stream,
            filter: replacement.is_some().then(Filter::default),
            request,
        };
        Ok((exchange, replacement))
    }

    /// The model that the request names.
    pub fn model(&self) -> Option<&str> {
        self.request.model.as_deref()
    }

    /// The most that the call can cost.
    ///
    /// Tools that the provider runs have no set limit. They count as filling the context once.
    pub fn worst_cost(&self) -> Money {
        let Request { bounds, terms, .. } = &self.request;
        let (model, _) = self.prices.model(self.model().filter(|_| !bounds.any_model), self.on);
        let tokens = model.worst_cost(bounds.prompt, bounds.output);
        self.prices.on_terms(tokens, model, &Terms::default(), terms)
            + self.prices.searches(self.format.api, bounds.searches)
    }

    /// Notes the head of the response.
    pub fn respond(&mut self, status: u16, content_type: Option<&str>) {
        self.status = Some(status);
        self.streamed |= content_type.is_some_and(|it| it.starts_with("text/event-stream"));
        if !is_success(status) {
            self.streamed = false;
            self.filter = None;
        }
    }

    /// Reads more of the decoded response, and returns what to pass to the client now.
    ///
    /// That is `chunk` itself, unless the request was replaced. Then the event that this added is
    /// left out, and an unfinished event waits for its end.
    pub fn feed(&mut self, chunk: Bytes) -> Bytes {
        let mut rest = &chunk[..];
        // While this is `None`, what passes is the start of `chunk`.
        let mut copy = self.filter.as_ref().filter(|it| !it.held.is_empty()).map(|_| Vec::new());
        while !rest.is_empty() {
            let start = chunk.len() - rest.len();
            let event = self.framing.next(&mut rest);
            if let Some(filter) = &mut self.filter {
                let piece = &chunk[start..chunk.len() - rest.len()];
                filter.length = filter.length.saturating_add(piece.len());
                let is_suspect = self.framing.is_events() && filter.length <= MAX_HELD_BYTES;
                if is_suspect && event.as_ref().is_none_or(is_usage_alone) {
                    copy.get_or_insert_with(|| chunk[..start].to_vec());
                    filter.held.extend_from_slice(piece);
                } else if let Some(copy) = &mut copy {
                    copy.append(&mut filter.held);
                    copy.extend_from_slice(piece);
                }
                if event.is_some() {
                    *filter = Filter::default();
                }
            }
            self.response.read(event.unwrap_or_default());
        }
        copy.map_or(chunk, Bytes::from)
    }

    /// What [`Self::feed`] still holds, once the response has ended.
    pub fn flush(&mut self) -> Bytes {
        self.filter.as_mut().map(|filter| mem::take(&mut filter.held)).unwrap_or_default().into()
    }

    /// Prices the call. `cut_short` says why, if the response did not come to its end.
    pub fn finish(mut self, cut_short: Option<String>) -> Call {
        self.response.read(self.framing.rest());
        let (mut tally, reply, tool_calls) = self.response.finish();
        let has_counts = tally.tokens != Tokens::default();
        let is_final = match tally.progress {
            Progress::Opening => false,
            Progress::Running => has_counts && cut_short.is_none() && tally.error.is_none(),
            Progress::Final => has_counts,
        };
        let was_served = self.status.is_none_or(is_success);
        let estimated = was_served && !is_final;
        if estimated {
            guess(&mut tally, &self.request);
        }
        if was_served {
            tally.searches = tally.searches.max(self.request.unreported_searches);
        }

        let (mut cost, mut basis) = listed_cost(&tally, &self.request, &self.prices, self.on);
        cost += self.prices.searches(self.format.api, tally.searches);
        match tally.charged {
            Some(charged) if estimated => cost = cost.max(charged),
            Some(charged) => (cost, basis) = (charged, Basis::Provider),
            None => {}
        }
        let refused = self.status.filter(|_| !was_served).map(|status| format!("HTTP {status}"));
        let is_kept = was_served && !self.request.prompt.is_empty();
        Call {
            model: tally.model.or(self.request.model),
            status: self.status,
            streamed: self.streamed,
            tokens: tally.extras.iter().map(|(_, tokens)| *tokens).fold(tally.tokens, add),
            web_searches: tally.searches,
            cost,
            basis,
            estimated,
            error: tally.error.or(cut_short).or(refused),
            prompt: self.request.prompt,
            reply: if is_kept { reply } else { Value::Null },
            tool_calls,
        }
    }
}

fn is_success(status: u16) -> bool {
    (200..300).contains(&status)
}

fn is_usage_alone(event: &Value) -> bool {
    event["usage"].is_object() && event["choices"].as_array().is_some_and(Vec::is_empty)
}

/// Fills in counts from lengths. Those that did come are a floor.
fn guess(tally: &mut Tally, request: &Request) {
    let mut output = tally.bytes_said().div_ceil(BYTES_PER_TOKEN);
    if tally.tokens.prompt() == 0 {
        tally.tokens.input = request.bytes.div_ceil(BYTES_PER_TOKEN);
        if output == 0 {
            output = UNSEEN_REPLY_TOKENS;
        }
    }
    tally.tokens.output = tally.tokens.output.max(output.min(request.bounds.output));
}

fn listed_cost(tally: &Tally, request: &Request, prices: &Prices, on: Date) -> (Money, Basis) {
    let main =
        prices.model([&tally.model, &request.model].into_iter().flatten().map(|it| &**it), on);
    let extras = tally.extras.iter().map(|(name, tokens)| {
        (name.as_deref().map_or(main, |name| prices.model([name], on)), tokens)
    });
    let mut total = (Money::ZERO, Basis::Listed);
    for ((model, basis), tokens) in extras.chain([(main, &tally.tokens)]) {
        total.0 += prices.on_terms(model.cost(tokens), model, &tally.terms, &request.terms);
        if basis == Basis::Fallback && *tokens != Tokens::default() {
            total.1 = basis;
        }
    }
    total
}

fn add(one: Tokens, other: Tokens) -> Tokens {
    Tokens {
        input: one.input.saturating_add(other.input),
        cache_read: one.cache_read.saturating_add(other.cache_read),
        cache_write: one.cache_write.saturating_add(other.cache_write),
        cache_write_long: one.cache_write_long.saturating_add(other.cache_write_long),
        output: one.output.saturating_add(other.output),
    }
}
