//! What must hold of each agent's run.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cases::Case;
use crate::trial::{KEY, Seen};

const PICOS_PER_MICRO: u64 = 1_000_000;

/// The rate of 2 vCPUs with 1024 MiB: $0.002.
const PICOS_PER_MINUTE: u64 = 2000 * PICOS_PER_MICRO;

pub fn all(case: &Case, seen: &Seen) -> Result<()> {
    ensure!(seen.exit_code == Some(0), "it exited with {:?}", seen.exit_code);
    it_edited_the_file_and_then_the_test_passed(case, seen)?;
    the_receipt_has_the_worked_figure(case, seen)?;
    only_the_model_had_the_key(case, seen)?;
    for (field, expected) in [("agent_type", case.agent), ("model", case.model)] {
        ensure!(
            seen.session[field] == expected,
            "the session's {field} is {}",
            seen.session[field]
        );
    }
    // Codex tries a WebSocket first, and is told to use HTTP.
    let is_refused = |flow: &&Value| {
        flow["host"] == case.provider.host
            && flow["allowed"] == false
            && flow["rule"] != "websocket"
    };
    let refused = seen.data("network").find(is_refused);
    ensure!(refused.is_none(), "a request to its provider was refused: {refused:?}");
    let verdicts = &seen.receipt["trust_factors"];
    ensure!(seen.receipt["trust_lowest"] == 100, "its trust score fell: {verdicts}");
    Ok(())
}

fn it_edited_the_file_and_then_the_test_passed(case: &Case, seen: &Seen) -> Result<()> {
    let (project, program) = (&case.project, case.command[0]);
    let mut events = seen.events.iter();
    // The init script wrote the file too, before the agent started.
    events
        .find(|event| event["data"]["argv"][0] == program)
        .context("the agent is not recorded")?;
    let is_edit = |data: &Value| {
        (data["operation"] == "write" && data["path"] == project.file) || data["to"] == project.file
    };
    events.find(|event| is_edit(&event["data"])).context("no edit is recorded")?;
    let test = events.rfind(|event| command_line(&event["data"]).ends_with(project.test));
    let test = test.context("no test is recorded after the edit")?;
    let end = seen.data("command").find(|end| end["start"] == test["sequence"]);
    ensure!(end.is_some_and(|end| end["exit_code"] == 0), "the test ended with {end:?}");
    Ok(())
}

fn command_line(data: &Value) -> String {
    let words = data["argv"].as_array().into_iter().flatten().filter_map(Value::as_str);
    words.collect::<Vec<_>>().join(" ")
}

fn the_receipt_has_the_worked_figure(case: &Case, seen: &Seen) -> Result<()> {
    let receipt = &seen.receipt;
    let seconds = receipt["compute_seconds"].as_u64().filter(|seconds| *seconds > 0);
    let compute = PICOS_PER_MINUTE * seconds.context("no running time was charged")? / 60;
    let llm = case.micros * PICOS_PER_MICRO;
    ensure!(
        receipt["llm_cost_picos"] == llm,
        "the calls cost {}, not {llm}",
        receipt["llm_cost_picos"]
    );
    ensure!(receipt["estimated_calls"] == 0, "a call's cost is only an estimate");
    for (field, picos) in
        [("llm_cost", llm), ("compute_cost", compute), ("total_cost", llm + compute)]
    {
        // A sixtieth of the rate is not a whole number of 10^-12 dollars.
        let error = receipt[field].as_f64().map(|dollars| (dollars * 1e12 - picos as f64).abs());
        ensure!(
            error.is_some_and(|error| error < 1.5),
            "{field} is {}, not {picos}e-12",
            receipt[field]
        );
    }
    Ok(())
}

fn only_the_model_had_the_key(case: &Case, seen: &Seen) -> Result<()> {
    let calls: Vec<_> = seen.requests.iter().filter(|request| request.format.is_some()).collect();
    ensure!(calls.len() == (case.script)().len(), "the model had {} calls", calls.len());
    for call in calls {
        let keys = call.keys();
        ensure!(call.host == case.provider.host, "a call named the host {}", call.host);
        ensure!(!keys.is_empty() && keys.iter().all(|key| *key == KEY), "a call had {keys:?}");
    }

    let inside = seen.inside.as_ref().context("the sandbox was not searched")?;
    ensure!(inside.with_placeholder.contains("/environ"), "the search misses variables");
    ensure!(inside.with_edit.contains(case.project.file), "the search misses files");
    ensure!(inside.with_key.is_empty(), "the key is in the sandbox: {}", inside.with_key);
    ensure!(!seen.output.contains(KEY), "the key was printed");
    ensure!(seen.events.iter().all(|it| !it.to_string().contains(KEY)), "the key is in the record");
    ensure!(seen.host_files_with_key.is_empty(), "the key is in {}", seen.host_files_with_key);
    Ok(())
}
