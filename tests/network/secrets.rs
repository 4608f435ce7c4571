//! The proxy, for hosts that a secret is bound to.

use std::io::Write;

use caged::{Isolation, Network, Repo, Sandbox, Secret};
use caged_netns::PUBLIC;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::setup::run_in;
use crate::site::{BASIC, Site, TOKEN};
use crate::world::{Seen, World, denials, read_head, serve, sh};

const BEARER: &str = r#"curl -sS -H "Authorization: Bearer $TOKEN""#;

/// A world in which `TOKEN` is bound to these hosts, and the site is trusted.
pub async fn world_with(hosts: &[&str]) -> (World, Site) {
    let site = Site::serve((PUBLIC, 443)).await;
    let world = World::with("", |engine| engine.extra_ca(site.root()));
    let secret = hosts.iter().fold(Secret::new("TOKEN", TOKEN), |secret, &host| secret.host(host));
    world.engine.set_secret(secret).await.unwrap();
    (world, site)
}

async fn start(world: &World, isolation: Isolation) -> Sandbox {
    world.sandbox(isolation).secret("TOKEN").create().await.unwrap()
}

fn masked() -> String {
    format!("Bearer {}", "*".repeat(TOKEN.len()))
}

pub async fn a_credential_is_swapped_in_either_version_of_http(isolation: Isolation) {
    let (world, site) = world_with(&["api.test", "old.test"]).await;
    let sandbox = start(&world, isolation).await;
    let cases = [
        ("1.1", "api.test", "HTTP/1.1"),
        ("2", "api.test", "HTTP/2.0"),
        ("2", "old.test", "HTTP/1.1"),
    ];
    for (done, (version, host, upstream)) in cases.into_iter().enumerate() {
        let twice =
            format!("-w ' via %{{http_version}}\\n' -d body https://{host}/a https://{host}/b");
        let answers = sh(&sandbox, &format!("{BEARER} --http{version} {twice}")).await;
        assert_eq!(answers.matches(&format!("body via {version}\n")).count(), 2, "{answers}");
        for request in &site.requests.all()[done * 2..] {
            assert!(request.contains(upstream) && request.contains(&format!("Bearer {TOKEN}\n")));
        }
        assert_eq!(site.connections.all().len(), done + 1);
    }

    let flows = world.flows(&sandbox).await;
    let flows: Vec<_> = flows.iter().filter(|flow| flow["protocol"] == "tcp").collect();
    assert_eq!(flows.len(), cases.len());
    for flow in flows {
        assert!(flow["intercepted"] == true && flow["allowed"] == true, "{flow}");
        assert!(flow["error"].is_null() && flow["address"] == "198.51.100.1:443", "{flow}");
        assert!(
            flow["bytes_sent"].as_u64() > Some(500) && flow["bytes_received"].as_u64() > Some(500)
        );
    }
}

pub async fn a_body_that_ends_with_its_connection_is_whole(isolation: Isolation) {
    let (world, _site) = world_with(&["abrupt.test"]).await;
    let sandbox = start(&world, isolation).await;
    assert_eq!(sh(&sandbox, "curl -sS https://abrupt.test").await, "unframed");
}

pub async fn anywhere_else_a_placeholder_stays_one(isolation: Isolation) {
    let (world, site) = world_with(&["api.test", "api.test:80", "http://api.test:81"]).await;
    let plain = Seen::default();
    for port in [80, 81] {
        let noted = plain.clone();
        serve((PUBLIC, port), move |mut stream| {
            let head = read_head(&stream);
            noted.push(head.iter().find(|line| line.starts_with("Authorization")).unwrap());
            stream.write_all(b"HTTP/1.1 204 None\r\n\r\n").unwrap();
        });
    }
    let sandbox = start(&world, isolation).await;
    let placeholder = sh(&sandbox, "printf %s \"$TOKEN\"").await;

    let issuer = "-o /dev/null -v 2>&1 | sed -n 's/.*issuer: CN=//p'";
    let other = sh(&sandbox, &format!("{BEARER} https://other.test {issuer}")).await;
    assert_eq!(other, "The site's CA\n");
    let elsewhere =
        r#"curl -sS -H "X-Note: $TOKEN" -d "$TOKEN" "https://api.test/$TOKEN?key=$TOKEN""#;
    assert!(sh(&sandbox, &format!("{elsewhere} {issuer}")).await.starts_with("Caged sandbox CA"));
    let counts = site.requests.all().into_iter().map(|it| it.matches(&placeholder).count());
    assert_eq!(Vec::from_iter(counts), [1, 4]);

    // Only a binding that says so lets a value go unencrypted.
    assert_eq!(sh(&sandbox, &format!("{BEARER} api.test:80 api.test:81")).await, "");
    assert_eq!(plain.all(), [&placeholder, TOKEN].map(|it| format!("Authorization: Bearer {it}")));
    let flows = world.flows(&sandbox).await;
    let other = flows.iter().find(|flow| flow["host"] == "other.test" && flow["protocol"] == "tcp");
    assert_ne!(other.unwrap()["intercepted"], true);
}

pub async fn a_server_that_echoes_gives_no_value_away(isolation: Isolation) {
    let (world, site) = world_with(&["api.test"]).await;
    let sandbox = start(&world, isolation).await;
    for version in ["1.1", "2"] {
        // In a header and the body, and for the last in a trailer too.
        for (path, times) in [("echo", 2), ("gzip", 2), ("drip", 3)] {
            let get =
                format!("{BEARER} -D- -H 'TE: trailers' --http{version} https://api.test/{path}");
            let answer = sh(&sandbox, &get).await;
            assert_eq!(answer.matches(&masked()).count(), times, "{answer}");
        }
    }
    let basic = sh(&sandbox, r#"curl -sSi -u "x-access-token:$TOKEN" https://api.test"#).await;
    assert!(site.requests.all().last().unwrap().contains(BASIC));
    assert_eq!(basic.matches(&format!("Basic {}==", "*".repeat(38))).count(), 2, "{basic}");

    let odd = sh(&sandbox, &format!("{BEARER} -i https://api.test/odd")).await;
    assert!(
        odd.starts_with("HTTP/2 502") && odd.contains("an encoding that cannot be read"),
        "{odd}"
    );
    assert!(sh(&sandbox, "curl -sS https://api.test/odd").await.starts_with("GET "));
    assert!(!format!("{:?}", world.flows(&sandbox).await).contains(TOKEN));
}

/// A client that sends just what the test writes.
async fn raw_client(sandbox: &Sandbox) -> caged::Process {
    let client =
        "exec openssl s_client -quiet -verify_return_error -connect api.test:443 2>/dev/null";
    sandbox.shell(client).spawn().await.unwrap()
}

pub async fn bodies_stream_both_ways_until_the_policy_cuts_them(isolation: Isolation) {
    let (world, _site) = world_with(&["api.test"]).await;
    let sandbox = start(&world, isolation).await;
    let mut client = raw_client(&sandbox).await;
    let (mut input, output) = (client.stdin.take().unwrap(), client.stdout.take().unwrap());
    let mut lines = BufReader::new(output).lines();

    let head = "PUT /mirror HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n";
    // Each step waits for the one before, so a proxy that held anything back would hang.
    for (sent, expected) in
        [(head, "HTTP/1.1 100 Continue"), ("4\r\none\n\r\n", "one"), ("4\r\ntwo\n\r\n", "two")]
    {
        input.write_all(sent.as_bytes()).await.unwrap();
        while lines.next_line().await.unwrap().unwrap() != expected {}
    }
    sandbox.set_network(Network::allowlist(["other.test"])).await.unwrap();
    while let Some(line) = lines.next_line().await.unwrap() {
        assert_eq!(line, "", "a cut body must not end in order");
    }
    assert_eq!(denials(&world.flows(&sandbox).await), ["api.test:443 allowlist"]);
}

pub async fn trailers_and_a_websocket_pass(isolation: Isolation) {
    let (world, site) = world_with(&["api.test"]).await;
    let sandbox = start(&world, isolation).await;
    let placeholder = sh(&sandbox, "printf %s \"$TOKEN\"").await;
    let mut client = raw_client(&sandbox).await;
    let (mut input, output) = (client.stdin.take().unwrap(), client.stdout.take().unwrap());
    let mut output = BufReader::new(output);

    let requests = format!(
        "PUT / HTTP/1.1\r\nHost: api.test\r\nTrailer: x-sum\r\nTransfer-Encoding: chunked\r\n\r\n\
         1\r\n\n\r\n0\r\nx-sum: 10\r\n\r\n\
         GET /socket HTTP/1.1\r\nHost: api.test\r\nAuthorization: Bearer {placeholder}\r\n\
         Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n"
    );
    input.write_all(requests.as_bytes()).await.unwrap();
    let mut heads = String::new();
    while !(heads.contains("HTTP/1.1 101") && heads.ends_with("\r\n\r\n")) {
        assert_ne!(output.read_line(&mut heads).await.unwrap(), 0, "{heads}");
    }
    input.write_all(&[0x81, 0x80, 1, 2, 3, 4]).await.unwrap();
    let mut frames = Vec::new();
    output.read_to_end(&mut frames).await.unwrap();
    assert_eq!(frames, b"\x01\x07Bearer \x80\x0d*************");

    let [upload, upgrade] = &site.requests.all()[..] else { panic!("{:?}", site.requests.all()) };
    assert!(upload.contains("x-sum: 10\n"), "{upload}");
    assert!(upgrade.contains(TOKEN) && !upgrade.contains("deflate"), "{upgrade}");
}

pub async fn a_request_for_another_host_is_refused_and_recorded(isolation: Isolation) {
    let (world, site) = world_with(&["api.test"]).await;
    let sandbox = start(&world, isolation).await;
    let refused = [
        ("--http1.1 -H 'Host: other.test'", "name_mismatch"),
        ("--http2 -H 'Host: other.test'", "name_mismatch"),
        ("--http1.1 --request-target https://other.test/", "name_mismatch"),
        ("--http1.1 -X CONNECT --request-target api.test:443", "method"),
        ("-X TRACE", "method"),
    ];
    for (options, rule) in refused {
        let answer = sh(&sandbox, &format!("{BEARER} -i {options} https://api.test")).await;
        assert!(answer.contains(" 403") && answer.contains(&format!("(rule: {rule})")), "{answer}");
    }
    let by_sni = "--connect-to ::api.test: -H 'Host: api.test' https://other.test";
    assert!(sh(&sandbox, &format!("{BEARER} {by_sni}")).await.contains("alert access denied"));

    let rules = refused.map(|(_, rule)| rule).into_iter().chain(["name_mismatch"]);
    let expected = Vec::from_iter(rules.map(|rule| format!("api.test:443 {rule}")));
    assert_eq!(denials(&world.flows(&sandbox).await), expected);
    assert_eq!(site.connections.all(), [""; 0]);
}

pub async fn a_server_with_a_bad_certificate_gets_nothing(isolation: Isolation) {
    let (world, site) = world_with(&["misnamed.test", "api.test:8443"]).await;
    let stranger = Site::serve((PUBLIC, 8443)).await;
    let sandbox = start(&world, isolation).await;
    for host in ["misnamed.test", "api.test:8443"] {
        let answer = sh(&sandbox, &format!("{BEARER} -i 'https://{host}/?private'")).await;
        assert!(answer.starts_with("HTTP/2 502"), "{answer}");
        assert!(answer.contains("its certificate is not trusted") && answer.contains("extra_ca"));
    }
    let flows = world.flows(&sandbox).await;
    let errors = Vec::from_iter(flows.iter().filter_map(|flow| flow["error"].as_str()));
    assert_eq!(errors.len(), 2);
    assert!(errors.iter().all(|it| it.contains("not trusted") && !it.contains("private")));
    assert_eq!([site.requests.all(), stranger.requests.all()], [[""; 0]; 2]);
}

pub async fn git_clones_many_refs_and_pushes_50_mb(isolation: Isolation) {
    let (world, site) = world_with(&["git.test"]).await;
    run_in(
        site.folder(),
        r#"git init -q --bare -b main big.git; cd big.git
        for n in $(seq 2000); do
            printf 'commit refs/heads/b%s\ncommitter t <t@test> %s +0000\ndata 0\n\n' $n $n
        done | git fast-import --quiet; git branch main b1"#,
    );
    let repo = Repo::new("https://git.test/git/big.git").token(TOKEN);
    let cloned = world.sandbox(isolation).repo(repo).create().await.unwrap();
    assert_eq!(sh(&cloned, "git branch --show-current").await, "main\n");

    let sandbox = start(&world, isolation).await;
    let script = r#"set -e; git clone -q "https://x-access-token:$TOKEN@git.test/git/big.git" /tmp/big
        cd /tmp/big; git branch -r | grep -c origin/b; git config core.compression 0
        { head -c 50000000 /dev/urandom; echo "$TOKEN"; } > blob; git add blob
        git -c user.name=t -c user.email=t@test commit -qm blob; git push -q; git rev-parse HEAD"#;
    let output = sh(&sandbox, script).await;
    let commit = output.strip_prefix("2000\n").unwrap_or_else(|| panic!("{output}")).trim();
    run_in(site.folder(), &format!("cd big.git; git fsck; test $(git rev-parse main) = {commit}"));

    let search = "grep -rl 'made-up-[t]oken' /workspace /root /etc; env | grep 'made-up-[t]oken'";
    assert_eq!(sh(&cloned, search).await, "");
}
