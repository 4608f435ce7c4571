//! What reaches the client, however the bytes are split and whatever they hold.

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::wire::*;

fn chat_stream() -> String {
    chat("gpt-5.5", "", &json!({"prompt_tokens": 9, "completion_tokens": 7})).stream
}

#[test]
fn the_usage_event_is_left_out_only_if_the_client_did_not_ask_for_it() {
    for newline in ["\n", "\r\n"] {
        let stream = chat_stream().replace('\n', newline);
        let blank = newline.repeat(2);
        let without: String =
            stream.split_inclusive(&blank).filter(|it| !it.contains("prompt_tokens")).collect();
        let (call, passed) = pass(begin(CHAT, &json!({"stream": true})), [stream.as_bytes()], None);
        assert_eq!((passed, call.tokens.output), (without, 7));
        let asking = json!({"stream": true, "stream_options": {"include_usage": true}});
        assert_eq!(pass(begin(CHAT, &asking), [stream.as_bytes()], None).1, stream);
    }
}

#[test]
fn a_whole_event_passes_at_once_without_a_copy() {
    let chunk = Bytes::from(events(&[json!({"choices": [{"delta": {"content": "a"}}]})]));
    for url in [CHAT, MESSAGES] {
        let passed = begin(url, &json!({"stream": true})).feed(chunk.clone());
        assert_eq!((passed.as_ptr(), passed.len()), (chunk.as_ptr(), chunk.len()));
    }
}

#[test]
fn only_a_short_unfinished_event_is_held_back() {
    let mut exchange = begin(CHAT, &json!({"stream": true}));
    assert_eq!(exchange.feed("data: {}\n\ndata: {\"a\":\"".into()), "data: {}\n\n");
    assert_eq!(exchange.feed("x".repeat(20_000).into()).len(), 20_012);
    assert_eq!(exchange.feed("\"}\n\ndata: [DO".into()), "\"}\n\n");
    assert_eq!(exchange.flush(), "data: [DO");
}

#[test]
fn the_usage_survives_a_response_that_cannot_be_parsed_whole() {
    let answer = responses("gpt-6.2-sol", &json!({"input_tokens": 1000, "output_tokens": 100}));
    let decoy = r#"{"usage":{"input_tokens":1},"model":"gpt-6-luna"}"#;
    let huge = format!("[{decoy},{}]", json!(decoy.repeat(100_000)));
    let deep = "[".repeat(500) + &"]".repeat(500);
    for echo in [huge, deep, r#""\ud83d""#.into()] {
        for body in [&answer.whole, &answer.stream] {
            let body = body.replace(
                r#""status":"#,
                &format!(r#""tools":{echo},"metadata":{decoy},"status":"#),
            );
            let call = pass(begin(RESPONSES, &json!({})), body.as_bytes().chunks(4096), None).0;
            assert_eq!((call.cost, call.estimated), (dollars("0.003"), false));
        }
    }
}

#[test]
fn a_reply_is_kept_only_up_to_a_size() {
    let tools: Vec<_> = (0..1000)
        .map(|index| json!({"index": index, "function": {"name": "n".repeat(999)}}))
        .collect();
    let opening = events(&[
        json!({"model": "m".repeat(9999), "choices": [{"delta": {"tool_calls": tools}}]}),
    ]);
    let text = events(&[json!({"choices": [{"delta": {"content": "é".repeat(50_000)}}]})]);
    let chunks = [opening.as_bytes()].into_iter().chain([text.as_bytes(); 50]);
    let call = pass(begin(CHAT, &json!({})), chunks, None).0;
    assert!(call.reply.to_string().len() < 2 << 20);
    assert_eq!((call.tool_calls.len(), call.tool_calls[0].name.len()), (256, 200));
    assert_eq!((call.model.unwrap().len(), call.tokens.output), (200, 256_000));
}

#[test]
fn the_largest_counts_stop_at_the_top() {
    let most = u64::MAX;
    let usage = json!({"input_tokens": most, "cache_read_input_tokens": most, "output_tokens": most,
        "iterations": [{"type": "compaction", "input_tokens": most}], "speed": "fast"});
    let call = call(MESSAGES, &json!({}), &messages("x", &usage).stream);
    assert_eq!((call.cost, call.tokens.prompt()), (caged_notation::Money::MAX, most));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 200, ..Default::default() })]

    #[test]
    fn any_split_gives_the_same_result(sizes in prop::collection::vec(1..120usize, 1..9)) {
        for (url, answer) in samples() {
            for body in [answer.whole.as_bytes(), answer.stream.as_bytes()] {
                let exchange = || begin(url, &json!({"stream": true}));
                let mut rest = body;
                let chunks = sizes.iter().cycle().map_while(|&size| {
                    rest.split_off(..size.min(rest.len())).filter(|chunk| !chunk.is_empty())
                });
                prop_assert_eq!(pass(exchange(), chunks, None), pass(exchange(), [body], None));
            }
        }
    }

    #[test]
    fn a_damaged_response_still_passes_and_costs(
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(b"{}[]\",:\\\n-9e ".to_vec())), 1..20),
    ) {
        for (url, answer) in samples() {
            for mut body in [answer.whole.into_bytes(), answer.stream.into_bytes()] {
                edits.iter().for_each(|(at, byte)| *at.get_mut(&mut body) = *byte);
                let (call, passed) = pass(begin(url, &json!({})), [&body[..]], None);
                prop_assert_eq!(passed, String::from_utf8_lossy(&body));
                prop_assert!(call.cost > dollars("0"));
            }
        }
    }
}
