//! The three modes.

use std::net::UdpSocket;
use std::process::Command;

use caged::{Error, Isolation, Network};
use caged_netns::PUBLIC;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::world::{Seen, World, denials, perl, serve, serve_http, sh, with_prelude};

/// Sends a TXT query over UDP and over TCP, and says whether each answer holds the record.
const ASK_FOR_TXT: &str = r#"$q = pack('n6', 1, 256, 1, 0, 0, 0) . pack('(C/a)*', split(/\./, $name), '') . pack('n2', 16, 1);
    $s = udp('198.19.0.1:53'); $s->send($q); $s->recv($r, 999); print $r =~ /a note/ ? 'yes ' : 'no ';
    $s = tcp('198.19.0.1:53'); print $s pack('n/a', $q); sysread $s, $r, 999; print $r =~ /a note/ ? 'yes' : 'no'"#;

pub async fn full_mode_reaches_public_names_and_records_every_flow(isolation: Isolation) {
    let world = World::new();
    serve_http((PUBLIC, 80));
    let capture = world.home.path().join("frames.pcap");
    let sandbox = world.sandbox(isolation).pcap(&capture).create().await.unwrap();
    let fetched =
        sh(&sandbox, "curl -sS http://Web.test./ http://198.51.100.1/ http://missing.test/").await;
    assert_eq!(
        fetched,
        "Host: Web.test.\nHost: 198.51.100.1\ncurl: (6) Could not resolve host: missing.test\n"
    );
    assert_eq!(perl(&sandbox, &format!("$name = 'web.test'; {ASK_FOR_TXT}")).await, "yes yes");

    let flows = world.flows(&sandbox).await;
    let find = |protocol: &str, host: &str| {
        let is_it = |flow: &&serde_json::Value| {
            flow["protocol"] == protocol && flow["host"] == host && flow["query"] != "AAAA"
        };
        flows.iter().find(is_it).unwrap_or_else(|| panic!("{flows:#?}"))
    };
    let web = find("tcp", "web.test");
    assert_eq!(
        [&web["port"], &web["allowed"], &web["address"]],
        [&json!(80), &json!(true), &json!("198.51.100.1:80")]
    );
    assert!(web["bytes_sent"].as_u64() > Some(40) && web["bytes_received"] == 55, "{web}");
    assert_eq!(find("tcp", "198.51.100.1")["allowed"], true);
    assert_eq!(find("dns", "missing.test")["error"], "there is no such name");

    let fields = [
        "-T",
        "fields",
        "-e",
        "http.host",
        "-e",
        "http.response.code",
        "-e",
        "tcp.checksum.status",
    ];
    let mut tshark = Command::new("tshark");
    tshark
        .args(["-n", "-o", "tcp.check_checksum:TRUE", "-Y", "http", "-r"])
        .arg(capture)
        .args(fields);
    let decoded = String::from_utf8(tshark.output().unwrap().stdout).unwrap();
    assert_eq!(decoded, "Web.test.\t\t1\n\t200\t1\n198.51.100.1\t\t1\n\t200\t1\n");
}

pub async fn an_allowlist_refuses_the_rest_without_a_lookup(isolation: Isolation) {
    let world = World::new();
    let requests = [80, 8080].map(|port| serve_http((PUBLIC, port)));
    serve_http(([198, 51, 100, 9], 80));
    let outside_dns = UdpSocket::bind((PUBLIC, 53)).unwrap();
    let network = Network::allowlist(["http://*.Good.test:80/path", "198.51.100.8/30"]);
    let sandbox = world.sandbox(isolation).name("box").network(network).create().await.unwrap();

    let allowed =
        sh(&sandbox, "curl -sS a.good.test 198.51.100.9; getent hosts box | cut -c1-4").await;
    assert_eq!(allowed, "Host: a.good.test\nHost: 198.51.100.9\n127.\n");
    let refused =
        sh(&sandbox, "curl -sSi secret.evil.test a.good.test:8080 198.51.100.1 https://evil.test")
            .await;
    assert_eq!(
        refused.matches("HTTP/1.1 403 Forbidden by Caged (rule: allowlist)").count(),
        3,
        "{refused}"
    );
    assert!(
        refused.contains("secret.evil.test:80 is not on this sandbox's allowlist"),
        "{refused}"
    );
    assert!(refused.contains("alert access denied"), "{refused}");
    let others =
        "$s = udp('198.51.100.1:53'); $s->send('secret'); $s->recv($r, 9); print qq($!\\n);
        sysread tcp('evil.test:22'), $r, 9; print qq($!\\n); $name = 'txt.evil.test';";
    let others = perl(&sandbox, &format!("{others} {ASK_FOR_TXT}")).await;
    assert_eq!(others, "No route to host\nConnection reset by peer\nno no");

    let flows = world.flows(&sandbox).await;
    let refused = [
        "secret.evil.test:80",
        "a.good.test:8080",
        "198.51.100.1:80",
        "evil.test:443",
        "198.51.100.1:53",
        "evil.test:22",
    ];
    assert_eq!(denials(&flows), refused.map(|target| format!("{target} allowlist")));
    assert!(flows.iter().any(|flow| flow["host"] == "txt.evil.test" && flow["allowed"] == false));
    // The others are the metered hosts, with which an address is compared.
    assert!(
        world.lookups.all().iter().all(|name| name == "a.good.test" || !name.ends_with(".test")),
        "{:?}",
        world.lookups.all()
    );
    assert_eq!(requests.map(|seen| seen.all().len()), [1, 0]);
    outside_dns.set_nonblocking(true).unwrap();
    assert_eq!(outside_dns.recv(&mut [0; 99]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

pub async fn an_allowed_name_opens_no_other(isolation: Isolation) {
    let world = World::new();
    let requests = serve_http((PUBLIC, 80));
    let hellos = Seen::default();
    let noted = hellos.clone();
    serve((PUBLIC, 443), move |mut stream| {
        let mut hello = vec![0; 4096];
        if let Ok(len @ 1..) = std::io::Read::read(&mut stream, &mut hello) {
            noted.push(String::from_utf8_lossy(&hello[..len]));
        }
    });
    let sandbox =
        world.sandbox(isolation).network(Network::allowlist(["good.test"])).create().await.unwrap();

    let by_host = sh(&sandbox, "curl -sS -H 'Host: evil.test' good.test").await;
    assert!(
        by_host.contains("a connection to good.test asked for evil.test (rule: name_mismatch)"),
        "{by_host}"
    );
    let by_sni =
        sh(&sandbox, "curl -sS --connect-to evil.test:443:good.test:443 https://evil.test").await;
    assert!(by_sni.contains("alert access denied"), "{by_sni}");
    sh(&sandbox, "curl https://good.test").await;
    let second_request = r#"$s = tcp('good.test:80'); for $host ('good', 'evil') { $r = '';
        print $s "GET / HTTP/1.1\r\nHost: $host.test\r\n\r\n"; 1 while $r !~ /test/ and sysread $s, $r, 999 } print $!"#;
    assert_eq!(perl(&sandbox, second_request).await, "Connection reset by peer");

    let expected = ["good.test:80", "good.test:443", "good.test:80"]
        .map(|target| format!("{target} name_mismatch"));
    assert_eq!(denials(&world.flows(&sandbox).await), expected);
    assert_eq!(requests.all(), ["good.test"]);
    assert!(matches!(hellos.all().as_slice(), [hello] if hello.contains("good.test")));
}

pub async fn tightening_closes_open_connections_and_loosening_opens_again(isolation: Isolation) {
    let world = World::new();
    serve_http((PUBLIC, 80));
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    // The third connection is to an allowed name, but has asked it for another.
    let script = r#"@names = qw(kept cut fronted); @s = map { tcp("$_.test:80") } qw(kept cut kept);
        do { print join(' ', map { $s = $s[$_]; print $s "GET / HTTP/1.1\r\nHost: $names[$_].test\r\n\r\n";
            $r = ''; 1 while $r !~ /test/ and sysread $s, $r, 999; $r =~ /test/ ? 'open' : 'closed' } 0..2), "\n" } while <STDIN>"#;
    let mut client =
        sandbox.command("perl").args(["-e", &with_prelude(script)]).spawn().await.unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "open open open");

    for (network, expected) in [
        (Network::allowlist(["kept.test"]), "open closed closed"),
        (Network::None, "closed closed closed"),
    ] {
        sandbox.set_network(network).await.unwrap();
        client.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
        assert_eq!(lines.next_line().await.unwrap().unwrap(), expected);
    }
    assert!(matches!(
        sandbox.set_network(Network::allowlist(["a b"])).await,
        Err(Error::Invalid(_))
    ));
    assert!(sh(&sandbox, "curl -sS cut.test").await.contains("no network (rule: none)"));
    sandbox.set_network(Network::Full).await.unwrap();
    assert_eq!(sh(&sandbox, "curl -sS cut.test").await, "Host: cut.test\n");

    let mut denied = denials(&world.flows(&sandbox).await);
    denied.sort();
    assert_eq!(
        denied,
        [
            "cut.test:80 allowlist",
            "cut.test:80 none",
            "kept.test:80 name_mismatch",
            "kept.test:80 none"
        ]
    );
    let events = world.engine.events("last", 0, u32::MAX).await.unwrap();
    let modes: Vec<_> =
        events.iter().filter_map(|event| event.data["network_mode"].as_str()).collect();
    assert_eq!(modes, ["full", "allowlist", "none", "full"]);
}
