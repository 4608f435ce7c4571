//! The screen tools, on a browser's window.

use std::collections::BTreeSet;

use caged::{EventKind, Isolation};
use serde_json::json;

use crate::fixture::Fixture;
use crate::tools::{fails, ok};

/// It fills the screen, and puts what is done to it in its window's title.
const PAGE: &str = r#"<title>ready</title><body style="margin: 0; height: 9999px">
<input style="width: 100%; height: 300px" oninput="say('typed ' + value)"
    onclick="say(`clicked ${event.screenX},${event.screenY} x${event.detail}`)">
<script>
const say = (text) => document.title = text;
let from;
onkeydown = (event) => { if (event.ctrlKey && event.key == 'y') say('pressed') };
onscroll = () => say('scrolled');
onmousedown = (event) => from = event.screenX;
onmouseup = (event) => { if (event.screenX != from) say(`dragged ${event.screenX - from}`) };
</script>"#;

pub async fn every_action_reaches_a_real_window_and_is_kept(isolation: Isolation) {
    // `cargo xtask test` builds this image.
    let sandbox = Fixture::with(isolation, |new| new.template("desktop")).await;
    let sees = async |title: &str| {
        // A search fails if a window closes while it looks, so `--sync` cannot do the waiting.
        let search = format!("xdotool search --onlyvisible --name '^{title}'");
        sandbox.sh(&format!("timeout 120 sh -c \"until {search}; do sleep 0.2; done\"")).await
    };
    let first = sandbox.tools().call("screen_screenshot", json!({})).await.unwrap();
    assert_eq!(first.text, "The screen is 1280 by 800 pixels");
    sandbox.write_file("page.html", PAGE).await.unwrap();
    ok(&sandbox, "process_start", json!({ "command": "chromium --kiosk page.html" })).await;
    sees("ready").await;

    for (tool, arguments, title) in [
        ("screen_click", json!({ "x": 200, "y": 150, "count": 2 }), "clicked 200,150 x2"),
        ("screen_type", json!({ "text": "-a; B" }), "typed -a; B"),
        ("screen_key", json!({ "keys": "End ctrl+y" }), "pressed"),
        ("screen_drag", json!({ "x": 100, "y": 600, "to_x": 350, "to_y": 600 }), "dragged 250"),
        ("screen_scroll", json!({ "x": 600, "y": 600, "direction": "down" }), "scrolled"),
    ] {
        ok(&sandbox, tool, arguments).await;
        sees(title).await;
    }
    fails(&sandbox, "screen_key", json!({ "keys": "a exec touch escaped" }), "No such key").await;
    assert_eq!(sandbox.sh("ls").await, "page.html\n");

    let (mut actions, mut pictures) = (Vec::new(), BTreeSet::new());
    for event in sandbox.record().await.into_iter().filter(|event| event.kind == EventKind::Desktop)
    {
        let blob = event.data["blob"].as_str().unwrap();
        pictures.insert(sandbox.host.engine.blob(sandbox.id(), blob).await.unwrap());
        actions.push(event.data["action"].clone());
    }
    assert_eq!(actions, ["screenshot", "click", "type", "key", "drag", "scroll"]);
    assert!(pictures.len() > 3 && pictures.contains(&first.image.unwrap()));
}
