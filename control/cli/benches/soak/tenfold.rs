//! Whether ten times the files and events take more than ten times as long.

use std::time::Instant;

use serde_json::{Value, json};

use crate::host::{Client, Host, id_of};

const USUAL_FILES: usize = 3000;
const ROUNDS: usize = 5;

pub async fn files_and_events() -> String {
    let host = Host::new(|_| {});
    let (_server, client) = host.serve().await;
    // The first makes what all of them share.
    steps(&client, 10).await;
    let mut runs = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        runs[0].push(steps(&client, USUAL_FILES).await);
        runs[1].push(steps(&client, 10 * USUAL_FILES).await);
    }
    let mut report = format!("{USUAL_FILES} files, and ten times as many; medians of {ROUNDS}");
    for (index, (name, _)) in runs[0][0].iter().enumerate() {
        let [usual, tenfold] = runs.each_ref().map(|runs| {
            let mut seconds: Vec<_> = runs.iter().map(|run| run[index].1).collect();
            seconds.sort_by(f64::total_cmp);
            seconds[ROUNDS / 2]
        });
        report += &format!("\n{name}: {usual:.3} s, {tenfold:.3} s, {:.1} times", tenfold / usual);
    }
    report
}

/// The seconds that each step took.
async fn steps(client: &Client, files: usize) -> Vec<(&'static str, f64)> {
    let (mut times, mut began) = (Vec::new(), Instant::now());
    let mut lap =
        |name| times.push((name, std::mem::replace(&mut began, Instant::now()).elapsed()));
    let settings = json!({ "isolation": "container", "memory_mb": 1024 });
    let id = id_of(&client.ok("POST sandboxes", settings).await);
    let write = format!("for n in $(seq {files}); do echo $n > file-$n; done");
    client.sh(&id, &write).await.unwrap();
    lap("writing and recording them");

    let snapshot = id_of(&client.ok(&format!("POST sandboxes/{id}/snapshots"), json!({})).await);
    lap("a snapshot");
    let copy = id_of(&client.ok("POST sandboxes", json!({ "from_snapshot": snapshot })).await);
    assert_eq!(client.sh(&copy, "ls | wc -l").await.unwrap().trim(), files.to_string());
    lap("a sandbox from it");
    for sandbox in [&id, &copy] {
        client.destroy(sandbox).await.unwrap();
    }
    lap("destroying both");

    let (_, events) = client.verified(&id).await;
    assert!(events.len() >= 2 * files);
    lap("verifying and reading the record");
    client.get(&format!("sessions/{id}/export?format=jsonl")).await;
    lap("exporting it");
    client.ok(&format!("DELETE snapshots/{snapshot}"), Value::Null).await;
    times.into_iter().map(|(name, time)| (name, time.as_secs_f64())).collect()
}
