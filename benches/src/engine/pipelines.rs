//! What scheduling adds to a stage: chains of stages, beside the same sandboxes made by hand.

use std::fs;

use anyhow::{Result, ensure};
use caged::{Engine, Isolation, Network};
use caged_pipelines::{Pipelines, RunInput, RunStatus};
use serde_json::json;
use tokio::task::JoinSet;

use super::Host;
use crate::Options;
use crate::race::{Contender, race, timed};
use crate::report::Report;

const STAGES: u32 = 10;
const CROWD: u32 = 100;
const MEMORY_MIB: u32 = 128;
const NAME: &str = "chain";

/// A crowd takes a minute or so, and is 1,000 sandboxes to average over.
const MAX_CROWD_RUNS: usize = 3;

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let host = Host::new()?;
    let pipelines = Pipelines::open(&host.engine)?;
    let stage = |index: u32| {
        let before = Vec::from_iter(index.checked_sub(1).map(|it| it.to_string()));
        json!({ "name": index.to_string(), "command": "true", "depends_on": before })
    };
    let defaults = json!({ "sandbox": { "network_mode": "none", "memory_mb": MEMORY_MIB } });
    let definition = json!({ "name": NAME, "defaults": defaults, "stages": Vec::from_iter((0..STAGES).map(stage)) });
    host.runtime.block_on(pipelines.create(serde_json::from_value(definition)?))?;

    for (count, runs) in [(1, options.runs), (CROWD, options.runs.min(MAX_CROWD_RUNS.try_into()?))]
    {
        let scheduled = || timed(|| host.runtime.block_on(scheduled(&pipelines, count)));
        let by_hand = || timed(|| host.runtime.block_on(by_hand(&host.engine, count)));
        let results = race(
            vec![Contender::new("Pipelines", scheduled), Contender::new("By hand", by_hand)],
            runs,
        )?;
        let [with, without] = [&results[0], &results[1]].map(|(_, samples)| {
            let mut times: Vec<_> = samples.iter().map(|sample| sample.time).collect();
            times.sort_unstable();
            times[(times.len() - 1) / 2].as_secs_f64()
        });
        report.add(format!("Pipelines: {count} at once, of {STAGES} stages"), results);
        let added = (with - without) * 1000.0 / f64::from(count * STAGES);
        report.add_figure(format!("Added to each stage with {count} at once, in ms"), added);
    }
    check_nothing_is_left(&host)
}

async fn scheduled(pipelines: &Pipelines, count: u32) -> Result<()> {
    let one = |pipelines: Pipelines| async move {
        let run = pipelines.start(NAME, RunInput::default()).await?;
        let run = pipelines.wait(NAME, &run.id).await?;
        let attempts: usize = run.stages.iter().map(|stage| stage.attempts.len()).sum();
        ensure!(run.status == RunStatus::Succeeded && attempts == STAGES as usize, "{run:?}");
        Ok(())
    };
    let all =
        async { JoinSet::from_iter((0..count).map(|_| one(pipelines.clone()))).join_all().await };
    pipelines.drive(Isolation::Container, all).await?.into_iter().collect()
}

async fn by_hand(engine: &Engine, count: u32) -> Result<()> {
    let one = |engine: Engine| async move {
        for _ in 0..STAGES {
            let new = engine.sandbox().isolation(Isolation::Container).network(Network::None);
            let sandbox = new.memory_mib(MEMORY_MIB).create().await?;
            ensure!(sandbox.command("sh").args(["-ec", "true"]).output().await?.status.success());
            sandbox.destroy().await?;
        }
        Ok(())
    };
    JoinSet::from_iter((0..count).map(|_| one(engine.clone())))
        .join_all()
        .await
        .into_iter()
        .collect()
}

fn check_nothing_is_left(host: &Host) -> Result<()> {
    ensure!(host.runtime.block_on(host.engine.sandboxes())?.is_empty(), "sandboxes are left");
    for folder in ["sandboxes", "artifacts"] {
        ensure!(
            fs::read_dir(host.home.path().join(folder))?.count() == 0,
            "files are left in {folder}"
        );
    }
    for thread in fs::read_dir("/proc/self/task")? {
        // A thread may have ended since it was listed.
        let children = fs::read_to_string(thread?.path().join("children")).unwrap_or_default();
        ensure!(children.is_empty(), "the processes {children} are left");
    }
    Ok(())
}
