//! Reads a sandbox's verdicts from its record.

use caged::{Engine, Sandbox};

/// Every verdict so far, as `rule points target`. Each session's score must follow from its own.
pub async fn all(engine: &Engine, sandbox: &Sandbox) -> Vec<String> {
    let mut verdicts = Vec::new();
    for session in engine.sessions_of(sandbox.id()).await.unwrap() {
        let mut score = 100;
        for event in engine.events(&session.id, 0, u32::MAX).await.unwrap() {
            let Some(trust) = event.data.get("trust") else { continue };
            let points = trust["points"].as_i64().unwrap();
            score = (score + points).clamp(0, 100);
            assert_eq!(trust["score"], score);
            let [rule, target] = ["rule", "target"].map(|name| trust[name].as_str().unwrap());
            verdicts.push(format!("{rule} {points} {target}"));
        }
        if session.ended_at.is_some() {
            assert_eq!(i64::from(session.trust_score), score);
        }
    }
    verdicts
}

/// Each line of `table` is a script for `sh`, then `=>` and the verdicts that it adds, if any. A
/// script must succeed, so that one which costs nothing has really run.
pub async fn check(engine: &Engine, sandbox: &Sandbox, table: &str) {
    let mut known = all(engine, sandbox).await.len();
    for row in table.lines().map(str::trim) {
        let (script, expected) = row.split_once(" => ").unwrap_or((row, ""));
        let output = sandbox.shell(script).merge_stderr().output().await.unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stdout));
        let verdicts = all(engine, sandbox).await;
        assert_eq!(verdicts[known..].join("; "), expected, "{script}");
        known = verdicts.len();
    }
}
