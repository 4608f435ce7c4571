//! What changes in a message's head as it passes from one connection to the other.

use hyper::body::Body;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Uri, Version};

use crate::{Denial, Host};

/// These describe one connection, and not the message (RFC 9110, 7.6.1).
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Requires that a request names the connection's own host, and nothing else.
pub fn judge(head: &Parts, host: &Host, port: u16) -> Result<(), Denial> {
    // One would open a tunnel that is not read, and the other repeats the credentials.
    if [Method::CONNECT, Method::TRACE]
        .iter()
        .any(|it| it.as_str().eq_ignore_ascii_case(head.method.as_str()))
    {
        return Err(Denial::new("method", format!("{} is not passed on to {host}", head.method)));
    }
    let mismatch =
        |what: &str| Denial::new("name_mismatch", format!("a connection to {host} {what}"));
    let fields =
        head.headers.get_all(header::HOST).iter().map(|it| it.to_str().unwrap_or_default());
    let mut claims = fields.chain(head.uri.authority().map(|it| it.as_str())).peekable();
    claims.peek().ok_or_else(|| mismatch("named no host in an HTTP request"))?;
    claims.try_for_each(|claim| match Host::parse_with_port(claim) {
        None => Err(mismatch("asked for a malformed name")),
        Some((claimed, _)) if claimed != *host => Err(mismatch(&format!("asked for {claimed}"))),
        Some((_, Some(other))) if other != port => {
            Err(mismatch(&format!("asked for port {other}")))
        }
        Some(_) => Ok(()),
    })
}

/// The items of a header that is a list.
pub fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let items =
        headers.get_all(name).into_iter().flat_map(|it| it.as_bytes().split(|&b| b == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

pub fn names_websocket(headers: &HeaderMap) -> bool {
    items(headers, header::UPGRADE).any(|to| to.eq_ignore_ascii_case(b"websocket"))
}

/// Says again, for the next connection, that this is a WebSocket. An extension could compress it.
pub fn name_websocket(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
}

/// Leaves what is for the server, and asks for a response that can be read as it arrives.
pub fn clean_request(head: &mut Parts) {
    let headers = &mut head.headers;
    let takes_trailers = items(headers, header::TE).any(|it| it.eq_ignore_ascii_case(b"trailers"));
    drop_hop_by_hop(headers);
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    // The guest is told to continue when its body is first read.
    headers.remove(header::EXPECT);
    headers.remove("grpc-accept-encoding");
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
}

pub fn clean_response(headers: &mut HeaderMap) {
    drop_hop_by_hop(headers);
    // It would send the guest to QUIC.
    headers.remove(header::ALT_SVC);
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let named: Vec<_> =
        items(headers, header::CONNECTION).flat_map(HeaderName::from_bytes).collect();
    for name in named.into_iter().chain(HOP_BY_HOP.map(HeaderName::from_static)) {
        headers.remove(name);
    }
}

/// Names the server as HTTP/2 does. The name is ours, so that no spelling of the guest's gets there.
pub fn address_h2(head: &mut Parts, authority: &str) -> Result<(), hyper::http::Error> {
    let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
    head.uri =
        Uri::builder().scheme("https").authority(authority).path_and_query(target).build()?;
    head.version = Version::HTTP_2;
    head.headers.remove(header::HOST);
    Ok(())
}

/// The same for HTTP/1.1, which also frames a body and joins cookies differently.
pub fn address_h1(
    head: &mut Parts,
    authority: &str,
    body: &impl Body,
) -> Result<(), hyper::http::Error> {
    let headers = &mut head.headers;
    head.version = Version::HTTP_11;
    headers.insert(header::HOST, authority.try_into()?);
    let is_unsized = !body.is_end_stream() && body.size_hint().exact().is_none();
    if is_unsized && !headers.contains_key(header::CONTENT_LENGTH) {
        headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let cookies: Vec<_> =
        headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        headers.insert(header::COOKIE, cookies.join(&b"; "[..]).try_into()?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use hyper::Request;

    use super::*;

    fn head(method: &str, target: &str, headers: &[(&str, &str)]) -> Parts {
        let request = Request::builder().method(method).uri(target);
        let request = headers.iter().fold(request, |request, &(name, it)| request.header(name, it));
        request.body(()).unwrap().into_parts().0
    }

    fn rule(method: &str, target: &str, hosts: &[&str]) -> Option<&'static str> {
        let hosts: Vec<_> = hosts.iter().map(|&host| ("host", host)).collect();
        let verdict = judge(&head(method, target, &hosts), &Host::Name("a.test".into()), 443);
        verdict.err().map(|denial| denial.rule)
    }

    #[test]
    fn every_name_in_a_request_must_be_the_connections() {
        assert_eq!(rule("GET", "/", &["A.test.:443"]), None);
        assert_eq!(rule("GET", "https://a.test/", &[]), None);
        for (target, hosts) in [
            ("/", &[][..]),
            ("/", &["b.test"]),
            ("/", &["a.test:444"]),
            ("/", &["a.test", "b.test"]),
            ("https://b.test/", &["a.test"]),
            ("https://a.test/", &["b.test"]),
            ("https://a.test@b.test/", &["a.test"]),
        ] {
            assert_eq!(rule("GET", target, hosts), Some("name_mismatch"), "{target} {hosts:?}");
        }
    }

    #[test]
    fn tunnels_and_traces_are_refused() {
        assert_eq!(rule("CONNECT", "a.test:443", &["a.test"]), Some("method"));
        assert_eq!(rule("trace", "/", &["a.test"]), Some("method"));
    }

    #[test]
    fn a_request_is_framed_anew_for_its_next_connection() {
        let headers = [
            ("connection", "x-hop"),
            ("x-hop", "1"),
            ("content-length", "4"),
            ("transfer-encoding", "chunked"),
            ("cookie", "a=1"),
            ("cookie", "b=2"),
        ];
        let mut head = head("GET", "https://A.test/x?y", &headers);
        clean_request(&mut head);
        address_h1(&mut head, "a.test", &String::new()).unwrap();
        let mut sent: Vec<_> =
            head.headers.iter().map(|(name, it)| format!("{name} {it:?}")).collect();
        sent.sort();
        assert_eq!(head.uri, "/x?y");
        assert_eq!(sent.join(" "), r#"accept-encoding "identity" cookie "a=1; b=2" host "a.test""#);
    }
}
