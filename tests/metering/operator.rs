//! What the operator sets for everyone.

use caged::{Error, Isolation, Network};

use crate::world::{FREE_COMPUTE, World, dollars, quarter, sandbox, sh, start, until_paused};

pub async fn a_monthly_cap_holds_across_an_accounts_sandboxes(isolation: Isolation) {
    let world = World::new(quarter).await;
    world.write("config.toml", "[budget]\nmonthly = 100\n[budget.accounts]\nlocal = '$0.60'");
    assert_eq!(world.engine.monthly_cap().await.unwrap(), Some(dollars("0.60")));
    let first = world.sandbox(isolation).create().await.unwrap();
    let second = world.sandbox(isolation).create().await.unwrap();
    let four = "while [ ! -e go ]; do sleep 0.05; done; ask & ask & ask & ask & wait";
    let _agents = (start(&first, four).await, start(&second, four).await);
    // The first may have spent it all, and the second be paused, before that is told to go.
    let _ = tokio::join!(first.write_file("go", ""), second.write_file("go", ""));
    until_paused(&first).await;
    until_paused(&second).await;
    assert_eq!(world.model.calls().len(), 3);
    assert!(first.info().reason.unwrap().contains("$0.75 of its monthly cap of $0.60"));

    assert!(matches!(world.sandbox(isolation).create().await, Err(Error::OverBudget(_))));
    assert!(matches!(first.wake().await, Err(Error::OverBudget(_))));
    sandbox(&world.engine.as_owner("other", "owner"), isolation).create().await.unwrap();
    world.write("config.toml", "[budget]\nmonthly = 100");
    first.wake().await.unwrap();
    assert_eq!(sh(&first, "ask").await, "200\n");
}

pub async fn a_new_ceiling_stops_an_agent_that_never_rests(isolation: Isolation) {
    let world = World::new(quarter).await;
    let sandbox = world.sandbox(isolation).budget(dollars("5000")).create().await.unwrap();
    let _agent = start(&sandbox, "for i in $(seq 1000); do ask; sleep 0.5; done").await;
    world.write("config.toml", "[budget]\nceiling = 0.25");
    sandbox.destroyed().await;
    assert_eq!(sandbox.info().budget, Some(dollars("0.25")));
    assert_eq!(serde_json::to_value(sandbox.destroy().await.unwrap()).unwrap()["budget"], 0.25);
}

pub async fn no_setting_of_a_sandbox_loosens_a_ceiling(isolation: Isolation) {
    let world = World::new(quarter).await;
    let old = world.sandbox(isolation).budget(dollars("50")).create().await.unwrap();
    old.stop().await.unwrap();
    world
        .write("config.toml", "[budget]\nceiling = 2\n[egress]\nceiling = ['*.anthropic.com:443']");
    let new = || world.sandbox(isolation);
    let wider = [
        new().budget(dollars("2.01")),
        new().network(Network::Full),
        new().network(Network::allowlist(["api.anthropic.com", "api.openai.com"])),
    ];
    for builder in wider {
        let error = builder.create().await.unwrap_err().to_string();
        assert!(error.contains("`ceiling` under ["), "{error}");
    }

    let sandbox = new().create().await.unwrap();
    assert_eq!(sandbox.info().budget, Some(dollars("2")));
    assert!(matches!(sandbox.set_budget(dollars("3")).await, Err(Error::Invalid(_))));
    assert!(matches!(sandbox.set_network(Network::Full).await, Err(Error::Invalid(_))));
    old.wake().await.unwrap();
    for sandbox in [sandbox, old] {
        let output = sh(&sandbox, "ask; post api.openai.com/v1/responses '{}' 2>/dev/null").await;
        assert_eq!(output, "200\n000\n");
        assert_eq!(serde_json::to_value(sandbox.destroy().await.unwrap()).unwrap()["budget"], 2);
    }
}

pub async fn prices_and_hosts_can_be_added(isolation: Isolation) {
    let world = World::new(quarter).await;
    world.write(
        "prices.toml",
        &format!("{FREE_COMPUTE}[[model]]\nnames = ['own']\ninput = 1\noutput = 4\n"),
    );
    world.write("config.toml", "[llm.hosts]\n'llm.test' = 'openai'");
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    assert_eq!(
        sh(&sandbox, r#"post llm.test/v1/chat/completions '{"model":"own"}'"#).await,
        "200\n"
    );
    assert_eq!(sandbox.destroy().await.unwrap().usage().llm_cost, dollars("0.10"));

    for wrong in [
        "[llm.hosts]\n'*.test' = 'openai'",
        "[llm.hosts]\n'a.test' = 'x'",
        "[budget]\nmonthly = -1",
    ] {
        world.write("config.toml", wrong);
        let error = world.sandbox(isolation).create().await.unwrap_err().to_string();
        assert!(error.contains("config.toml, line 2: "), "{error}");
    }
}
