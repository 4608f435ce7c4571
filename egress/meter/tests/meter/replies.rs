//! Replies and the tools that they ask for.

use caged_meter::{Call, ToolCall};
use serde_json::json;

use crate::wire::*;

#[test]
fn streamed_and_whole_are_the_same_call_on_every_endpoint() {
    let run = ToolCall {
        id: Some("c1".into()),
        name: "run".into(),
        arguments: json!({"cmd": "ls"}),
        by_provider: false,
    };
    for (url, answer) in samples() {
        let whole = call(url, &json!({}), &answer.whole);
        assert_eq!(whole, call(url, &json!({}), &answer.stream), "{url}");
        assert_eq!((whole.tokens.input, whole.tokens.output, whole.estimated), (900, 70, false));
        assert_eq!(whole.tool_calls, std::slice::from_ref(&run), "{url}");
        assert!(whole.reply.to_string().contains("\"Héllo\""), "{url}: {}", whole.reply);
    }
}

fn tools(call: &Call) -> Vec<(&str, bool)> {
    call.tool_calls.iter().map(|tool| (&*tool.name, tool.by_provider)).collect()
}

#[test]
fn tools_that_the_provider_ran_are_marked() {
    let response =
        json!({"content": [{"type": "server_tool_use", "name": "web_search", "input": {}}]});
    assert_eq!(tools(&call(MESSAGES, &json!({}), &response.to_string())), [("web_search", true)]);

    let response = json!({"output": [
        {"type": "reasoning"},
        {"type": "web_search_call", "action": {"query": "q"}},
        {"type": "shell_call", "action": {"commands": ["ls"]}},
        {"type": "custom_tool_call", "name": "apply_patch", "input": "*** Begin Patch"},
    ]});
    let call = call(RESPONSES, &json!({}), &response.to_string());
    assert_eq!(tools(&call), [("web_search", true), ("shell", false), ("apply_patch", false)]);
    assert_eq!((&call.tool_calls[2].arguments, call.web_searches), (&json!("*** Begin Patch"), 1));
}

#[test]
fn a_stream_that_fails_keeps_its_text_and_its_error() {
    let stream = events(&[
        json!({"type": "response.output_text.delta", "delta": "word".repeat(50)}),
        json!({"type": "error", "message": "Overloaded"}),
    ]);
    let call = call(RESPONSES, &json!({}), &stream);
    assert_eq!(call.reply["output"][0]["content"][0]["text"], "word".repeat(50));
    assert_eq!(
        (call.error, call.tokens.output, call.estimated),
        (Some("Overloaded".into()), 50, true)
    );
}
