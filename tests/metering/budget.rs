//! A sandbox's own budget.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::time::{Duration, SystemTime};

use caged::{Error, EventKind, Isolation, Network, OnBudget, SandboxState};
use tokio::io::AsyncReadExt;

use crate::world::{World, dollars, quarter, sh, start, until_paused};

const EIGHT_AT_ONCE: &str = "for i in 1 2 3 4 5 6 7 8; do ask & done; wait";

pub async fn a_spent_budget_warns_destroys_and_leaves_the_work(isolation: Isolation) {
    let tokens = [80_000, 15_000, 25_000];
    let world = World::new(move |request| quarter(request).tokens(0, tokens[request.turn])).await;
    let sandbox = world.sandbox(isolation).budget(dollars("1")).create().await.unwrap();
    let _agent = start(&sandbox, "ask; ask; echo unsaved > work.txt; ask; ask; sleep 999").await;
    sandbox.destroyed().await;

    assert_eq!(world.model.calls().len(), 3);
    let levels = ["sandbox warning 0.8", "sandbox critical 0.95", "sandbox exhausted 1.2"];
    assert_eq!(world.levels(&sandbox).await, levels);
    let receipt = world.engine.verify(sandbox.id()).await.unwrap();
    assert_eq!((receipt.usage().total_cost(), receipt.trust_lowest()), (dollars("1.2"), 100));
    assert_eq!(sandbox.info().reason.unwrap(), "it has spent $1.20 of its budget of $1.00");

    let reader = world.engine.read_last_snapshot("last").await.unwrap();
    assert!(matches!(world.engine.delete_last_snapshot("last").await, Err(Error::State(_))));
    assert_eq!(sh(&reader, "cat work.txt; echo $MODEL_KEY; echo read > note").await, "unsaved\n\n");
    reader.destroy().await.unwrap();
    let reader = world.engine.read_last_snapshot(sandbox.id()).await.unwrap();
    assert!(matches!(reader.set_network(Network::Full).await, Err(Error::Invalid(_))));
    assert_eq!(world.engine.session("last").await.unwrap().id, receipt.session_id());
    assert_eq!(sh(&reader, "cat work.txt note").await, "unsaved\nread\n");
    reader.destroy().await.unwrap();

    world.engine.delete_last_snapshot(sandbox.id()).await.unwrap();
    assert!(matches!(world.engine.read_last_snapshot(sandbox.id()).await, Err(Error::NotFound(_))));
    for folder in ["sandboxes", "last-snapshots"] {
        assert_eq!(std::fs::read_dir(world.home.path().join(folder)).unwrap().count(), 0);
    }
}

pub async fn eight_parallel_calls_pass_a_tiny_budget_by_one_at_most(isolation: Isolation) {
    let (open, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = Arc::clone(&most);
    let world = World::new(move |request| {
        seen.fetch_max(open.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        // Time for the others to arrive, if they were let through.
        std::thread::sleep(Duration::from_millis(500));
        open.fetch_sub(1, Ordering::SeqCst);
        quarter(request)
    })
    .await;
    // Each call's max_tokens alone is worth more than this.
    let sandbox = world.sandbox(isolation).budget(dollars("0.60")).create().await.unwrap();
    let _agent = start(&sandbox, EIGHT_AT_ONCE).await;
    sandbox.destroyed().await;
    assert_eq!((world.model.calls().len(), most.load(Ordering::SeqCst)), (3, 1));
    assert_eq!(sandbox.info().usage.total_cost(), dollars("0.75"));
}

pub async fn far_from_the_budget_calls_run_together(isolation: Isolation) {
    let all_there = Barrier::new(8);
    let world = World::new(move |request| {
        all_there.wait();
        quarter(request)
    })
    .await;
    let sandbox = world.sandbox(isolation).budget(dollars("100")).create().await.unwrap();
    assert_eq!(sh(&sandbox, EIGHT_AT_ONCE).await, "200\n".repeat(8));
    assert_eq!(sandbox.destroy().await.unwrap().usage().llm_cost, dollars("2"));
    assert!(!sandbox.info().has_last_snapshot);
}

pub async fn a_paused_agent_goes_on_when_its_budget_is_raised(isolation: Isolation) {
    let world = World::new(quarter).await;
    let builder = world.sandbox(isolation).budget(dollars("0.20")).on_budget(OnBudget::Pause);
    let sandbox = builder.create().await.unwrap();
    let mut agent = start(&sandbox, "ask; ask").await;
    until_paused(&sandbox).await;
    assert!(matches!(sandbox.wake().await, Err(Error::OverBudget(_))));
    assert!(matches!(sandbox.shell("true").output().await, Err(Error::OverBudget(_))));
    let too_little = sandbox.set_budget(dollars("0.25")).await.unwrap_err();
    assert!(too_little.to_string().contains("spent $0.25 already"), "{too_little}");
    assert_eq!(world.model.calls().len(), 1);

    sandbox.set_budget(dollars("5")).await.unwrap();
    let mut statuses = String::new();
    agent.stdout.take().unwrap().read_to_string(&mut statuses).await.unwrap();
    assert_eq!(statuses, "200\n200\n");
    let receipt = serde_json::to_value(sandbox.destroy().await.unwrap()).unwrap();
    assert_eq!(
        ["llm_cost", "sandbox_cost", "budget"].map(|name| receipt[name].as_f64()),
        [0.25, 0.5, 5.0].map(Some)
    );
    assert_eq!(world.levels(&sandbox).await[2..], ["sandbox exhausted 0.25", "sandbox set 0.25"]);
}

pub async fn a_disk_that_cannot_be_saved_means_a_pause(isolation: Isolation) {
    let world = World::new(quarter).await;
    world.write("last-snapshots", "a file, where a folder should be");
    let sandbox = world.sandbox(isolation).budget(dollars("0.20")).create().await.unwrap();
    let _agent = start(&sandbox, "echo kept > work.txt; ask").await;
    until_paused(&sandbox).await;
    assert!(sandbox.info().reason.unwrap().contains("its disk cannot be saved"));
    sandbox.set_budget(dollars("1")).await.unwrap();
    assert_eq!(sh(&sandbox, "cat work.txt").await, "kept\n");
}

pub async fn work_can_be_fetched_without_raising_the_budget(isolation: Isolation) {
    let world = World::new(quarter).await;
    for stop_first in [false, true] {
        let builder = world.sandbox(isolation).budget(dollars("0.20")).on_budget(OnBudget::Pause);
        let sandbox = builder.create().await.unwrap();
        let _agent = start(&sandbox, "echo kept > work.txt; ask; ask").await;
        until_paused(&sandbox).await;
        if stop_first {
            sandbox.stop().await.unwrap();
        }
        assert!(sandbox.wake().await.unwrap_err().to_string().contains("last snapshot"));
        sandbox.destroy().await.unwrap();
        let reader = world.engine.read_last_snapshot(sandbox.id()).await.unwrap();
        assert_eq!(sh(&reader, "cat work.txt").await, "kept\n");
    }
    assert_eq!(world.model.calls().len(), 2);
}

pub async fn a_sleep_holds_new_calls_and_records_the_one_under_way(isolation: Isolation) {
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let asleep = Arc::new(Barrier::new(2));
    let gate = Arc::clone(&asleep);
    let world = World::new(move |request| {
        arrived.send(()).unwrap();
        if request.turn == 0 {
            gate.wait();
        }
        quarter(request)
    })
    .await;
    let sandbox = world.sandbox(isolation).budget(dollars("0.60")).create().await.unwrap();
    let agent = start(&sandbox, "ask & ask; wait").await;
    arrivals.recv().await;
    sandbox.sleep().await.unwrap();
    asleep.wait();
    let mut events = sandbox.events();
    while events.next().await.unwrap().unwrap().kind != EventKind::LlmCall {}
    assert_eq!(world.engine.verify("last").await.unwrap().usage().llm_cost, dollars("0.25"));
    assert!(tokio::time::timeout(Duration::from_millis(500), arrivals.recv()).await.is_err());

    sandbox.wake().await.unwrap();
    assert!(agent.wait().await.unwrap().success());
    assert_eq!(sandbox.info().usage.llm_cost, dollars("0.50"));
}

pub async fn set_up_is_held_to_the_budget_too(isolation: Isolation) {
    let world = World::new(quarter).await;
    let builder = world.sandbox(isolation).budget(dollars("0.20")).on_budget(OnBudget::Pause);
    let error = builder
        .init_script(crate::world::script("ask; ask; sleep 999"))
        .create()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("of its budget of $0.20"), "{error}");
    assert_eq!(world.model.calls().len(), 1);
}

pub async fn spending_outlasts_the_process_and_the_sessions(isolation: Isolation) {
    let mut world = World::new(quarter).await;
    let builder = world.sandbox(isolation).budget(dollars("0.60")).persistent(true);
    let sandbox = builder.create().await.unwrap();
    sh(&sandbox, "ask; ask").await;
    sandbox.stop().await.unwrap();
    drop(sandbox);
    world.reopen();
    let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
    assert_eq!(world.engine.delete_sessions_before(tomorrow).await.unwrap(), 1);

    let sandbox = world.engine.attach("last").await.unwrap();
    assert_eq!(
        (sandbox.state(), sandbox.info().usage.llm_cost),
        (SandboxState::Stopped, dollars("0.5"))
    );
    sandbox.wake().await.unwrap();
    let _agent = start(&sandbox, "ask; ask").await;
    sandbox.destroyed().await;
    // The warning was given before.
    assert_eq!(world.levels(&sandbox).await, ["sandbox critical 0.75", "sandbox exhausted 0.75"]);
    let spending = world.engine.spending(SystemTime::UNIX_EPOCH..=tomorrow).await.unwrap();
    let of_model = spending.iter().filter(|it| it.model.as_deref() == Some("claude-sonnet-5-5"));
    assert_eq!(of_model.map(|it| it.usage.llm_cost).sum::<caged::Money>(), dollars("0.75"));
}
