//! What running costs.

use std::time::{Duration, Instant, SystemTime};

use caged::{Isolation, Workload};
use tokio::time::sleep;

use crate::world::{World, dollars, quarter, start};

const DOLLAR_A_SECOND: &str = "[compute]\nmicro = 60\n";

pub async fn only_running_time_is_charged(isolation: Isolation) {
    let world = World::new(quarter).await;
    world.write("prices.toml", DOLLAR_A_SECOND);
    let sandbox = world.sandbox(isolation).init_script("sleep 3").create().await.unwrap();
    let began = Instant::now();
    sleep(Duration::from_millis(1100)).await;
    let live = [
        sandbox.info().usage,
        world.engine.sandbox_info("last").await.unwrap().usage,
        world.engine.session("last").await.unwrap().usage,
        world
            .engine
            .spending(SystemTime::UNIX_EPOCH..=SystemTime::now())
            .await
            .unwrap()
            .iter()
            .map(|it| it.usage)
            .sum(),
    ];
    assert!(live.iter().all(|usage| usage.compute_cost >= dollars("1")), "{live:?}");

    sandbox.sleep().await.unwrap();
    let asleep = sandbox.info().usage;
    // Its last second is rounded up, and its clock started a moment before ours.
    assert!(asleep.compute_seconds <= began.elapsed().as_secs() + 2, "{asleep:?}");
    assert_eq!(asleep.compute_cost, dollars(&asleep.compute_seconds.to_string()));
    sleep(Duration::from_millis(1100)).await;
    assert_eq!(sandbox.info().usage, asleep);

    sandbox.wake().await.unwrap();
    let last = sandbox.destroy().await.unwrap().usage();
    assert!(last.compute_seconds > 0);
    drop(sandbox);
    assert_eq!(world.engine.sandbox_info("last").await.unwrap().usage, asleep + last);
}

pub async fn running_time_alone_ends_a_workload_that_ignores_signals(isolation: Isolation) {
    let world = World::new(quarter).await;
    world.write("prices.toml", DOLLAR_A_SECOND);
    let sandbox = world.sandbox(isolation).budget(dollars("2")).create().await.unwrap();
    let _workload = start(&sandbox, "trap '' TERM HUP; sleep 999").await;
    sandbox.destroyed().await;
    assert!(sandbox.info().reason.unwrap().contains("of its budget of $2.00"));
    assert_eq!(world.levels(&sandbox).await.len(), 3);
}

pub async fn the_estimate_is_the_worked_example(_: Isolation) {
    let world = World::new(quarter).await;
    let mut workload = Workload::default();
    (workload.sessions, workload.duration) = (90, Duration::from_secs(25 * 60));
    (workload.tokens_in, workload.tokens_out) = (120_000, 20_000);
    let error = world.engine.estimate(&workload).await.unwrap_err();
    assert!(error.to_string().contains("name a model"), "{error}");

    let mut listed = workload.clone();
    listed.model = Some("claude-sonnet-4-6".into());
    (workload.price_in, workload.price_out) = (Some(dollars("3")), Some(dollars("15")));
    for workload in [workload, listed] {
        let usage = world.engine.estimate(&workload).await.unwrap().usage;
        assert_eq!([usage.compute_cost, usage.total_cost()], ["4.50", "63.90"].map(dollars));
    }
}
