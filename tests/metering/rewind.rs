//! Checkpoints at each call to a model, and what forks may spend.

use std::time::SystemTime;

use caged::{Checkpoints, Error, EventKind, Isolation, OnBudget, SandboxState};

use crate::world::{World, dollars, quarter, sh, start, until_paused};

pub async fn a_session_is_forked_at_each_of_its_turns(isolation: Isolation) {
    let world = World::new(quarter).await;
    let has_memory = isolation == Isolation::Vm;
    let kept = if has_memory { Checkpoints::Memory } else { Checkpoints::Files };
    let sandbox = world.sandbox(isolation).checkpoints(kept).create().await.unwrap();
    let engine = &world.engine;
    // Each turn has its checkpoint before the next begins, however slow the host is.
    for (turn, change) in ["echo one > a", "mv a b; echo two > /dev/shm/c"].iter().enumerate() {
        sh(&sandbox, &format!("{change}; ask")).await;
        while engine.checkpoints("last").await.unwrap().len() <= turn {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }
    sh(&sandbox, "rm b").await;
    let session = sandbox.destroy().await.unwrap().session_id().to_owned();
    assert_eq!(engine.snapshots().await.unwrap(), []);

    let changes = engine.events_of_kind(&session, EventKind::FileOp, 0, 99).await.unwrap();
    let second = if has_memory { "b\none\ntwo\n" } else { "b\none\n" };
    for (operation, expected) in [("rename", "a\none\n"), ("delete", second)] {
        let event = changes.iter().find(|it| it.data["operation"] == operation).unwrap();
        let checkpoint = engine.checkpoint_at(&session, event.sequence).await.unwrap();
        let fork = engine.sandbox_from(&checkpoint.id).await.unwrap().create().await.unwrap();
        assert_eq!(sh(&fork, "ls; cat * /dev/shm/* 2>&-; ask").await, format!("{expected}200\n"));
        fork.destroy().await.unwrap();
    }
    assert!(matches!(engine.checkpoint_at(&session, 1).await, Err(Error::NotFound(_))));
    assert!(matches!(engine.checkpoint_at(&session, 9999).await, Err(Error::Invalid(_))));
    engine.delete_sessions_before(SystemTime::now()).await.unwrap();
    assert_eq!(std::fs::read_dir(world.home.path().join("snapshots")).unwrap().count(), 0);
}

pub async fn checkpoints_keep_within_their_cap_and_can_be_off(isolation: Isolation) {
    let world = World::new(quarter).await;
    world.write("config.toml", "[snapshots]\ncheckpoints = \"2MB\"");
    let kept = async || world.engine.checkpoints("last").await.unwrap();
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    sh(&sandbox, "ask; sleep 1; ask").await;
    assert_eq!(kept().await.len(), 1);
    // Each replaces the last, so the newest always fits.
    for _ in 0..4 {
        let newest = kept().await.remove(0).id;
        assert_eq!(sh(&sandbox, "head -c 900K /dev/urandom > big; ask").await, "200\n");
        while kept().await[0].id == newest {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }
    assert!(kept().await.len() < 5);
    assert_eq!(
        sh(&sandbox, "head -c 3M /dev/urandom > big; ask; sleep 2; ask").await,
        "200\n200\n"
    );
    let errors = world.data(&sandbox, EventKind::Error).await;
    assert!(matches!(&errors[..], [error] if error["code"] == "snapshot_failed"), "{errors:?}");

    let quiet = world.sandbox(isolation).checkpoints(Checkpoints::Off).create().await.unwrap();
    sh(&quiet, "echo > file; ask").await;
    assert_eq!(kept().await, []);
}

pub async fn forks_share_what_is_left_and_a_restore_refunds_nothing(isolation: Isolation) {
    let world = World::new(quarter).await;
    let new = world.sandbox(isolation).budget(dollars("1")).on_budget(OnBudget::Pause);
    let parent = new.create().await.unwrap();
    parent.snapshot().name("unspent").create().await.unwrap();
    sh(&parent, "ask").await;
    world.engine.restore_snapshot("unspent", &parent).await.unwrap();
    assert_eq!(parent.info().usage.total_cost(), dollars("0.25"));

    let forks = parent.fork(3).await.unwrap();
    let mut agents = Vec::new();
    for fork in &forks {
        agents.push(start(fork, "for i in 1 2 3 4; do ask & done; wait").await);
    }
    for fork in &forks {
        until_paused(fork).await;
    }
    assert_eq!(world.model.calls().len(), 4);
    until_paused(&parent).await;

    let from = async || world.engine.sandbox_from("unspent").await.unwrap();
    let error = from().await.create().await.unwrap_err();
    assert!(matches!(&error, Error::OverBudget(why) if why.contains("--budget")), "{error:?}");
    let funded = from().await.budget(dollars("1")).create().await.unwrap();
    assert_eq!((&*sh(&funded, "ask").await, funded.state()), ("200\n", SandboxState::Running));
}
