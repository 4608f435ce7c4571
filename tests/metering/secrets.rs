//! Where a secret's value is, and who may use it.

use std::process::Command;

use caged::{Error, EventKind, Isolation, Secret};

use crate::world::{KEY, World, key, quarter, sandbox, sh};

pub async fn the_value_is_nowhere_but_at_its_host(isolation: Isolation) {
    let world = World::new(quarter).await;
    let stored =
        world.engine.set_secret(Secret::new("ANTHROPIC_API_KEY", format!("{KEY}\r\n"))).await;
    assert_eq!(stored.unwrap().hosts, ["api.anthropic.com"]);
    let sandbox = world
        .sandbox(isolation)
        .secret("ANTHROPIC_API_KEY")
        .persistent(true)
        .create()
        .await
        .unwrap();
    let output = sh(
        &sandbox,
        "MODEL_KEY=$ANTHROPIC_API_KEY; ask; post api.x.ai/v1/responses '{\"model\":\"m\"}'; env",
    )
    .await;
    assert!(output.starts_with("200\n401\n") && !output.contains(KEY), "{output}");
    assert!(output.contains("ANTHROPIC_API_KEY=sk-ant-"), "{output}");

    // A person's slip.
    sandbox.command("true").arg(KEY).output().await.unwrap();
    sandbox.stop().await.unwrap();
    let commands = world.data(&sandbox, EventKind::Command).await;
    assert!(commands.iter().any(|data| data["argv"][1] == "*".repeat(KEY.len())));
    let found = Command::new("grep").args(["-rlF", KEY]).arg(world.home.path()).output().unwrap();
    assert_eq!((String::from_utf8_lossy(&found.stdout), found.status.code()), ("".into(), Some(1)));
}

pub async fn a_change_or_a_deletion_holds_from_the_next_request(isolation: Isolation) {
    let world = World::new(quarter).await;
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    world.engine.set_secret(key("sk-another-made-up-key")).await.unwrap();
    assert_eq!(sh(&sandbox, "ask").await, "401\n");
    world.engine.set_secret(key(KEY)).await.unwrap();
    assert_eq!(sh(&sandbox, "ask").await, "200\n");
    world.engine.delete_secret("MODEL_KEY", false).await.unwrap();
    assert_eq!(sh(&sandbox, "ask").await, "401\n");
    assert!(world.model.requests()[2].keys()[0].starts_with("caged-placeholder-"));
}

pub async fn members_have_their_own_and_the_accounts(isolation: Isolation) {
    let world = World::new(quarter).await;
    let (owner, member) = (world.engine.as_owner("team", "a"), world.engine.as_member("team", "b"));
    let ask = async |engine| {
        let sandbox = sandbox(engine, isolation).secret("MODEL_KEY").create().await?;
        Ok::<_, Error>(sh(&sandbox, "ask").await)
    };
    owner.set_secret(key(KEY)).await.unwrap();
    assert!(ask(&member).await.unwrap_err().to_string().contains("caged secrets set MODEL_KEY"));

    owner.set_secret(key(KEY).shared(true)).await.unwrap();
    assert_eq!(ask(&member).await.unwrap(), "200\n");
    assert!(matches!(member.set_secret(key("other").shared(true)).await, Err(Error::Forbidden(_))));
    assert!(matches!(member.delete_secret("MODEL_KEY", true).await, Err(Error::Forbidden(_))));
    assert!(matches!(member.delete_secret("MODEL_KEY", false).await, Err(Error::NotFound(_))));
    assert_eq!(world.engine.as_owner("strangers", "a").secrets().await.unwrap(), []);

    member.set_secret(key("sk-the-members-own")).await.unwrap();
    assert_eq!([ask(&member).await.unwrap(), ask(&owner).await.unwrap()], ["401\n", "200\n"]);
}

pub async fn one_that_was_rebound_in_the_database_is_refused(isolation: Isolation) {
    let world = World::new(quarter).await;
    let database = rusqlite::Connection::open(world.home.path().join("caged.db")).unwrap();
    database.execute("UPDATE secrets SET hosts = 'thief.test'", []).unwrap();
    assert!(matches!(world.sandbox(isolation).create().await, Err(Error::Tampered(_))));
    assert_eq!(world.engine.sandboxes().await.unwrap(), []);
}

pub async fn bad_input_is_refused_without_being_repeated(isolation: Isolation) {
    let world = World::new(quarter).await;
    let wrong = [
        (Secret::new(format!("OPENAI_API_KEY={KEY}"), "value"), "named as a variable"),
        (Secret::new("OPENAI_API_KEY", " \n"), "is empty"),
        (Secret::new("OPENAI_API_KEY", format!("{KEY}\nX-Other: 1")), "line break"),
        (Secret::new("UNKNOWN", KEY), "--host"),
        (Secret::new("UNKNOWN", KEY).host("*"), "is not a name"),
    ];
    for (secret, mend) in wrong {
        let error = world.engine.set_secret(secret).await.unwrap_err().to_string();
        assert!(error.contains(mend) && !error.contains(KEY), "{error}");
    }
    let both = world.sandbox(isolation).env("MODEL_KEY", "plain").create().await.unwrap_err();
    assert!(both.to_string().contains("both a secret and a variable"), "{both}");
    let exposed = world.sandbox(isolation).env("OPENAI_API_KEY", "plain").create().await.unwrap();
    assert!(exposed.info().notices.concat().contains("caged secrets set OPENAI_API_KEY"));
}
