//! What `agent` gives a sandbox. No real agent runs here: `cargo xtask agents` has those.

use caged::{Engine, Error, Isolation, Network, SandboxBuilder, SandboxInfo, Secret};
use caged_scripted::{Reply, Server};

use crate::setup::{image_with, serve_files};
use crate::world::{World, sh};

const KEY: &str = "made-up-key";

async fn store(engine: &Engine, names: &[&str]) {
    for &name in names {
        engine.set_secret(Secret::new(name, KEY)).await.unwrap();
    }
}

async fn declared(builder: SandboxBuilder) -> SandboxInfo {
    builder.declare().await.unwrap().info()
}

async fn refusal(builder: SandboxBuilder) -> String {
    match builder.declare().await.map(|pending| pending.info()) {
        Err(Error::Invalid(message)) => message,
        other => panic!("{other:?}"),
    }
}

pub async fn an_agent_that_cannot_work_is_refused_before_anything_is_made(isolation: Isolation) {
    let world = World::new();
    let with = |agent| world.sandbox(isolation).agent(agent);
    assert_eq!(
        refusal(with("copilot")).await,
        "there is no agent \"copilot\"; the agents are claude-code, codex, aider, grok, cline, \
         continue, goose"
    );
    store(&world.engine, &["XAI_API_KEY"]).await;
    assert_eq!(
        refusal(with("grok").agent("claude")).await,
        "claude-code needs an API key, and none is stored; run `caged secrets set ANTHROPIC_API_KEY`"
    );
    assert!(refusal(with("aider")).await.ends_with("or GEMINI_API_KEY, or OPENROUTER_API_KEY"));
    assert!(
        refusal(with("grok").network(Network::None)).await.contains("the network mode is none")
    );
    assert!(matches!(world.engine.sandbox_info("last").await, Err(Error::NotFound(_))));
}

pub async fn an_agent_gets_its_keys_its_providers_and_room_to_run(isolation: Isolation) {
    let world = World::new();
    store(&world.engine, &["ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "XAI_API_KEY"]).await;
    let with =
        |agent| world.sandbox(isolation).network(Network::allowlist(["a.test"])).agent(agent);
    let gemini = "generativelanguage.googleapis.com";

    let info = declared(with("Claude").agent("claude-code").agent("continue")).await;
    assert_eq!(info.agents, ["claude-code", "continue"]);
    assert_eq!(info.secrets, ["ANTHROPIC_API_KEY"]);
    assert_eq!(info.network, Network::allowlist(["a.test", "api.anthropic.com"]));
    assert_eq!((info.memory_mib, info.template.as_str()), (1024, "minimal"));

    let info = declared(with("aider")).await;
    assert_eq!(info.secrets, ["ANTHROPIC_API_KEY", "GOOGLE_API_KEY"]);
    assert_eq!(info.network, Network::allowlist(["a.test", "api.anthropic.com", gemini]));
    assert_eq!(info.template, "python");

    let info = declared(with("aider").secret("GOOGLE_API_KEY").template("node").memory_mib(2048));
    let info = info.await;
    assert_eq!(info.secrets, ["GOOGLE_API_KEY"]);
    assert_eq!(info.network, Network::allowlist(["a.test", gemini]));
    assert_eq!((info.memory_mib, info.template.as_str()), (2048, "node"));
}

/// It stands for apt, and brings an npm whose registry the image could not name before.
const APT: &str = r#"#!/bin/sh
[ "$1" = install ] || exit 0
cat > /usr/bin/npm <<'END'
#!/bin/sh
[ "$1" = config ] && exec echo http://registry.test/
curl -sf -o /usr/local/bin/codex http://registry.test/codex && chmod +x /usr/local/bin/codex
END
chmod +x /usr/bin/npm
"#;

pub async fn an_agent_is_installed_once_and_its_image_keeps_no_root(isolation: Isolation) {
    let (world, site) = (World::new(), tempfile::tempdir().unwrap());
    let image = image_with(&world, isolation, "/usr/bin/apt-get", APT, site.path()).await;
    let codex = "#!/bin/sh\necho \"$CODEX_API_KEY $OPENAI_API_KEY $CODEX_CA_CERTIFICATE\"\n";
    std::fs::write(site.path().join("codex"), codex).unwrap();
    let requests = serve_files(site.path().into());

    // Two installations that share a cache, each with an extra root of its own.
    let roots =
        [(); 2].map(|()| Server::https(KEY, |_| Reply::default()).unwrap().ca_pem().to_owned());
    for (own, other) in [(&roots[0], &roots[1]), (&roots[1], &roots[0])] {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("ca.pem"), own).unwrap();
        std::fs::write(home.path().join("config.toml"), "egress.extra_ca = ['ca.pem']").unwrap();
        let engine = Engine::builder().home(home.path()).cache(site.path().join("cache"));
        let engine = engine.open().unwrap();
        engine.import_image(&image, "bare").await.unwrap();
        store(&engine, &["OPENAI_API_KEY"]).await;
        let new = engine.sandbox().isolation(isolation).template("bare").agent("codex");
        let new = new.network(Network::Allowlist(Vec::new())).env("CODEX_CA_CERTIFICATE", "mine");
        let sandbox = new.create().await.unwrap();

        let output = sh(&sandbox, "codex").await;
        let [key, alias, ca] = output.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{output}")
        };
        assert!(key.contains("placeholder") && key == alias && ca == "mine", "{output}");
        assert!(sh(&sandbox, "cat /etc/codex/config.toml").await.contains("plugins = false"));
        assert!(sh(&sandbox, "curl -s registry.test").await.starts_with("Caged"));
        let trusted = "cat /etc/ssl/certs/ca-certificates.crt /usr/local/share/ca-certificates/*";
        let trusted = sh(&sandbox, trusted).await;
        assert!(trusted.contains(own) && !trusted.contains(other));
        assert!(trusted.matches("BEGIN CERTIFICATE").count() > 100);
        sandbox.destroy().await.unwrap();
    }
    assert_eq!(requests.all(), ["/codex"]);
}
