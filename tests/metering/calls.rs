//! What a call costs, and what is kept of it.

use caged::{ClientEvent, Error, EventKind, Isolation, Money};
use caged_scripted::{Reply, Usage};
use serde_json::{Value, json};

use crate::world::{World, dollars, quarter, sh};

pub async fn each_endpoint_costs_the_same_streamed_and_whole(isolation: Isolation) {
    let usage =
        Usage { input: 2000, cache_read: 8000, output: 1000, reasoning: 400, ..Usage::default() };
    let world = World::new(move |_| Reply::text("Three words here.").usage(usage)).await;
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    let gemini = "generativelanguage.googleapis.com/v1beta/models/METHOD";
    // Each figure is 2000, 8000 and 1000 times the model's prices for input, cache and output.
    let endpoints = [
        ("api.anthropic.com/v1/messages", "claude-sonnet-5-5", "0.0148"),
        ("api.openai.com/v1/chat/completions", "gpt-5.5", "0.044"),
        ("api.openai.com/v1/responses", "gpt-6.2-sol", "0.0148"),
        ("api.x.ai/v1/chat/completions", "grok-4.3", "0.0066"),
        ("api.x.ai/v1/responses", "grok-4.3", "0.0066"),
        (gemini, "gemini-4-neon", "0.0222"),
    ];
    let mut expected = Vec::new();
    for (url, model, cost) in endpoints {
        for stream in [false, true] {
            let method = if stream { "streamGenerateContent?alt=sse" } else { "generateContent" };
            let url = url.replace("METHOD", &format!("{model}:{method}"));
            let body = json!({"model": model, "stream": stream, "messages": []});
            assert_eq!(sh(&sandbox, &format!("post '{url}' '{body}'")).await, "200\n", "{url}");
            expected.push(json!([model, stream, 10_000, 1000, dollars(cost).picos()]));
        }
    }
    let receipt = sandbox.destroy().await.unwrap();
    let calls = world.data(&sandbox, EventKind::LlmCall).await;
    let fields = ["model", "streamed", "tokens_in", "tokens_out", "cost_picos"];
    let calls: Vec<Value> =
        calls.iter().map(|call| fields.map(|name| call[name].clone()).into()).collect();
    assert_eq!(calls, expected);

    let usage = receipt.usage();
    assert_eq!((usage.llm_calls, usage.tokens_in, usage.llm_cost), (12, 120_000, dollars("0.218")));
    assert_eq!(serde_json::to_value(&receipt).unwrap()["total_cost"], 0.218);
    assert_eq!(world.engine.session("last").await.unwrap().model.unwrap(), "gpt-5.5");
    world
        .engine
        .verify_receipt(&serde_json::to_string(&receipt).unwrap().parse().unwrap())
        .await
        .unwrap();
}

pub async fn a_call_is_recorded_with_its_tools_and_its_history_only_once(isolation: Isolation) {
    let world =
        World::new(|request| Reply::tool("Bash", json!({"turn": request.turn})).tokens(10, 1))
            .await;
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    let message =
        |turn: usize| json!({"role": "user", "content": format!("{turn}").repeat(10_000)});
    for turn in 0..10 {
        let messages: Vec<_> = (0..=turn).map(message).collect();
        let body = json!({"model": "claude-sonnet-5-5", "stream": true, "messages": messages});
        sandbox.write_file("/tmp/body", body.to_string()).await.unwrap();
        assert_eq!(sh(&sandbox, "post api.anthropic.com/v1/messages @/tmp/body").await, "200\n");
    }
    sandbox.destroy().await.unwrap();

    let tool = world.data(&sandbox, EventKind::ToolCall).await.pop().unwrap();
    assert_eq!((&tool["tool"], &tool["arguments"]), (&json!("Bash"), &json!({"turn": 9})));
    let last = world.engine.conversation("last", tool["llm_call"].as_u64().unwrap()).await.unwrap();
    let messages: Vec<_> =
        last.prompt.iter().filter_map(|piece| piece.get("message")).cloned().collect();
    assert_eq!(messages, (0..10).map(message).collect::<Vec<_>>());
    assert_eq!(last.reply["content"][0]["name"], "Bash");

    let database = rusqlite::Connection::open(world.home.path().join("caged.db")).unwrap();
    let stored: i64 =
        database.query_one("SELECT sum(length(data)) FROM blobs", [], |row| row.get(0)).unwrap();
    assert!((100_000..120_000).contains(&stored), "{stored} bytes, of 550,000 sent");
    world.engine.verify("last").await.unwrap();
    database.execute("DELETE FROM blobs WHERE length(data) > 10000", []).unwrap();
    assert!(matches!(world.engine.verify("last").await, Err(Error::Tampered(_))));
}

pub async fn prompts_can_be_left_out(isolation: Isolation) {
    let world = World::new(|_| Reply::tool("Bash", json!({"private": 1})).tokens(0, 25_000)).await;
    for (config, asked) in [("", false), ("[llm]\nrecord_prompts = false", true)] {
        world.write("config.toml", config);
        let sandbox = world.sandbox(isolation).record_prompts(asked).create().await.unwrap();
        sh(&sandbox, "ask").await;
        assert_eq!(sandbox.destroy().await.unwrap().usage().llm_cost, dollars("0.25"));
        let tool = world.data(&sandbox, EventKind::ToolCall).await.remove(0);
        assert_eq!((&tool["tool"], &tool["arguments"]), (&json!("Bash"), &Value::Null));
        let kept = world.engine.conversation("last", tool["llm_call"].as_u64().unwrap()).await;
        assert!(kept.unwrap_err().to_string().contains("was not kept"));
    }
}

pub async fn an_unknown_model_is_not_free_and_a_client_changes_no_total(isolation: Isolation) {
    let world = World::new(|request| quarter(request).model("claude-unheard-of")).await;
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    sh(&sandbox, "ask").await;
    let before = sandbox.info().usage.llm_cost;
    assert!(before > Money::ZERO);

    let claim = json!({"cost": -5, "tokens_in": 7, "trust": {"points": -50}});
    let claim = ClientEvent::new(EventKind::LlmCall, claim.as_object().unwrap().clone());
    sandbox.report(&[claim]).await.unwrap();
    let receipt = sandbox.destroy().await.unwrap();
    let usage = receipt.usage();
    assert_eq!((usage.llm_cost, usage.llm_calls, receipt.trust_score()), (before, 1, 100));
}
