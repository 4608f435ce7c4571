use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const GOOD: &str = "GET / HTTP/1.1\r\nHost: a.test\r\n\r\n";
const EVIL: &str = "GET / HTTP/1.1\r\nHost: evil.test\r\n\r\n";

fn inspector() -> Inspector {
    Inspector::new(&Host::Name("a.test".into()))
}

/// Whether a whole connection passes. However it is cut into segments, the answer is the same.
fn passes(bytes: impl AsRef<[u8]>) -> bool {
    let verdicts = [1, 7, usize::MAX].map(|step| {
        let mut inspector = inspector();
        bytes.as_ref().chunks(step).for_each(|segment| inspector.sent(segment));
        inspector.finished();
        inspector.verdict().is_ok()
    });
    assert_eq!(verdicts, [verdicts[0]; 3]);
    verdicts[0]
}

/// A ClientHello, in records of at most `record_len` bytes.
fn hello(name: Option<&str>, record_len: usize) -> Vec<u8> {
    let sized = |body: &[u8]| [&u16::try_from(body.len()).unwrap().to_be_bytes(), body].concat();
    let signature_algorithms = [&[0, 13][..], &sized(&sized(&[4, 3]))].concat();
    let server_name = name.map(|name| {
        [&[0, 0][..], &sized(&sized(&[&[0][..], &sized(name.as_bytes())].concat()))].concat()
    });
    let extensions = sized(&[server_name.unwrap_or_default(), signature_algorithms].concat());
    let body = [&[3, 3][..], &[7; 32], &[0], &sized(&[0xc0, 0x2b]), &[1, 0], &extensions].concat();
    let message = [&[1, 0][..], &sized(&body)].concat();
    message.chunks(record_len).flat_map(|part| [&[22, 3, 1][..], &sized(part)].concat()).collect()
}

#[test]
fn tls_must_name_the_host_that_was_looked_up() {
    for record_len in [20, 1000] {
        assert!(passes([hello(Some("A.Test"), record_len), vec![23; 100]].concat()));
        assert!(!passes(hello(Some("evil.test"), record_len)));
        assert!(!passes(hello(None, record_len)));
    }
    let warning = vec![21, 3, 1, 0, 2, 1, 90];
    assert!(!passes([warning, hello(Some("evil.test"), 1000)].concat()));
}

#[test]
fn ordinary_http_passes_whatever_its_bodies_hold() {
    let len = EVIL.len();
    for stream in [
        "GET / HTTP/1.1\r\nhOsT: A.test.:8080\r\n\r\nGET http://a.test/x HTTP/1.0\n\n".to_owned(),
        format!("PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: {len}\r\n\r\n{EVIL}\r\n{GOOD}"),
        format!(
            "PUT / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n{len:x};a=b\r\n{EVIL}\r\n0\r\nA: b\r\n\r\n{GOOD}"
        ),
    ] {
        assert!(passes(&stream), "{stream}");
    }
}

#[test]
fn another_name_is_found_wherever_http_can_carry_it() {
    for stream in [
        EVIL.to_owned(),
        format!("{GOOD}{EVIL}"),
        format!("\r\n\r\n{EVIL}"),
        format!("  {EVIL}"),
        EVIL.replace("HTTP", "http"),
        EVIL.replace(" HTTP/1.1", ""),
        EVIL.replace("/ HTTP/1.1", "x"),
        EVIL.replace("GET / HTTP", "PUT / RTSP"),
        EVIL.replacen(' ', "\x0b", 2),
        "GET / HTTP/1.0\r\n\r\n".to_owned(),
        EVIL.replace("\r\n", "\n"),
        EVIL.replace("Host:", "Host :"),
        EVIL.replace("Host:", "Host: a.test\r\nHost:"),
        EVIL.replace("Host:", "Host: a.test\r\n "),
        EVIL.replace('/', &"/".repeat(70_000)),
        EVIL.trim_end().to_owned(),
        GOOD.replace(" / ", " http://evil.test/ "),
        GOOD.replace(" / ", " http://a.test@evil.test/ "),
        GOOD.replace("GET /", "CONNECT evil.test:443"),
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_owned(),
        format!(
            "PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 99\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n{EVIL}"
        ),
        format!(
            "PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 99\r\nContent-Length: 0\r\n\r\n{EVIL}"
        ),
        format!("GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: websocket\r\n\r\n{EVIL}"),
    ] {
        assert!(!passes(&stream), "{stream:.200}");
    }
}

#[test]
fn a_websocket_passes_once_the_server_has_agreed() {
    let after = |answer: &[u8]| {
        let mut inspector = inspector();
        inspector.sent(b"GET / HTTP/1.1\r\nHost: a.test\r\nUpgrade: WebSocket\r\n\r\n");
        inspector.received(answer);
        inspector.received(b"HTTP/1.1 101 in a body");
        inspector.sent(EVIL.as_bytes());
        inspector.verdict().is_ok()
    };
    assert!(after(b"HTTP/1.1 101 Switching Protocols\r\n\r\n"));
    assert!(!after(b"HTTP/1.1 200 OK\r\n\r\n"));
}

#[test]
fn protocols_without_names_pass() {
    assert!(passes(format!("SSH-2.0-OpenSSH_9\r\n{EVIL}")));
    assert!(passes(b"\0\0\0\x08\x04\xd2\x16\x2f select 'GET / HTTP/1.1\n'"));
    assert!(passes("*2\r\n$3\r\nGET\r\n$2\r\n/a\r\n"));
    assert!(passes(vec![0; 200_000]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn no_damage_to_a_request_lets_another_name_through(at in 0..GOOD.len(), byte: u8, noise: Vec<u8>) {
        let mut stream = format!("{GOOD}{GOOD}{EVIL}").into_bytes();
        stream[GOOD.len() + at] = byte;
        stream.extend(noise);
        prop_assert!(!passes(stream));
    }
}
