//! Puts calls to models, the tools that they ask for, and budgets in words.

use serde_json::Value;

use super::{count, dollars, string, took};
use crate::Event;

pub(super) fn call(event: &Event) -> String {
    let data = &event.data;
    let tokens = |value: &Value| value.as_u64().map_or_else(|| "?".into(), count);
    let cached = &data["tokens"]["cache_read"];
    let cached = if cached == 0 { String::new() } else { format!(" ({} cached)", tokens(cached)) };
    let notes = [
        data["web_searches"].as_u64().filter(|&it| it > 0).map(|it| format!("web searches: {it}")),
        (data["estimated"] == true).then(|| "estimated".into()),
        (data["basis"] == "fallback").then(|| "at the fallback price".into()),
        took(event),
        data["error"].as_str().map(|error| format!("failed: {error}")),
    ];
    format!(
        "{}: {} in{cached}, {} out, {}{}  [at {}]",
        string(&data["model"]),
        tokens(&data["tokens_in"]),
        tokens(&data["tokens_out"]),
        amount(&data["cost"], 12),
        notes.into_iter().flatten().map(|note| format!(", {note}")).collect::<String>(),
        string(&data["host"]),
    )
}

pub(super) fn budget(budget: &Value) -> String {
    let (spent, limit) = (amount(&budget["spent"], 6), amount(&budget["limit"], 6));
    let whose = if budget["scope"] == "account" { ", the account's monthly cap" } else { "" };
    match string(&budget["level"]) {
        "set" => format!("set to {limit}, with {spent} spent"),
        level => format!("{level}: {spent} of {limit}{whose}"),
    }
}

fn amount(value: &Value, decimals: usize) -> String {
    value.as_f64().map_or_else(|| "?".into(), |amount| dollars(amount, decimals))
}
