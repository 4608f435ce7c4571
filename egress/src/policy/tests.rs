use std::net::{IpAddr, SocketAddr};

use super::*;

fn host(text: &str) -> Host {
    Host::parse(text).unwrap()
}

fn rules(entries: &[&str]) -> Vec<Rule> {
    entries.iter().map(|entry| entry.parse().unwrap()).collect()
}

/// The rule that refuses `address:443` as what `name.test` resolves to, on a host with two
/// addresses of its own.
fn refusal(settings: &Settings, address: &str) -> Option<&'static str> {
    let own: [IpAddr; 2] = ["203.0.113.7", "2001:db8::7"].map(|own| own.parse().unwrap());
    let target = SocketAddr::new(address.parse().unwrap(), 443);
    settings.judge(&host("name.test"), target, &own).err().map(|denial| denial.rule)
}

#[test]
fn entries_mean_the_same_however_they_are_written() {
    for (written, meant) in [
        (" Example.COM. ", "example.com"),
        ("https://user:pass@Example.com:8443/a/b?c=d#e", "example.com:8443"),
        ("example.com/simple/", "example.com"),
        ("git@example.com:owner/repository.git", "example.com"),
        ("https://*.Example.com./", "*.example.com"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("http://203.0.113.7/24", "203.0.113.7"),
        ("203.0.113.7/24:22", "203.0.113.0/24:22"),
        ("::ffff:203.0.113.7", "203.0.113.7"),
        ("2001:DB8::1", "[2001:db8::1]"),
        ("[2001:db8::1]:443", "[2001:db8::1]:443"),
        ("[2001:db8::/32]:443", "2001:db8::/32:443"),
    ] {
        let rule: Rule = written.parse().unwrap();
        assert_eq!(rule.to_string(), meant);
        assert_eq!(meant.parse(), Ok(rule));
    }
}

#[test]
fn an_entry_that_could_mean_something_else_is_refused() {
    let entries = [
        "",
        "*",
        "a.*.com",
        "*example.com",
        "a b",
        "a..b",
        "a:0",
        "a:99999",
        "a:b",
        "443",
        "10.1",
        "10.0.0.0/33",
        "10.0.0.0/x",
        "*.10.0.0.1",
        "10.0.0.256",
        "a.com\r\nb",
    ];
    assert_eq!(
        entries.into_iter().filter(|entry| entry.parse::<Rule>().is_ok()).collect::<Vec<_>>(),
        [""; 0]
    );
}

#[test]
fn an_allowlist_admits_what_it_names_and_no_lookalike() {
    let policy = Policy::Allowlist(rules(&["a.test", "*.b.test:443", "198.51.100.0/24:22"]).into());
    let admits = |(name, port)| policy.judge(&host(name), port).is_ok();
    let admitted = [
        ("A.test.", Some(1)),
        ("x.y.b.test", Some(443)),
        ("x.b.test", None),
        ("198.51.100.9", Some(22)),
    ];
    assert_eq!(admitted.map(admits), [true; 4]);
    let refused = [
        ("x.a.test", None),
        ("a.test.evil.test", None),
        ("b.test", None),
        ("xb.test", None),
        ("x.b.test", Some(80)),
        ("198.51.100.9", Some(23)),
        ("198.51.101.9", Some(22)),
    ];
    assert_eq!(refused.map(admits), [false; 7]);
    assert_eq!(Policy::None.judge(&host("a.test"), None).unwrap_err().rule, "none");
}

#[test]
fn quic_to_a_name_is_refused_only_under_an_allowlist() {
    let policy = Policy::Allowlist(rules(&["a.test"]).into());
    assert_eq!(policy.judge_udp(&host("a.test"), 443).unwrap_err().rule, "quic");
    assert_eq!(policy.judge_udp(&host("a.test"), 123), Ok(()));
    assert_eq!(Policy::Full.judge_udp(&host("a.test"), 443), Ok(()));
}

#[test]
fn only_public_addresses_are_dialled_by_default() {
    for (rule, addresses) in [
        (
            None,
            &["198.51.100.1", "172.32.0.1", "100.128.0.1", "2001:db8::1", "64:ff9b::c633:6401"][..],
        ),
        (Some("loopback"), &["127.0.0.1", "127.9.9.9", "::1"]),
        (Some("link_local"), &["169.254.169.254", "168.63.129.16", "fe80::1"]),
        (
            Some("private_range"),
            &[
                "10.0.0.1",
                "172.31.0.1",
                "192.168.0.1",
                "100.100.100.200",
                "198.19.0.2",
                "fd00:ec2::254",
            ],
        ),
        (Some("host_address"), &["203.0.113.7", "2001:db8::7"]),
        (
            Some("reserved_range"),
            &[
                "0.0.0.0",
                "::",
                "224.0.0.1",
                "255.255.255.255",
                "ff02::1",
                "2001::1",
                "2001:db8::5efe:a00:1",
            ],
        ),
    ] {
        for address in addresses {
            assert_eq!(refusal(&Settings::default(), address), rule, "{address}");
        }
    }
}

#[test]
fn an_ipv4_address_is_judged_in_every_ipv6_wrapping() {
    for (hex, rule) in [
        ("7f00:1", "loopback"),
        ("a9fe:a9fe", "link_local"),
        ("a00:1", "private_range"),
        ("cb00:7107", "host_address"),
    ] {
        for form in ["::ffff:{}", "::{}", "::ffff:0:{}", "64:ff9b::{}", "2002:{}::1"] {
            let address = form.replace("{}", hex);
            assert_eq!(refusal(&Settings::default(), &address), Some(rule), "{address}");
        }
    }
}

#[test]
fn the_operator_opens_what_is_named_and_no_more() {
    let settings = Settings {
        allow_private: rules(&["10.1.0.0/16", "127.0.0.1:80", "0.0.0.0/8"]),
        ..Settings::default()
    };
    let verdicts = ["10.1.2.3", "::ffff:10.1.2.3", "10.2.0.1", "127.0.0.1", "0.0.0.0"]
        .map(|address| refusal(&settings, address));
    assert_eq!(
        verdicts,
        [None, None, Some("private_range"), Some("loopback"), Some("reserved_range")]
    );
    let by_name = Settings { allow_private: rules(&["*.test"]), ..Settings::default() };
    assert_eq!(refusal(&by_name, "10.2.0.1"), None);
}

#[test]
fn nothing_opens_a_shielded_port() {
    let settings =
        Settings { allow_private: rules(&["0.0.0.0/0", "name.test"]), ..Settings::default() };
    settings.shields.raise(443);
    settings.shields.raise(443);
    settings.shields.lower(443);
    for address in ["127.0.0.2", "::1", "203.0.113.7", "::ffff:127.0.0.1"] {
        assert_eq!(refusal(&settings, address), Some("shielded_port"));
    }
    assert_eq!(
        settings.judge_route(([0, 0, 0, 0], 443).into(), &[]).unwrap_err().rule,
        "shielded_port"
    );
    assert_eq!(refusal(&settings, "198.51.100.1"), None);
    settings.shields.lower(443);
    assert_eq!(refusal(&settings, "127.0.0.2"), None);
}

#[test]
fn no_proxy_is_read_as_curl_reads_it() {
    let proxy =
        Proxy::new("me:p%40ss@Proxy.test:3128", "a.test, .b.test,10.0.0.0/8,c.test:80,<local>")
            .unwrap();
    assert_eq!((proxy.port, proxy.authorization.as_deref()), (3128, Some("Basic bWU6cEBzcw==")));
    let serves = |name| proxy.serves(&host(name), Some(443));
    assert_eq!(["a.test", "x.a.test", "b.test", "10.1.1.1"].map(serves), [false; 4]);
    assert_eq!(["xa.test", "c.test"].map(serves), [true; 2]);
    assert!(!Proxy::new("proxy.test", "*").unwrap().serves(&host("a.test"), None));
    let error = Proxy::new("socks5://me:secret@proxy.test", "").unwrap_err().to_string();
    assert!(error.contains("proxy.test") && !error.contains("secret"), "{error}");
}
