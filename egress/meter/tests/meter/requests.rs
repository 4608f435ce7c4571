//! What is refused, rewritten, reserved and kept of a request.

use std::io::Write;

use caged_meter::{MAX_REQUEST_BYTES, Prices, Refusal};
use serde_json::{Value, json};

use crate::wire::*;

fn sent(url: &str, encoding: Option<&str>, body: &[u8]) -> Result<Option<String>, Refusal> {
    let (_, replacement) = begin_with(url, encoding, body, Prices::built_in())?;
    Ok(replacement.map(|body| String::from_utf8(body).unwrap()))
}

#[test]
fn only_a_chat_stream_without_usage_is_rewritten() {
    let body = br#"{"z":1.10,"stream_options":{"include_usage":false,"a":1},"stream":true}"#;
    let forced = r#"{"z":1.10,"stream":true,"stream_options":{"a":1,"include_usage":true}}"#;
    assert_eq!(sent(CHAT, None, body), Ok(Some(forced.into())));
    assert_eq!(
        [MESSAGES, RESPONSES, OPENROUTER].map(|url| sent(url, None, body)),
        [const { Ok(None) }; 3]
    );
    assert_eq!(
        [forced, "{}"].map(|body| sent(CHAT, None, body.as_bytes())),
        [const { Ok(None) }; 2]
    );
}

#[test]
fn what_could_hide_its_cost_is_refused() {
    let refused = [
        ("[]", 400),
        ("{} {}", 400),
        (r#"{"stream":false,"str\u0065am":true}"#, 400),
        (r#"{"model":"a","MODEL":"b"}"#, 400),
        (r#"{"stream":"true"}"#, 400),
        (r#"{"stream":true,"stream_options":{"include_usage":true,"include_usage":false}}"#, 400),
        (r#"{"n":"100"}"#, 400),
        (r#"{"background":true}"#, 403),
        (r#"{"tools":[{"type":"image_generation"}]}"#, 403),
    ];
    for (body, status) in refused {
        assert_eq!(
            sent(CHAT, None, body.as_bytes()).map_err(|it| it.status()),
            Err(status),
            "{body}"
        );
    }
    let gemini = |query| sent(&format!("{GEMINI}?{query}"), None, b"{}").map_err(|it| it.status());
    assert_eq!(["alt=sse&key=k", "fields=candidates"].map(gemini), [Ok(None), Err(403)]);
}

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn compressed_requests_are_read() {
    let body = br#"{"stream":true}"#;
    let mut deflate = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    deflate.write_all(body).unwrap();
    // RFC 7932: one uncompressed block of 15 bytes, then the last, empty one.
    let brotli = [&[0xe0, 0x00, 0x10][..], body, &[0x03]].concat();
    let zstd = zstd::encode_all(&body[..], 3).unwrap();
    let encoded = [
        ("GZIP", gzip(body)),
        ("deflate", deflate.finish().unwrap()),
        ("br", brotli),
        ("zstd", zstd),
    ];
    for (encoding, encoded) in encoded {
        assert_eq!(sent(CHAT, Some(encoding), &encoded), sent(CHAT, None, body), "{encoding}");
    }
    for encoding in ["gzip", "zstd", "gzip, br", "compress"] {
        assert_eq!(sent(CHAT, Some(encoding), body), Err(Refusal::Encoding), "{encoding}");
    }
}

#[test]
fn a_request_that_expands_too_far_is_refused() {
    let spaces = vec![b' '; MAX_REQUEST_BYTES + 1];
    let zstd = zstd::encode_all(&spaces[..], 1).unwrap();
    assert_eq!(sent(CHAT, Some("zstd"), &zstd), Err(Refusal::TooLarge));
    assert_eq!(sent(CHAT, Some("gzip"), &gzip(&spaces)), Err(Refusal::TooLarge));
    assert_eq!(sent(CHAT, None, &spaces), Err(Refusal::TooLarge));
}

#[test]
fn the_worst_cost_takes_a_token_a_byte_at_the_dearest_rate() {
    let request = json!({"model": "claude-sonnet-5-5", "max_tokens": 1000});
    assert_eq!(request.to_string().len(), 47);
    // (47 + 4000) × $4 and 1000 × $10, per million.
    assert_eq!(begin(MESSAGES, &request).worst_cost(), dollars("0.026188"));
}

#[test]
fn the_worst_cost_grows_with_whatever_can_raise_the_bill() {
    let worst = |key: &str, value| {
        let mut request = json!({"model": "gpt-5.5", "max_tokens": 10_000});
        request[key] = value;
        begin(CHAT, &request).worst_cost()
    };
    let plain = worst("tools", json!([{"type": "function", "parameters": {"url": {}}}]));
    assert!(plain < dollars("0.33"));
    let dearer = [
        ("n", json!(3)),
        ("max_tokens", json!(-1)),
        ("max_completion_tokens", json!(i64::MAX)),
        ("service_tier", json!("fast")),
        ("model", json!("unlisted")),
        ("previous_response_id", json!("r")),
        ("tools", json!([{"type": "web_search"}])),
        ("messages", json!([{"content": [{"image_url": {"url": "https://example.com/a.png"}}]}])),
    ];
    for (key, value) in dearer {
        assert!(worst(key, value) > plain + plain, "{key}");
    }
}

fn pieces(url: &str, body: &str) -> Vec<String> {
    begin_with(url, None, body.as_bytes(), Prices::built_in()).unwrap().0.finish(None).prompt
}

#[test]
fn a_later_turn_repeats_the_earlier_pieces() {
    let first = r#"{"model":"m", "system":[{"text":"be brief"}], "tools":[{"name":"run"}],
        "messages":[{"cache_control":{"type":"ephemeral"}, "content":"a \"cache_control\": b"}]}"#;
    let second = r#"{"messages":[{"content":"a \"cache_control\": b"},{"content":"cache_control","cache_control":null}],
        "model":"m","system":[{"text":"be brief","cache_control":{"a":[1,{}]}}],"tools":[{"name":"run"}]}"#;
    let expected = [
        r#"{"settings":{"model":"m"}}"#,
        r#"{"tools":[{"name":"run"}]}"#,
        r#"{"system":{"text":"be brief"}}"#,
        r#"{"message":{"content":"a \"cache_control\": b"}}"#,
        r#"{"message":{"content":"cache_control"}}"#,
    ];
    assert_eq!(pieces(MESSAGES, first), expected[..4]);
    assert_eq!(pieces(MESSAGES, second), expected);
}

#[test]
fn every_shape_of_prompt_is_split() {
    let parsed = |url, body: Value| -> Vec<Value> {
        pieces(url, &body.to_string()).iter().map(|piece| piece.parse().unwrap()).collect()
    };
    let expected = [json!({"settings": {}}), json!({"system": "s"}), json!({"message": "m"})];
    assert_eq!(parsed(RESPONSES, json!({"instructions": "s", "input": "m"})), expected);
    assert_eq!(parsed(GEMINI, json!({"systemInstruction": "s", "contents": ["m"]})), expected);
    assert_eq!(parsed(CHAT, json!({"messages": vec![0; 20_000]})).len(), 2);
}

#[test]
fn a_message_that_would_not_parse_is_kept_as_text() {
    for message in ["[".repeat(500) + &"]".repeat(500), r#""\ud83d""#.into(), "1e999".into()] {
        let pieces = pieces(CHAT, &format!(r#"{{"messages":[{message}]}}"#));
        assert_eq!(pieces[1].parse::<Value>().unwrap(), json!({"message": message}));
    }
}
