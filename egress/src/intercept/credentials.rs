//! Puts real values where a request has a placeholder as its credential.
//!
//! Anywhere else, a server might store or publish it. So a credential must be the placeholder and
//! nothing more.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::mask::Mask;
use crate::Secret;

/// Headers that hold a key and nothing else.
const KEY_HEADERS: [&str; 9] = [
    "api-key",
    "apikey",
    "dd-api-key",
    "ocp-apim-subscription-key",
    "private-token",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-vault-token",
];

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a secret's value cannot be sent as a credential; store it without line breaks")]
pub struct Unsendable;

/// What came of a swap.
pub struct Swapped {
    /// Whether the request now holds a real value.
    pub carries_secret: bool,
    /// Hides all of the host's secrets, since it may repeat one from an earlier request.
    pub mask: Mask,
}

struct Swap<'a> {
    secrets: &'a [&'a Secret],
    outcome: Swapped,
}

/// `secrets` are those bound to the request's host. `in_query` says that it takes `?key=`.
pub fn swap(head: &mut Parts, secrets: &[&Secret], in_query: bool) -> Result<Swapped, Unsendable> {
    let mut mask = Mask::default();
    secrets.iter().for_each(|secret| mask.hide(&secret.value));
    let mut swap = Swap { secrets, outcome: Swapped { carries_secret: false, mask } };

    for (name, value) in &mut head.headers {
        let real = match value.to_str() {
            Ok(text) if name == AUTHORIZATION => swap.authorization(text),
            Ok(text) if KEY_HEADERS.contains(&name.as_str()) => swap.real(text).map(Into::into),
            _ => None,
        };
        if let Some(real) = real {
            *value = HeaderValue::try_from(real).map_err(|_| Unsendable)?;
            value.set_sensitive(true);
        }
    }
    if let Some(query) = head.uri.query().filter(|_| in_query) {
        let pairs: Vec<_> = query
            .split('&')
            .map(|pair| swap.key_pair(pair).unwrap_or_else(|| pair.into()))
            .collect();
        let target = format!("{}?{}", head.uri.path(), pairs.join("&"));
        head.uri = target.try_into().map_err(|_| Unsendable)?;
    }
    Ok(swap.outcome)
}

pub fn for_query(value: &str) -> String {
    utf8_percent_encode(value, RESERVED).to_string()
}

impl<'a> Swap<'a> {
    fn real(&mut self, credential: &str) -> Option<&'a str> {
        let secret = self.secrets.iter().find(|secret| secret.placeholder == credential)?;
        self.outcome.carries_secret = true;
        Some(&secret.value)
    }

    fn authorization(&mut self, text: &str) -> Option<String> {
        let Some((scheme, credential)) = text.split_once(' ') else {
            return self.real(text).map(Into::into);
        };
        let credential = credential.trim_start();
        let real = match self.real(credential) {
            Some(real) => real.into(),
            None if scheme.eq_ignore_ascii_case("basic") => self.basic(credential)?,
            None => return None,
        };
        Some(format!("{scheme} {real}"))
    }

    fn basic(&mut self, encoded: &str) -> Option<String> {
        let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        let (user, password) = pair.split_once(':')?;
        let (real_user, real_password) = (self.real(user), self.real(password));
        real_user.or(real_password)?;
        let pair = [real_user.unwrap_or(user), real_password.unwrap_or(password)].join(":");
        let encoded = BASE64_STANDARD.encode(pair);
        self.outcome.mask.hide_exactly(encoded.trim_end_matches('=').as_bytes());
        Some(encoded)
    }

    fn key_pair(&mut self, pair: &str) -> Option<String> {
        let key = percent_decode_str(pair.strip_prefix("key=")?).decode_utf8().ok()?;
        Some(format!("key={}", for_query(self.real(&key)?)))
    }
}

#[cfg(test)]
mod tests {
    use hyper::Request;

    use super::*;

    fn secret(value: &str) -> Secret {
        Secret { placeholder: "stand-in".into(), value: value.into(), bindings: Vec::new() }
    }

    fn head(target: &str, name: &str, value: &str) -> Parts {
        Request::get(target).header(name, value).body(()).unwrap().into_parts().0
    }

    fn sent(name: &str, value: &str) -> String {
        let mut head = head("/", name, value);
        let swapped = swap(&mut head, &[&secret("real")], true).unwrap();
        let sent = head.headers[name].to_str().unwrap();
        assert_eq!(swapped.carries_secret, sent != value);
        sent.into()
    }

    #[test]
    fn a_credential_is_swapped() {
        assert_eq!(sent("authorization", "Bearer stand-in"), "Bearer real");
        assert_eq!(sent("authorization", "token  stand-in"), "token real");
        assert_eq!(sent("authorization", "stand-in"), "real");
        assert_eq!(sent("x-api-key", "stand-in"), "real");
        let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
        assert_eq!(sent("authorization", &basic("me:stand-in")), basic("me:real"));
        assert_eq!(sent("authorization", &basic("stand-in:")), basic("real:"));
    }

    #[test]
    fn anything_else_is_not() {
        for (name, value) in [
            ("user-agent", "stand-in"),
            ("x-api-key", "a stand-in"),
            ("authorization", "Bearer stand-in2"),
            ("authorization", "Digest username=stand-in"),
            ("authorization", "Basic !"),
        ] {
            assert_eq!(sent(name, value), value);
        }
    }

    #[test]
    fn a_query_key_is_swapped_only_where_it_is_a_credential() {
        let target = "/stand-in?q=stand-in&key=stand-in&monkey=stand-in";
        let sent = |in_query| {
            let mut head = head(target, "accept", "*/*");
            swap(&mut head, &[&secret("a&b")], in_query).unwrap();
            head.uri.to_string()
        };
        assert_eq!(sent(true), "/stand-in?q=stand-in&key=a%26b&monkey=stand-in");
        assert_eq!(sent(false), target);
    }

    #[test]
    fn a_value_cannot_add_a_header() {
        let mut head = head("/", "x-api-key", "stand-in");
        assert_eq!(swap(&mut head, &[&secret("a\r\nb: c")], false).err(), Some(Unsendable));
    }
}
