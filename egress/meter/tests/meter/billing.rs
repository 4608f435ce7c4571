//! Bills that other meters are known to get wrong. Each is worked by hand from the price list.

use std::io::Write;

use bytes::Bytes;
use caged_meter::{Basis, Call, Decoder, Tokens};
use serde_json::{Value, json};

use crate::wire::*;

/// Checks both forms of the answer, and returns the streamed call.
#[track_caller]
fn costs(url: &str, request: &Value, answer: &Answer, expected: &str) -> Call {
    let [whole, streamed] = [&answer.whole, &answer.stream].map(|body| call(url, request, body));
    assert_eq!([whole.cost, streamed.cost], [dollars(expected); 2]);
    assert_eq!([whole.estimated, streamed.estimated], [false; 2]);
    streamed
}

#[track_caller]
fn claude_costs(model: &str, usage: &Value, expected: &str) -> Call {
    costs(MESSAGES, &json!({}), &messages(model, usage), expected)
}

fn cache_writing_usage() -> Value {
    json!({"input_tokens": 2, "cache_creation_input_tokens": 47_119, "output_tokens": 64})
}

#[test]
fn the_opening_and_closing_counts_are_not_summed() {
    let call = claude_costs("claude-sonnet-5-5", &cache_writing_usage(), "0.1184415");
    assert_eq!(
        call.tokens,
        Tokens { input: 2, cache_write: 47_119, output: 64, ..Tokens::default() }
    );
}

#[test]
fn cached_tokens_are_not_charged_twice() {
    let usage = json!({"prompt_tokens": 17_903, "prompt_tokens_details": {"cached_tokens": 17_817},
        "completion_tokens": 500, "completion_tokens_details": {"reasoning_tokens": 300}, "total_tokens": 18_403});
    costs(CHAT, &json!({}), &chat("gpt-5.5", "default", &usage), "0.0243385");
}

#[test]
fn openais_cache_writes_are_charged() {
    let mut usage = json!({"input_tokens": 2600, "output_tokens": 100,
        "input_tokens_details": {"cached_tokens": 2000, "cache_write_tokens": 400}});
    costs(RESPONSES, &json!({}), &responses("gpt-6.2-sol", &usage), "0.0026");
    usage["input_tokens_details"]["cache_write_tokens_details"] = json!({"ttl_12h_tokens": 400});
    costs(RESPONSES, &json!({}), &responses("gpt-6.2-sol", &usage), "0.0036");
}

#[test]
fn an_hours_cache_write_has_its_own_rate() {
    let usage = json!({"input_tokens": 10, "cache_creation_input_tokens": 100_000, "output_tokens": 1000,
        "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 100_000}});
    claude_costs("claude-opus-5-5", &usage, "0.82004");
}

#[test]
fn an_advisor_is_charged_at_its_own_models_rates() {
    let usage = json!({"input_tokens": 2, "cache_read_input_tokens": 226_584,
    "cache_creation_input_tokens": 7853, "output_tokens": 491, "iterations": [
        {"type": "message", "input_tokens": 2, "output_tokens": 491},
        {"type": "advisor_message", "model": "claude-opus-4-7", "input_tokens": 159_419, "output_tokens": 7805},
    ]});
    assert_eq!(claude_costs("claude-sonnet-4-6", &usage, "1.09701495").tokens.output, 8296);
}

#[test]
fn xais_reasoning_is_charged() {
    let usage = json!({"prompt_tokens": 10_120, "prompt_tokens_details": {"cached_tokens": 128},
        "completion_tokens": 1499, "completion_tokens_details": {"reasoning_tokens": 2809}, "total_tokens": 14_428});
    costs(XAI, &json!({}), &chat("grok-4.3", "default", &usage), "0.0232856");
}

#[test]
fn geminis_last_counts_stand_with_its_thoughts() {
    let usage = json!({"promptTokenCount": 10_000, "cachedContentTokenCount": 8000,
        "candidatesTokenCount": 200, "thoughtsTokenCount": 800, "totalTokenCount": 11_000});
    costs(GEMINI, &json!({}), &gemini(&usage), "0.00585");
    let array = format!("{:#}", json!(gemini_chunks(&usage)));
    assert_eq!(call(GEMINI, &json!({}), &array), call(GEMINI, &json!({}), &gemini(&usage).stream));
}

#[test]
fn a_long_prompt_reprices_the_whole_call() {
    let usage = json!({"input_tokens": 300_000, "input_tokens_details": {"cached_tokens": 250_000}, "output_tokens": 2000});
    costs(RESPONSES, &json!({}), &responses("gpt-6.2-sol", &usage), "0.28");
}

#[test]
fn a_long_prompt_reprices_cache_writes_too() {
    let usage = json!({"input_tokens": 1000, "cache_read_input_tokens": 95_000,
        "cache_creation_input_tokens": 5000, "output_tokens": 1000});
    claude_costs("claude-haiku-5-5", &usage, "0.010875");
}

fn plain_usage() -> Value {
    json!({"prompt_tokens": 10_000, "completion_tokens": 1000})
}

#[test]
fn the_tier_that_served_counts_and_an_unknown_one_is_the_dearest() {
    let tiers =
        [("default", "0.08"), ("priority", "0.2"), ("flex", "0.04"), ("new", "0.48"), ("", "0.2")];
    for (tier, cost) in tiers {
        costs(
            CHAT,
            &json!({"service_tier": "priority"}),
            &chat("gpt-5.5", tier, &plain_usage()),
            cost,
        );
    }
    costs(CHAT, &json!({"service_tier": "flex"}), &chat("gpt-5.5", "", &plain_usage()), "0.08");
}

#[test]
fn a_dated_name_finds_its_model() {
    let usage = json!({"input_tokens": 10_000, "output_tokens": 1000});
    claude_costs("claude-sonnet-4-6-20260219", &usage, "0.045");
}

#[test]
fn a_dated_name_with_prices_of_its_own_keeps_them() {
    costs(
        CHAT,
        &json!({"model": "gpt-4o"}),
        &chat("gpt-4o-2024-05-13", "", &plain_usage()),
        "0.065",
    );
    costs(CHAT, &json!({}), &chat("gpt-4o-2024-08-06", "", &plain_usage()), "0.035");
}

#[test]
fn a_stream_that_breaks_off_costs_no_less_than_it_has_shown() {
    let answer =
        messages("claude-sonnet-5-5", &json!({"input_tokens": 50_000, "output_tokens": 4000}));
    costs(MESSAGES, &json!({}), &answer, "0.14");
    let until = |event| {
        let seen = answer.stream.split(event).next().unwrap();
        let call = pass(begin(MESSAGES, &json!({})), [seen.as_bytes()], Some("reset")).0;
        (call.cost, call.estimated, call.error.unwrap())
    };
    assert_eq!(until("event: ping"), (dollars("0.10001"), true, "reset".into()));
    assert!(until("event: message_delta").0 > dollars("0.10001"));
}

#[test]
fn a_compressed_response_is_charged() {
    let stream = messages("claude-sonnet-5-5", &cache_writing_usage()).stream;
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    gzip.write_all(stream.as_bytes()).unwrap();
    let mut decoder = Decoder::for_encoding(Some("gzip")).unwrap();
    let gzip = gzip.finish().unwrap();
    let chunks: Vec<_> =
        gzip.chunks(7).map(|it| decoder.push(Bytes::copy_from_slice(it)).unwrap()).collect();
    let (call, passed) = pass(begin(MESSAGES, &json!({})), chunks.iter().map(|it| &it[..]), None);
    assert_eq!((call.cost, passed), (dollars("0.1184415"), stream));
}

#[test]
fn searches_speed_and_region_are_charged() {
    let mut usage = json!({"input_tokens": 2000, "output_tokens": 500, "service_tier": "standard",
        "inference_geo": "not_available", "server_tool_use": {"web_search_requests": 3}});
    assert_eq!(claude_costs("claude-sonnet-5-5", &usage, "0.039").web_searches, 3);
    (usage["speed"], usage["inference_geo"]) = ("fast".into(), "us".into());
    claude_costs("claude-sonnet-5-5", &usage, "0.0498");
}

#[test]
fn the_providers_own_figure_is_preferred_where_it_is_one() {
    let usage = json!({"prompt_tokens": 10_000, "completion_tokens": 1000, "cost": 0.0123, "cost_in_usd_ticks": 232_856_000});
    let answer = chat("gpt-5.5", "", &usage);
    assert_eq!(costs(OPENROUTER, &json!({}), &answer, "0.0123").basis, Basis::Provider);
    assert_eq!(costs(XAI, &json!({}), &answer, "0.0232856").basis, Basis::Provider);
    assert_eq!(costs(CHAT, &json!({}), &answer, "0.08").basis, Basis::Listed);
}

#[test]
fn an_unknown_model_costs_what_was_asked_for_or_else_the_fallback() {
    let answer = chat("gpt-5.5-turbo", "", &plain_usage());
    assert_eq!(costs(CHAT, &json!({"model": "gpt-5.5"}), &answer, "0.08").basis, Basis::Listed);
    assert_eq!(costs(CHAT, &json!({"model": "x"}), &answer, "0.275").basis, Basis::Fallback);
}

#[test]
fn embeddings_are_charged_for_their_input() {
    let response =
        json!({"data": [], "model": "x", "usage": {"prompt_tokens": 1000, "total_tokens": 1000}});
    let call = call("api.openai.com/v1/embeddings", &json!({"input": "a"}), &response.to_string());
    assert_eq!((call.cost, call.estimated), (dollars("0.02"), false));
}

#[test]
fn an_error_costs_nothing_and_keeps_its_message() {
    let mut exchange = begin(MESSAGES, &json!({"model": "claude-opus-5"}));
    exchange.respond(429, Some("application/json"));
    exchange.feed(r#"{"type":"error","error":{"message":"Slow down"}}"#.into());
    let call = exchange.finish(None);
    assert_eq!(
        (call.cost, call.estimated, call.error),
        (dollars("0"), false, Some("Slow down".into()))
    );
}

#[test]
fn a_call_that_may_have_been_served_is_never_free() {
    let request = json!({"model": "gpt-5.5"});
    for (url, _) in samples() {
        let bodies = ["", "<html>", "{}", r#"{"usage":{},"usageMetadata":{}}"#, "data: [DONE]\n\n"];
        let unanswered = begin(url, &request).finish(Some("timed out".into()));
        for call in bodies.map(|body| call(url, &request, body)).into_iter().chain([unanswered]) {
            assert!(call.estimated && call.cost > dollars("0"), "{url}: {call:?}");
        }
    }
}
