use std::cell::Cell;
use std::io::Write;
use std::sync::mpsc;
use std::{env, fs};

use caged_images::{Cache, Error, Image, Progress};
use serde_json::json;

use crate::fixture::Fixture;
use crate::layout::{self, Layout, assert_is_sample, while_damaged};
use crate::servers::{Registry, closed_port, respond, serve};

/// The user `me` with the password `secret`: as the registry keeps them, and as Docker does.
const HTPASSWD: &str = "me:$2y$04$abcdefghijklmnopqrstuu2r9OfJnfCsdneAXAGHnS4UpFFP8WIrW";
const AUTH: &str = "bWU6c2VjcmV0";

fn pull(fixture: &Fixture, name: &str) -> Result<Image, Error> {
    fixture.cache().image(name, &|_| {})
}

/// A registry that holds the sample image as `name`, and its whole reference.
fn published(fixture: &Fixture, name: &str) -> (Registry, String) {
    Layout::sample(fixture.path("layout"));
    let registry = Registry::start(fixture, json!({}), None);
    let reference = registry.push(fixture, "--all", name);
    (registry, reference)
}

#[test]
fn an_image_is_pulled_for_this_platform_once_and_with_progress() {
    let fixture = Fixture::new();
    let (registry, reference) = published(&fixture, "team/app:1");
    assert_eq!(fixture.cache().cached_image(&reference).unwrap(), None);

    let last = Cell::new((0, 0));
    let record = |progress: Progress<'_>| {
        if let Progress::Advance { done, total } = progress {
            last.set((done, total));
        }
    };
    let image = fixture.cache().image(&reference, &record).unwrap();
    assert_is_sample(&image);
    let parts = Layout(fixture.path("layout")).parts();
    let size = parts[2..].iter().map(|layer| layer["size"].as_u64().unwrap()).sum();
    assert_eq!(last.get(), (size, size));

    drop(registry);
    assert_eq!(pull(&fixture, &reference).unwrap(), image);
}

#[test]
fn a_digest_dockers_format_and_zstd_layers_give_the_same_image() {
    let fixture = Fixture::new();
    let (registry, reference) = published(&fixture, "app:1");
    let manifest = &Layout(fixture.path("layout")).parts()[0];
    let others = [
        format!("{}/app@{}", registry.address, manifest["digest"].as_str().unwrap()),
        registry.push(&fixture, "--all --format v2s2", "docker:1"),
        registry.push(&fixture, "--dest-compress-format zstd", "zstd:1"),
    ];
    let image = pull(&fixture, &reference).unwrap();
    for other in others {
        assert_eq!(pull(&fixture, &other).unwrap(), image, "{other}");
    }
    assert_eq!(fixture.shelf("images"), [image.id()]);
}

#[test]
fn a_missing_or_foreign_image_is_the_users_mistake() {
    let fixture = Fixture::new();
    let (registry, reference) = published(&fixture, "app:1");
    let foreign = registry.push(&fixture, "--override-arch arm64", "arm:1");
    for (name, reason) in [(reference + "0", "has no image"), (foreign, "is for linux/arm64")] {
        let error = pull(&fixture, &name).unwrap_err();
        assert!(error.is_invalid() && error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn a_template_comes_from_the_mirror_that_the_variable_names() {
    let Some(fixture) = Fixture::of_parent() else {
        let fixture = Fixture::new();
        let (registry, _) = published(&fixture, "hub/library/node:22");
        return fixture.run_again(&[("CAGED_IMAGE_MIRROR", &format!("{}/hub", registry.address))]);
    };
    let cache = Cache::new(fixture.path("cache"));
    let image = cache.image("node", &|_| {}).unwrap();
    assert_is_sample(&image);
    assert_eq!(image.notices(), [""; 0]);
    assert_eq!(cache.cached_image("node-22").unwrap(), Some(image));
    // The registry answers, so Debian's packages are no way out.
    assert!(matches!(cache.image("minimal", &|_| {}), Err(Error::NoSuchImage { .. })));
}

#[test]
fn any_damaged_part_fails_the_pull_without_a_fallback() {
    let fixture = Fixture::new();
    let (registry, _) = published(&fixture, "library/node:20");
    let cache = fixture.cache().with_mirror(&registry.address);
    for part in Layout(fixture.path("layout")).parts() {
        let hex = layout::hex_of(&part);
        let file = format!("registry/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]);
        while_damaged(&fixture.path(&file), || {
            let message = cache.image("node-20", &|_| {}).unwrap_err().to_string();
            assert!(message.contains(hex) && message.contains("digest"), "{message}");
        });
        assert_eq!(cache.images().unwrap(), []);
        assert_eq!(fixture.shelf("images"), [""; 0]);
    }
    assert_is_sample(&cache.image("node-20", &|_| {}).unwrap());
}

#[test]
fn a_private_registry_takes_each_kind_of_login_in_dockers_config() {
    let Some(fixture) = Fixture::of_parent() else { return Fixture::new().run_again(&[]) };
    published(&fixture, "app:1");
    fixture.write("htpasswd", HTPASSWD);
    let auth = json!({"htpasswd": {"realm": "test", "path": fixture.path("htpasswd")}});
    let registry = Registry::start(&fixture, json!({}), Some(auth));
    let (host, reference) = (&registry.address, format!("{}/app:1", registry.address));
    let login = r#"{"Username": "me", "Secret": "secret"}"#;
    let helper = format!("#!/bin/sh\n[ \"$(cat)\" = {host} ] && echo '{login}'");
    fixture.write("bin/docker-credential-test", &helper);

    for (config, reason) in [
        (json!("no object"), "missing or malformed"),
        (json!({"auths": {"other.test": {"auth": AUTH}}}), "has no login for it"),
        (json!({"auths": {host: {"username": "me", "password": "guess"}}}), r#"as "me""#),
        (json!({"credsStore": "absent"}), "credential helper"),
    ] {
        fixture.write("docker/config.json", &config.to_string());
        let message = pull(&fixture, &reference).unwrap_err().to_string();
        assert!(message.contains(reason) && message.contains("`docker login "), "{message}");
    }
    for config in [
        json!({"auths": {host: {"auth": AUTH}}}),
        json!({"auths": {host: {}}, "credsStore": "test"}),
        json!({"credsStore": "absent", "credHelpers": {host: "test"}}),
    ] {
        fixture.write("docker/config.json", &config.to_string());
        assert_is_sample(&pull(&fixture, &reference).unwrap());
        fixture.cache().forget(&reference).unwrap();
    }
}

/// As the large public registries do it, with blobs on another server.
#[test]
fn a_token_is_fetched_for_the_registry_and_goes_nowhere_else() {
    let Some(fixture) = Fixture::of_parent() else { return Fixture::new().run_again(&[]) };
    let layout = Layout::sample(fixture.path("layout"));
    let reference = layout.parts()[0]["digest"].as_str().unwrap().to_owned();
    let hex = |request: &str| request.split_once("sha256:").unwrap().1[..64].to_owned();
    let storage = serve(move |request, client| {
        if request.contains("authorization") {
            return respond(client, "400 Bad Request", b"");
        }
        respond(client, "200 OK", &fs::read(layout.0.join("blobs/sha256").join(hex(request)))?)
    });
    let tokens = serve(|request, client| {
        assert!(request.contains("scope=repository%3Aapp%3Apull"), "{request}");
        respond(client, "200 OK", br#"{"token": "pass"}"#)
    });
    let registry = serve(move |request, client| {
        let status = if request.contains("authorization: Bearer pass") {
            format!("307 Moved\r\nlocation: http://{storage}/sha256:{}", hex(request))
        } else {
            format!("401 Unauthorized\r\nwww-authenticate: Bearer realm=\"http://{tokens}/\"")
        };
        respond(client, &status, b"")
    });
    assert_is_sample(&pull(&fixture, &format!("{registry}/app@{reference}")).unwrap());
}

#[test]
fn tls_is_checked_against_the_hosts_trust_store() {
    let Some(fixture) = Fixture::of_parent() else {
        let fixture = Fixture::new();
        let roots = fixture.path("roots.pem");
        return fixture.run_again(&[("SSL_CERT_FILE", roots.to_str().unwrap())]);
    };
    published(&fixture, "app:1");
    fixture.sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        $new -subj /CN=other -keyout other.key -out roots.pem
        $new -subj /CN=root -keyout root.key -out root.pem
        $new -subj /CN=registry -keyout key.pem -out cert.pem -CA root.pem -CAkey root.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false");
    let tls = json!({"certificate": fixture.path("cert.pem"), "key": fixture.path("key.pem")});
    let registry = Registry::start(&fixture, json!({"tls": tls}), None);
    let reference = format!("{}/app:1", registry.address);

    let message = pull(&fixture, &reference).unwrap_err().to_string();
    assert!(message.contains("certificate"), "{message}");
    fixture.sh("cat root.pem >>roots.pem");
    assert_is_sample(&pull(&fixture, &reference).unwrap());
}

#[test]
fn the_proxy_is_asked_for_https_alone_and_never_for_loopback() {
    if let Some(fixture) = Fixture::of_parent() {
        assert_is_sample(&pull(&fixture, &env::var("REFERENCE").unwrap()).unwrap());
        assert!(matches!(pull(&fixture, "registry.test/app:1"), Err(Error::NoRegistry { .. })));
        return;
    }
    let fixture = Fixture::new();
    let (_registry, reference) = published(&fixture, "app:1");
    let (sender, requests) = mpsc::channel();
    let proxy = serve(move |request, client| {
        sender.send(request.lines().next().unwrap().to_owned()).unwrap();
        respond(client, "403 Forbidden", b"")
    });
    let (proxy, dead) = (format!("http://{proxy}"), format!("http://{}", closed_port()));
    fixture.run_again(&[
        ("HTTPS_PROXY", &proxy),
        ("HTTP_PROXY", &dead),
        ("NO_PROXY", "other.test"),
        ("REFERENCE", &reference),
    ]);
    assert_eq!(requests.try_iter().collect::<Vec<_>>(), ["CONNECT registry.test:443 HTTP/1.1"]);
}

#[test]
fn an_overlong_manifest_is_cut_off() {
    let registry = serve(|request, client| {
        if !request.contains("/manifests/") {
            return respond(client, "200 OK", b"");
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        (0..1024).try_for_each(|_| client.write_all(&[b' '; 65536]))
    });
    let message = pull(&Fixture::new(), &format!("{registry}/app:1")).unwrap_err().to_string();
    assert!(message.contains("its manifest is over 4 MiB"), "{message}");
}
