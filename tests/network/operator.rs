//! What the operator decides for every sandbox.

use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};

use caged::{Isolation, Network};
use caged_netns::PUBLIC;

use crate::world::{Seen, World, denials, read_head, serve, serve_http, sh, splice};

pub async fn the_host_and_private_ranges_are_refused_unless_named(isolation: Isolation) {
    let config = "\u{feff}[egress]\r\nallow_private = ['127.0.0.1:81', 'loopback.test:82']\r\n\
        [egress.routes]\r\n'Missing.test:80' = '127.0.0.1:83'\r\n";
    let world = World::with(config, |engine| engine.route("api.test:80", "127.0.0.1:82"));
    let requests = [80, 81, 82, 83].map(|port| serve_http((Ipv4Addr::UNSPECIFIED, port)));
    let _api = world.engine.shield_port(82);
    let neighbour = world.sandbox(isolation).create().await.unwrap();
    let listen = "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 1, LocalPort => 80); fork or sleep 99'";
    sh(&neighbour, listen).await;
    // An allowlist opens none of them either.
    let network = Network::allowlist(["*.test", "0.0.0.0/0"]);
    let sandbox = world.sandbox(isolation).network(network).create().await.unwrap();

    let refused = [
        ("loopback.test:80", "loopback"),
        ("mapped.test:80", "loopback"),
        ("own.test:80", "host_address"),
        ("203.0.113.2:80", "host_address"),
        ("198.19.0.1:80", "reserved_range"),
        ("198.19.0.3:80", "reserved_range"),
        ("loopback.test:82", "shielded_port"),
        ("api.test:80", "shielded_port"),
    ];
    for (target, rule) in refused {
        let answer = sh(&sandbox, &format!("curl -sS {target}")).await;
        assert!(answer.contains(&format!("(rule: {rule})")), "{target}: {answer}");
    }
    // The neighbour's address is this guest's own.
    assert!(sh(&sandbox, "curl -sS 198.19.0.2").await.contains("Failed to connect"));
    assert_eq!(
        sh(&sandbox, "curl -sS mapped.test:81 missing.test").await,
        "Host: mapped.test:81\nHost: missing.test\n"
    );

    assert_eq!(
        denials(&world.flows(&sandbox).await),
        refused.map(|(target, rule)| format!("{target} {rule}"))
    );
    assert_eq!(requests.map(|seen| seen.all().len()), [0, 1, 0, 1]);
    assert!(!world.lookups.all().contains(&"missing.test".to_owned()));
}

pub async fn an_upstream_proxy_carries_all_but_its_exemptions(isolation: Isolation) {
    let world =
        World::with("", |engine| engine.proxy("http://me:made-up@localhost:3128", ".direct.test"));
    serve_http((PUBLIC, 80));
    let tunnels = Seen::default();
    let noted = tunnels.clone();
    serve((Ipv4Addr::LOCALHOST, 3128), move |mut client| {
        let head = read_head(&client);
        assert!(head.contains(&"Proxy-Authorization: Basic bWU6bWFkZS11cA==".to_owned()));
        noted.push(&head[0]);
        if head[0].contains("banned") {
            return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").unwrap();
        }
        let server = TcpStream::connect((PUBLIC, 80)).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        splice(&client, &server);
    });
    let sandbox = world.sandbox(isolation).create().await.unwrap();

    let fetched =
        sh(&sandbox, "curl -s only-the-proxy-knows.test a.direct.test banned.test loopback.test")
            .await;
    assert!(
        fetched.starts_with("Host: only-the-proxy-knows.test\nHost: a.direct.test\nCaged refused"),
        "{fetched}"
    );
    assert_eq!(
        tunnels.all(),
        ["only-the-proxy-knows", "banned"].map(|name| format!("CONNECT {name}.test:80 HTTP/1.1"))
    );
    assert!(!sh(&sandbox, "env").await.contains("made-up"));
    let flows = world.flows(&sandbox).await;
    assert!(
        flows
            .iter()
            .any(|flow| flow["error"] == "the upstream proxy failed: it answered with status 403")
    );
}

pub async fn the_hosts_extra_roots_reach_the_guest(isolation: Isolation) {
    let keys = tempfile::TempDir::new().unwrap();
    let openssl = |args: &str| {
        let mut command = std::process::Command::new("openssl");
        command.current_dir(keys.path()).args(args.split(' ')).stdout(std::process::Stdio::piped());
        command
    };
    let new_root = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=secure.test \
        -addext subjectAltName=DNS:secure.test -keyout both.pem -out both.pem";
    assert!(openssl(new_root).output().unwrap().status.success());
    let mut server =
        openssl(&format!("s_server -www -naccept 1 -accept {PUBLIC}:443 -cert both.pem"))
            .spawn()
            .unwrap();

    let world =
        World::with(&format!("egress.extra_ca = [{:?}]", keys.path().join("both.pem")), |engine| {
            engine
        });
    let sandbox = world
        .sandbox(isolation)
        .network(Network::allowlist(["secure.test"]))
        .create()
        .await
        .unwrap();
    let script = "update-ca-certificates > /dev/null 2>&1; grep -rl PRIVATE /etc/ssl /usr/local/share/ca-certificates
        curl -s --retry 9 --retry-connrefused -o /dev/null -w '%{http_code}' https://secure.test";
    let status = sh(&sandbox, script).await;
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!(status, "200");
}
