//! What set-up may reach, and what it leaves behind.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use caged::{Engine, Error, Isolation, Network, Repo};
use caged_netns::PUBLIC;

use crate::world::{Seen, World, read_head, serve, serve_http, sh};

const TOKEN: &str = "made-up-token";

/// `x-access-token`, a colon and the token, in Base64.
const AUTHORIZATION: &str = "Authorization: Basic eC1hY2Nlc3MtdG9rZW46bWFkZS11cC10b2tlbg==";

pub fn run_in(folder: &Path, script: &str) {
    let status = Command::new("sh").args(["-ec", script]).current_dir(folder).status();
    assert!(status.unwrap().success());
}

/// Serves a folder's files, which git can clone from. Those under `/private` need the token.
pub fn serve_files(root: PathBuf) -> Seen {
    let seen = Seen::default();
    let noted = seen.clone();
    serve((PUBLIC, 80), move |mut stream| {
        let head = read_head(&stream);
        let Some(path) = head.first().and_then(|line| line.split([' ', '?']).nth(1)) else {
            return;
        };
        noted.push(path);
        let is_allowed = !path.starts_with("/private") || head.iter().any(|it| it == AUTHORIZATION);
        let (status, body) = match std::fs::read(root.join(&path[1..])) {
            _ if !is_allowed => ("401 Who\r\nWWW-Authenticate: Basic realm=\"git\"", Vec::new()),
            Ok(body) => ("200 OK", body),
            Err(_) => ("404 None", Vec::new()),
        };
        let length = body.len();
        let _ = write!(
            stream,
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n"
        );
        let _ = stream.write_all(&body);
    });
    seen
}

pub async fn a_clone_passes_an_allowlist_and_leaves_no_token(isolation: Isolation) {
    let (world, site) = (World::new(), tempfile::tempdir().unwrap());
    run_in(
        site.path(),
        "git init -q -b main work; cd work; git config user.name test; git config user.email t@test
        mkdir app; echo main > app/file; git add .; git commit -qm one
        git checkout -qb side; echo side > app/file; git commit -qam two
        git clone -q --bare . ../private.git; git -C ../private.git update-server-info",
    );
    serve_files(site.path().into());
    serve_http((PUBLIC, 8080));
    let new = || world.sandbox(isolation).network(Network::allowlist(["llm.test"]));
    let repo = Repo::new("http://git.test/private.git").branch("side").subdirectory("app");

    let error = new().repo(repo.clone()).create().await;
    let Err(Error::Setup { output, .. }) = error else { panic!("{error:?}") };
    assert!(output.contains("could not read Username"), "{output}");

    let script = "curl -sf git.test:8080 > reached; curl -s other.test:8080 > refused";
    let sandbox = new().repo(repo.token(TOKEN)).init_script(script).create().await.unwrap();
    assert_eq!(
        sh(&sandbox, "pwd; cat file reached").await,
        "/workspace/app\nside\nHost: git.test:8080\n"
    );
    assert!(sh(&sandbox, "cat refused").await.contains("other.test:8080 is not on"));
    assert!(sh(&sandbox, "curl -s git.test:8080").await.contains("git.test:8080 is not on"));
    let search =
        "grep -rl 'made-up-[t]oken' /workspace /root /tmp /etc; env | grep 'made-up-[t]oken'";
    assert_eq!(sh(&sandbox, search).await, "");

    sandbox.destroy().await.unwrap();
    let record = format!("{:?}", world.engine.events(sandbox.id(), 0, u32::MAX).await.unwrap());
    assert!(record.contains("for set-up") && !record.contains(TOKEN));
}

/// Writes an archive of the default image, with `script` as the program at `path`, into `folder`.
pub async fn image_with(
    world: &World,
    isolation: Isolation,
    path: &str,
    script: &str,
    folder: &Path,
) -> PathBuf {
    let plain = world.sandbox(isolation).create().await.unwrap();
    plain.write_file(path, script).await.unwrap();
    // The image must not start out with the roots that this sandbox was given.
    let pack = format!(
        "chmod +x {path}; cd /; rm usr/local/share/ca-certificates/caged-* etc/ssl/certs/caged-*
        cat usr/share/ca-certificates/*/* > etc/ssl/certs/ca-certificates.crt
        tar cf /workspace/root.tar bin etc lib lib64 sbin usr"
    );
    assert_eq!(sh(&plain, &pack).await, "");
    plain.download("root.tar", folder.join("root.tar")).await.unwrap();
    plain.destroy().await.unwrap();
    folder.join("root.tar")
}

/// It stands for npm, and is set to use a registry of its own.
const NPM: &str = r#"#!/bin/sh
[ "$1" = config ] && exec echo "${NPM_CONFIG_REGISTRY:-http://registry.test/}"
for name; do :; done
openssl storeutl -noout -text "$SSL_CERT_FILE" | grep -c 'Subject: CN=Caged' > /usr/local/authorities
curl -sf -o "/usr/local/bin/$name" "http://registry.test/$name" && chmod +x "/usr/local/bin/$name"
"#;

pub async fn packages_come_from_the_images_registry_and_only_once(isolation: Isolation) {
    let (world, site) = (World::new(), tempfile::tempdir().unwrap());
    let image = image_with(&world, isolation, "/usr/bin/npm", NPM, site.path()).await;
    std::fs::write(site.path().join("tool"), "#!/bin/sh\necho installed\n").unwrap();
    let requests = serve_files(site.path().into());

    let engine = Engine::builder().home(world.home.path()).cache(site.path().join("cache"));
    let engine = engine.open().unwrap();
    engine.import_image(image, "with-npm").await.unwrap();
    let new = || engine.sandbox().isolation(isolation).template("with-npm");
    let listed = || new().network(Network::allowlist(["llm.test"]));

    let error = listed().package("npm:missing").create().await;
    assert!(matches!(error, Err(Error::Setup { .. })), "{error:?}");
    let first = listed().package("npm:tool").create().await.unwrap();
    assert!(sh(&first, "tool; curl -s registry.test").await.starts_with("installed\nCaged"));
    assert_eq!(engine.sandbox_info("last").await.unwrap().id, first.id());
    let installer = engine.sessions(1, 1).await.unwrap().remove(0).sandbox_id;
    assert!(matches!(engine.attach(&installer).await, Err(Error::Forbidden(_))));
    let second = new().network(Network::None).package("npm:tool").create().await.unwrap();
    // Other installations may get this image, so its installer did not trust this one's proxy.
    assert_eq!(sh(&second, "tool; cat /usr/local/authorities").await, "installed\n0\n");
    assert_eq!(requests.all(), ["/missing", "/tool"]);

    let third = listed().env("NPM_CONFIG_REGISTRY", "http://other.test/");
    let third =
        third.init_script("npm install tool; ! curl -f other.test/tool").create().await.unwrap();
    assert_eq!(sh(&third, "tool; cat /usr/local/authorities").await, "installed\n1\n");
    let cut_off = new().network(Network::None).init_script("npm install tool").create().await;
    assert!(matches!(cut_off, Err(Error::Setup { .. })), "{cut_off:?}");

    for sandbox in [first, second, third] {
        sandbox.destroy().await.unwrap();
    }
    assert_eq!(engine.prune_images(true).await.unwrap().len(), 2);
}
