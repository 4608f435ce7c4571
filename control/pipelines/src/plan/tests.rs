use std::collections::HashMap;
use std::time::Duration;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Name, Plan, expression};

fn plan(stages: &Value) -> Result<Plan, String> {
    let definition = serde_json::from_value(json!({ "name": "p", "stages": stages })).unwrap();
    Plan::new(&definition).map_err(|error| error.to_string())
}

#[test]
fn each_fault_is_named_with_its_stage() {
    let stage = |name: &str, mut more: Value| {
        (more["name"], more["command"]) = (name.into(), "true".into());
        more
    };
    let error = plan(&json!([
        stage("a", json!({ "depends_on": ["c"] })),
        stage("b", json!({ "depends_on": ["a"] })),
        stage("c", json!({ "depends_on": ["b"] })),
        stage("after", json!({ "depends_on": ["a"] })),
        stage("own", json!({ "depends_on": ["own", "tset"], "timeout": "soon" })),
        stage("d", json!({ "timeout": 300, "retry": { "max_attempts": 11 } })),
        stage("e", json!({ "outputs": { "artifacts": { "tree": "." } } })),
        stage("f", json!({ "inputs": { "artifacts": { "tree": ".", "none": "." } } })),
        stage("g", json!({ "condition": { "if": "stages.e.status == 'failed'" } })),
        stage("h", json!({ "condition": { "if": "branch == main" } })),
        stage("i", json!({ "type": "gate" })),
        stage("j", json!({ "type": "eval" })),
        stage("j", json!({ "config": { "trust_above": 50 } })),
    ]));
    let error = error.err().unwrap();
    for words in [
        "it has 15 faults",
        "cycle a -> c -> b -> a;",
        "cycle own -> own;",
        r#""own": it depends on "tset""#,
        r#""own": timeout is "soon"; give a time"#,
        r#""d": timeout is 300; a number is nanoseconds"#,
        r#""d": give 1 to 10 max_attempts"#,
        r#""f": the artifact tree comes from e"#,
        r#""f": no stage makes the artifact none"#,
        r#""g": `if` looks at e"#,
        r#""h": in `if`, main is unknown"#,
        r#""i": command means nothing to the type gate"#,
        r#""i": give config.trust_above"#,
        r#""j": give config.threshold"#,
        r#"two stages are named "j""#,
        r#""j": config.trust_above means nothing"#,
    ] {
        assert!(error.contains(words), "no {words} in {error}");
    }
}

#[test]
fn waits_double_up_to_half_a_minute_and_both_dialects_are_read() {
    let retry = json!({ "backoff": "10s", "max_backoff": "1h" });
    let plan = plan(&json!([
        { "name": "a", "command": "true", "retry": retry, "timeout": 5_000_000_000_u64 },
        { "name": "b", "command": "true", "max_attempts": 10, "timeout": "5m", "config": null },
        { "name": "c", "type": "approval", "require_ack": true, "command": "", "timeout": 0 },
    ]));
    let steps = plan.unwrap().steps;
    assert_eq!([1, 2, 3].map(|failures| steps[0].backoff(failures).as_secs()), [10, 20, 30]);
    assert_eq!([steps[0].attempts, steps[1].attempts, steps[2].attempts], [3, 10, 0]);
    assert_eq!([steps[0].timeout, steps[1].timeout], [5, 300].map(Duration::from_secs));
}

fn holds(text: &str) -> Result<bool, String> {
    expression::parse(text, &HashMap::new())?.holds(&|name| {
        Ok(match name {
            Name::Input(_) => json!("main"),
            Name::Env(name) => json!({ "N": "10", "V": "1.10", "OFF": "false" })[name].take(),
            Name::State(_) | Name::Stage(..) => json!(0.9),
        })
    })
}

#[test]
fn a_condition_compares_text_and_numbers_and_says_when_it_cannot() {
    for text in [
        "branch == 'main' && env.N > 9",
        "env.N == 10 && env.V != '1.1' && state.x>=0.9",
        "true || false && false",
        "!(env.UNSET || env.OFF) && env.OFF == false && env.UNSET == null",
    ] {
        assert_eq!((text, holds(text)), (text, Ok(true)));
        assert_eq!(holds(&format!("!({text})")), Ok(false));
    }
    for (text, words) in [
        ("env.UNSET < 1", "null and 1 are not both numbers"),
        ("branch = 'main'", "==, && or || is missing before `= 'main'`"),
        ("(true", "a ) is missing at the end"),
        ("'é", "a quote is not closed"),
    ] {
        assert_eq!(holds(text), Err(words.into()));
    }
}

proptest! {
    #[test]
    fn a_condition_and_its_denial_never_agree(text in "([()!<'é1 ]|&&|==|env.N|branch){0,40}") {
        if let Ok(truth) = holds(&text) {
            prop_assert_eq!(holds(&format!("!({text})")), Ok(!truth));
        }
    }
}
