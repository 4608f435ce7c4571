//! The ways to a host of models that would go around the meter.

use std::io::Read;
use std::net::{Ipv4Addr, UdpSocket};

use caged::{Isolation, Money};
use caged_netns::PUBLIC;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::world::{PROVIDER, Seen, World, denials, perl, serve, serve_http, sh, with_prelude};

/// Notes the first bytes of each connection that sends any.
fn listen(address: Ipv4Addr, ports: &[u16]) -> Seen {
    let seen = Seen::default();
    for &port in ports {
        let noted = seen.clone();
        serve((address, port), move |mut stream| {
            let mut start = [0; 4096];
            if let Ok(len @ 1..) = stream.read(&mut start) {
                noted.push(String::from_utf8_lossy(&start[..len]));
            }
        });
    }
    seen
}

/// What the guest hears back from a datagram to a closed or refused port.
fn datagram_to(target: &str) -> String {
    format!("$s = udp('{target}'); $s->send('hi'); $s->recv($r, 9); print $!")
}

pub async fn no_other_way_leads_to_a_metered_host(isolation: Isolation) {
    let world = World::with("", |engine| engine.route("api.x.ai:443", "198.51.100.8:9443"));
    let (provider, relay) = (listen(PROVIDER, &[80, 443, 8443]), listen(PUBLIC, &[443]));
    let (quic, site) = (UdpSocket::bind((PROVIDER, 443)).unwrap(), serve_http((PUBLIC, 80)));
    let sandbox = world.sandbox(isolation).create().await.unwrap();

    let attempts = [
        ("https://api.anthropic.com:8443", "api.anthropic.com:8443"),
        ("http://api.anthropic.com", "api.anthropic.com:80"),
        ("http://api.anthropic.com:443", "api.anthropic.com:443"),
        ("https://198.51.100.7", "198.51.100.7:443"),
        ("https://198.51.100.8:9443", "198.51.100.8:9443"),
        ("--connect-to ::198.51.100.1: https://api.openai.com", "198.51.100.1:443"),
        ("--connect-to ::relay.test: https://api.openai.com", "relay.test:443"),
        ("-H 'Host: api.openai.com' http://relay.test", "relay.test:80"),
        // Without a name in the handshake, and with a third.
        ("--connect-to ::alias.test: https://192.0.2.1", "alias.test:443"),
        ("--connect-to ::alias.test: https://third.test", "alias.test:443"),
    ];
    for (arguments, _) in attempts {
        let answer = sh(&sandbox, &format!("curl -sSk {arguments}")).await;
        let is_refused = answer.contains("access denied") || answer.contains("unmetered_route");
        assert!(is_refused, "{arguments}: {answer}");
    }
    let second_request = r#"$s = tcp('relay.test:80'); for $host ('other.test', 'api.x.ai') { $r = '';
        print $s "GET / HTTP/1.1\r\nHost: $host\r\n\r\n"; 1 while $r !~ /test/ and sysread $s, $r, 999 } print $!"#;
    assert_eq!(perl(&sandbox, second_request).await, "Connection reset by peer");
    let datagrams = ["api.anthropic.com:443", "198.51.100.7:443", "alias.test:443"];
    for target in datagrams {
        assert_eq!(perl(&sandbox, &datagram_to(target)).await, "No route to host");
    }
    assert_eq!([provider.all(), relay.all()], [[""; 0]; 2]);
    assert_eq!(site.all(), ["other.test"]);
    quic.set_nonblocking(true).unwrap();
    assert_eq!(quic.recv(&mut [0; 9]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    // An ordinary site may share a provider's address.
    sh(&sandbox, "curl https://alias.test").await;
    assert!(matches!(&provider.all()[..], [hello] if hello.contains("alias.test")));
    let by_tcp = attempts.map(|(_, target)| target).into_iter().chain(["relay.test:80"]);
    let mut expected = Vec::from_iter(by_tcp.map(|target| format!("{target} unmetered_route")));
    expected.extend(datagrams.map(|target| format!("{target} quic")));
    assert_eq!(denials(&world.flows(&sandbox).await), expected);
}

pub async fn a_limit_closes_what_cannot_be_metered(isolation: Isolation) {
    let world = World::new();
    let requests = serve_http((PROVIDER, 80));
    let sandbox = world.sandbox(isolation).create().await.unwrap();
    let script = r#"$s = tcp('api.groq.com:80'); do { print $s "GET / HTTP/1.1\r\nHost: api.groq.com\r\n\r\n";
        $r = ''; 1 while $r !~ /com/ and sysread $s, $r, 999; print $r =~ /com/ ? "open\n" : "closed\n" } while <STDIN>"#;
    let mut client =
        sandbox.command("perl").args(["-e", &with_prelude(script)]).spawn().await.unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "open");
    assert_eq!(sh(&sandbox, "curl -sS api.mistral.ai").await, "Host: api.mistral.ai\n");
    assert_eq!(perl(&sandbox, &datagram_to("web.test:443")).await, "Connection refused");

    sandbox.set_budget(Money::from_dollars(5.0).unwrap()).await.unwrap();
    client.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "closed");
    assert!(sh(&sandbox, "curl -sS api.mistral.ai").await.contains("(rule: unmeterable_host)"));
    assert_eq!(perl(&sandbox, &datagram_to("web.test:443")).await, "No route to host");

    let flows = world.flows(&sandbox).await;
    let marked = flows.iter().filter(|flow| flow["unmetered"] == true && flow["allowed"] == true);
    assert_eq!(Vec::from_iter(marked.map(|flow| &flow["host"])), ["api.mistral.ai"]);
    assert_eq!(
        denials(&flows),
        [
            "api.groq.com:80 unmeterable_host",
            "api.mistral.ai:80 unmeterable_host",
            "web.test:443 quic"
        ]
    );
    assert_eq!(requests.all().len(), 2);
}
