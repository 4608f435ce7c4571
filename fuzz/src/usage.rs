//! A call to a model: the guest's request, and the stream in which its usage comes back.

use arbitrary::{Result, Unstructured};
use caged_meter::{Call, Endpoint, Exchange, ModelHosts, Prices, Standing};
use serde_json::Value;

use crate::Number;
use crate::words::{Few, Words};

const URLS: Words = Words(
    "api.anthropic.com/v1/messages api.openai.com/v1/chat/completions api.openai.com/v1/responses \
     api.openai.com/v1/embeddings api.x.ai/v1/chat/completions openrouter.ai/api/v1/chat/completions \
     generativelanguage.googleapis.com/v1beta/models/gemini-3.8-flash:streamGenerateContent",
);

const NAMES: Words = Words(
    "usage type model stream choices delta message content input_tokens output_tokens index text \
     prompt_tokens completion_tokens total_tokens cached_tokens prompt_tokens_details \
     input_tokens_details cache_read_input_tokens cache_creation_input_tokens cache_creation \
     ephemeral_1h_input_tokens iterations server_tool_use web_search_requests service_tier speed \
     inference_geo cost cost_details cost_in_usd_ticks upstream_inference_cost is_byok error \
     message_start message_delta content_block content_block_start content_block_delta tool_use \
     partial_json stop_reason finish_reason tool_calls function arguments name id input output item \
     response response.completed response.output_item.done response.failed function_call status \
     web_search_call usageMetadata promptTokenCount candidatesTokenCount thoughtsTokenCount \
     cachedContentTokenCount totalTokenCount candidates parts functionCall finishReason \
     groundingMetadata webSearchQueries modelVersion messages contents tools max_tokens n \
     max_output_tokens generationConfig candidateCount stream_options include_usage image_url \
     claude-sonnet-4-6 priority fast us",
);

/// A response must cost the same, and reach the client the same, however it is cut into chunks.
pub fn usage(input: &[u8]) {
    let _ = meter(&mut Unstructured::new(input));
}

fn meter(input: &mut Unstructured<'_>) -> Result<()> {
    let (url, chunk_len): (u8, u8) = input.arbitrary()?;
    let (request, mut response) = (object(input, 4)?.to_string(), Vec::new());
    while !input.is_empty() {
        response.extend(match input.int_in_range(0..=3)? {
            0 => NAMES.spell(input.arbitrary::<Few<'_, 32>>()?.0),
            1 => object(input, 5)?.to_string().into(),
            _ => format!("data: {}\n\n", object(input, 5)?).into(),
        });
    }
    let pass = |len| pass(URLS.pick(url), request.as_bytes(), response.chunks(len));
    assert_eq!(pass(usize::from(chunk_len) + 1), pass(usize::MAX));
    Ok(())
}

fn pass<'a>(
    url: &str,
    request: &[u8],
    chunks: impl Iterator<Item = &'a [u8]>,
) -> Option<(Call, Vec<u8>)> {
    let (host, path) = url.split_at(url.find('/').unwrap());
    let Some(Standing::Metered { provider, .. }) = ModelHosts::default().find(host, None) else {
        panic!("{host} is not metered");
    };
    let Endpoint::Metered(format) = provider.endpoint("POST", path) else {
        panic!("{path} is not metered");
    };
    let day = jiff::civil::date(2027, 1, 1);
    let (mut exchange, _) =
        Exchange::begin(format, path, None, request, Prices::built_in(), day, true).ok()?;
    exchange.worst_cost();
    exchange.respond(200, None);
    let mut passed: Vec<_> =
        chunks.flat_map(|chunk| exchange.feed(chunk.to_vec().into())).collect();
    passed.extend(exchange.flush());
    Some((exchange.finish(None), passed))
}

fn object(input: &mut Unstructured<'_>, depth: u8) -> Result<Value> {
    let count = input.int_in_range(0..=6)?;
    (0..count).map(|_| Ok((NAMES.pick(input.arbitrary()?), value(input, depth)?))).collect()
}

fn value(input: &mut Unstructured<'_>, depth: u8) -> Result<Value> {
    Ok(match input.int_in_range(0..=if depth == 0 { 4 } else { 7 })? {
        0 => input.arbitrary::<Number>()?.wide().into(),
        1 => NAMES.pick(input.arbitrary()?).into(),
        2 => input.arbitrary::<Option<bool>>()?.into(),
        3 => input.arbitrary::<f64>()?.into(),
        4 => NAMES.text(input.arbitrary::<Few<'_, 16>>()?.0).into(),
        5 => (0..input.int_in_range(0..=3)?)
            .map(|_| value(input, depth - 1))
            .collect::<Result<_>>()?,
        _ => object(input, depth - 1)?,
    })
}
