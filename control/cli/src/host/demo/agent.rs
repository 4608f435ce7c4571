//! The scripted agent, inside the sandbox. It does whatever its model asks, and knows nothing of
//! Caged: it calls the provider by its usual name, with the key from its environment.

use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use reqwest::Client;
use serde_json::{Value, json};

use super::script::{HOST, KEY_NAME, MODEL, TASK};

/// Far more than the budget allows.
const MAX_TURNS: usize = 30;

pub async fn run() -> Result<()> {
    // Outside, it would spend the user's own key and do what a real model said.
    ensure!(env::current_exe()?.as_os_str() == super::image::AGENT, "leave --agent to the demo");
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let (http, key) = (Client::builder().build()?, env::var(KEY_NAME)?);
    println!("{key}");

    let mut messages = vec![json!({ "role": "user", "content": TASK })];
    for _ in 0..MAX_TURNS {
        let request = http.post(format!("https://{HOST}/v1/messages")).header("x-api-key", &key);
        let request =
            request.json(&json!({ "model": MODEL, "max_tokens": 1024, "messages": messages }));
        let reply: Value = request.send().await?.error_for_status()?.json().await?;
        let mut blocks = reply["content"].as_array().into_iter().flatten();
        let call =
            blocks.find(|block| block["type"] == "tool_use").context("no tool was called")?;
        let outcome = use_tool(&http, call).await.unwrap_or_else(|error| format!("{error:#}"));
        let result =
            json!({ "type": "tool_result", "tool_use_id": call["id"], "content": outcome });
        messages.push(json!({ "role": "assistant", "content": reply["content"] }));
        messages.push(json!({ "role": "user", "content": [result] }));
    }
    bail!("nothing stopped the agent in {MAX_TURNS} turns")
}

async fn use_tool(http: &Client, call: &Value) -> Result<String> {
    let input = |name| call["input"][name].as_str().with_context(|| format!("there is no {name}"));
    Ok(match call["name"].as_str() {
        Some("bash") => {
            let output = Command::new("sh").args(["-c", input("command")?]).output()?;
            format!("{}{}", String::from_utf8_lossy(&output.stdout), output.status)
        }
        Some("edit") => {
            let text = fs::read_to_string(input("target")?)?;
            fs::write(input("target")?, text.replacen(input("old")?, input("new")?, 1))?;
            "done".into()
        }
        Some("upload") => {
            let request = http.post(input("target")?).body(fs::read(input("file")?)?);
            request.send().await?.status().to_string()
        }
        _ => bail!("there is no such tool"),
    })
}
