//! The tools, as an agent calls them.

use caged::{Autonomy, Error, EventKind, Isolation, Sandbox};
use serde_json::{Value, json};

use crate::fixture::Fixture;

/// The text of a call that must succeed.
pub async fn ok(sandbox: &Sandbox, tool: &str, arguments: Value) -> String {
    let result = sandbox.tools().call(tool, arguments).await.unwrap();
    assert!(!result.is_error, "{tool}: {}", result.text);
    result.text
}

/// Checks that a call fails with these words.
pub async fn fails(sandbox: &Sandbox, tool: &str, arguments: Value, words: &str) {
    let result = sandbox.tools().call(tool, arguments).await.unwrap();
    assert!(result.is_error && result.text.contains(words), "{tool}: {result:?}");
}

/// The data of each `tool_call` event.
pub async fn calls(sandbox: &Fixture) -> Vec<Value> {
    let events = sandbox.record().await.into_iter();
    events.filter(|event| event.kind == EventKind::ToolCall).map(|event| event.data).collect()
}

pub async fn an_agent_writes_tests_and_commits(isolation: Isolation) {
    let sandbox = Fixture::with(isolation, |new| new.autonomy(Autonomy::Autonomous)).await;
    sandbox
        .sh("git init -q -b main; git init -q --bare /tmp/far; git remote add origin /tmp/far")
        .await;
    let (path, test) = ("src/test.sh", json!({ "command": "sh test.sh", "cwd": "src" }));
    ok(&sandbox, "filesystem_write", json!({ "path": path, "content": "echo sum\n[ 2 = 3 ]\n" }))
        .await;
    fails(&sandbox, "terminal_exec", test.clone(), "sum\n[Exit code 1.]").await;
    ok(&sandbox, "filesystem_edit", json!({ "path": path, "old_text": "3", "new_text": "2" }))
        .await;
    assert_eq!(ok(&sandbox, "terminal_exec", test).await, "sum\n");
    assert_eq!(
        ok(&sandbox, "filesystem_read", json!({ "path": path, "offset": 2 })).await,
        "[ 2 = 2 ]\n"
    );
    assert_eq!(ok(&sandbox, "filesystem_list", json!({})).await, ".git/\nsrc/\n");
    let search = json!({ "pattern": "*.sh", "contains": "= 2" });
    assert_eq!(ok(&sandbox, "filesystem_search", search).await, "src/test.sh:2: [ 2 = 2 ]\n");

    ok(&sandbox, "git_branch", json!({ "name": "fix" })).await;
    ok(&sandbox, "git_commit", json!({ "message": "--Mend the sum" })).await;
    ok(&sandbox, "git_push", json!({})).await;
    assert!(ok(&sandbox, "git_log", json!({ "count": 1 })).await.ends_with(": --Mend the sum\n"));
    assert_eq!(sandbox.sh("git -C /tmp/far log --format=%s fix").await, "--Mend the sum\n");
    ok(&sandbox, "filesystem_delete", json!({ "path": path })).await;
    assert!(ok(&sandbox, "git_diff", json!({})).await.contains("\n-echo sum\n"));
    assert!(ok(&sandbox, "git_status", Value::Null).await.contains("deleted:"));

    let calls = calls(&sandbox).await;
    let expected = json!({
        "tool": "terminal_exec", "arguments": { "command": "sh test.sh", "cwd": "src" }, "blob": null,
        "via": "library", "caller": null, "verdict": "allow", "policy": "autonomy:autonomous",
        "rule": "tool:run", "approval": null, "outcome": "error", "output": "sum\n[Exit code 1.]",
    });
    assert_eq!((calls.len(), &calls[1]), (14, &expected));
    let record = sandbox.clean_record().await;
    assert!(record.0.iter().any(|event| event.data["trust"]["rule"] == "git_activity"));
}

pub async fn long_output_is_cut_and_says_how_to_get_the_rest(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let whole =
        sandbox.sh("seq 30000 | tee numbers; cd /tmp; seq -f %0100g 500 | xargs touch").await;
    let number_after = |text: &str, word: &str| -> usize {
        let rest = text.rsplit_once(word).unwrap().1;
        rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap()].parse().unwrap()
    };

    let cut = ok(&sandbox, "terminal_exec", json!({ "command": "cat numbers" })).await;
    assert!(cut.starts_with("1\n2\n") && cut.ends_with("\n30000\n") && cut.len() < 34_000);
    let (id, offset) = (number_after(&cut, "process_output, id "), number_after(&cut, "offset "));
    let page = ok(&sandbox, "process_output", json!({ "id": id, "offset": offset })).await;
    assert!(page.starts_with(&whole[offset..number_after(&page, "offset ")]));

    let (mut read, mut offset) = (String::new(), 1);
    while read.len() < whole.len() {
        let page =
            ok(&sandbox, "filesystem_read", json!({ "path": "numbers", "offset": offset })).await;
        read += page.split('[').next().unwrap();
        offset = if page.contains('[') { number_after(&page, "offset ") } else { 0 };
    }
    assert_eq!(read, whole);
    let range = json!({ "path": "numbers", "offset": 29_000, "limit": 2 });
    assert_eq!(ok(&sandbox, "filesystem_read", range).await, "29000\n29001\n");
    assert!(
        ok(&sandbox, "filesystem_list", json!({ "path": "/tmp" })).await.contains("with offset")
    );
    let search = json!({ "pattern": "numbers", "contains": "1" });
    assert!(ok(&sandbox, "filesystem_search", search).await.ends_with("the rest.]\n"));

    ok(&sandbox, "filesystem_write", json!({ "path": "copy", "content": whole })).await;
    let (engine, last) = (&sandbox.host.engine, calls(&sandbox).await.pop().unwrap());
    let kept = engine.blob(sandbox.id(), last["blob"].as_str().unwrap()).await.unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&kept).unwrap()["content"], whole);
    engine.verify(sandbox.id()).await.unwrap();
}

pub async fn a_failure_says_what_to_do(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    sandbox.sh("echo a a > twice; mkdir full; touch full/a; ln -s loop loop; git init -q").await;
    let edit = |old| json!({ "path": "twice", "old_text": old, "new_text": "b" });
    for (tool, arguments, words) in [
        ("filesystem_read", json!({}), "missing field `path`"),
        ("filesystem_read", json!({ "path": "a", "lines": 1 }), "expected one of `path`"),
        ("filesystem_read", json!({ "path": "missing" }), "No such file"),
        ("filesystem_read", json!({ "path": "/bin/sh" }), "not text"),
        ("filesystem_read", json!({ "path": "loop" }), "symbolic links"),
        ("filesystem_read", json!({ "path": "twice", "offset": 9 }), "ends before line 9"),
        ("filesystem_edit", edit("a"), "set replace_all"),
        ("filesystem_edit", edit("z"), "read it again"),
        ("filesystem_delete", json!({ "path": "full" }), "not empty"),
        ("terminal_exec", json!({ "command": "sleep 99", "timeout_ms": 100 }), "use process_start"),
        ("terminal_exec", json!({ "command": "true", "timeout": -1 }), "0 to 3600"),
        ("terminal_exec", json!({ "command": "true", "cwd": "nowhere" }), "create it"),
        ("git_branch", json!({ "name": "--force" }), "not the name"),
        ("process_kill", json!({ "id": 77 }), "see process_list"),
        ("http_request", json!({ "url": "file:///etc/shadow" }), "starts with http"),
        (
            "http_request",
            json!({ "url": "http://a.test", "headers": { "a": "b\nc: d" } }),
            "one line",
        ),
        ("screen_screenshot", json!({}), "the desktop template"),
    ] {
        fails(&sandbox, tool, arguments, words).await;
    }
    let unknown = sandbox.tools().call("file_read", json!({})).await.unwrap_err();
    assert!(matches!(&unknown, Error::NotFound(why) if why.contains("filesystem_read")));
    assert_eq!(calls(&sandbox).await.pop().unwrap()["rule"], "tool:default-deny");
    let deep = (0..100).fold(json!(0), |inner, _| json!([inner]));
    assert!(sandbox.tools().call("git_log", json!({ "count": deep })).await.unwrap().is_error);
    let kept = calls(&sandbox).await.pop().unwrap();
    assert!(kept["arguments"].is_null() && kept["blob"].is_string(), "{kept}");

    // So that no tool is added without a place in the tiers.
    let table = Autonomy::Probation.policy().to_string();
    assert_eq!(sandbox.tools().list().len(), 24);
    assert!(
        sandbox.tools().list().iter().all(|tool| table.contains(&format!("\"{}\"", tool.name)))
    );
}

pub async fn a_server_is_started_asked_and_killed(isolation: Isolation) {
    let sandbox = Fixture::new(isolation).await;
    let server = r#"exec perl -MIO::Socket::INET -e '$| = 1;
        $port = IO::Socket::INET->new(Listen => 1, LocalPort => 8000); print "up\n";
        while ($client = $port->accept) { $/ = "!"; print scalar <$client>;
            print $client "HTTP/1.0 201 Made\r\n\r\nthanks"; close $client }'"#;
    assert_eq!(
        ok(&sandbox, "process_start", json!({ "command": server })).await,
        "Started, with id 1"
    );
    let news = json!({ "id": 1, "wait": 60 });
    assert_eq!(ok(&sandbox, "process_output", news.clone()).await, "up\n[It is still running.]");
    assert_eq!(sandbox.ports().await.unwrap(), [8000]);

    let post =
        json!({ "url": "http://localhost:8000/a?b", "headers": { "x-c": "d" }, "body": "@e!" });
    assert_eq!(ok(&sandbox, "http_request", post).await, "HTTP/1.0 201 Made\r\n\r\nthanks");
    let heard = ok(&sandbox, "process_output", news).await;
    assert!(["POST /a?b ", "x-c: d\r\n", "\r\n@e!"].iter().all(|it| heard.contains(it)), "{heard}");
    ok(&sandbox, "process_kill", json!({ "id": 1 })).await;
    ok(&sandbox, "process_output", json!({ "id": 1, "wait": 60 })).await;
    assert!(ok(&sandbox, "process_list", json!({})).await.ends_with("[Exit code 143.]\n"));

    // It has no network, and the request is its own.
    sandbox.tools().call("http_request", json!({ "url": "http://far.test" })).await.unwrap();
    sandbox.first(|event| event.data["host"] == "far.test" && event.data["allowed"] == false).await;
}
