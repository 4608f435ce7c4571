//! From a reference as the user wrote it to the registry that is asked for it.

use std::net::Ipv4Addr;

use oci_client::Reference;
use reqwest::Url;

use crate::Error;

/// The mirror that is no registry at all.
const NONE: &str = "none";

/// The first call compiles a large regular expression, so a sandbox's start must not need this.
pub(crate) fn parse(name: &str) -> Result<Reference, Error> {
    name.parse().map_err(|cause: oci_client::ParseError| Error::BadReference {
        name: name.into(),
        reason: cause.to_string(),
    })
}

/// Where `name` is pulled from: at `mirror`, if there is one and `name` is in the default registry.
pub(super) fn locate(name: &str, mirror: Option<&str>) -> Result<Reference, Error> {
    let reference = parse(name)?;
    let Some(mirror) = mirror.filter(|_| is_in_default_registry(&reference)) else {
        return Ok(reference);
    };
    if mirror == NONE {
        return Err(Error::NoRegistry {
            name: name.into(),
            reason: format!("CAGED_IMAGE_MIRROR is {NONE}"),
        });
    }
    let (host, prefix) = split(mirror).ok_or(Error::BadMirror)?;
    let repository = format!("{prefix}/{}", reference.repository()).trim_matches('/').to_owned();
    Ok(match reference.digest() {
        Some(digest) => Reference::with_digest(host, repository, digest.into()),
        None => Reference::with_tag(host, repository, reference.tag().unwrap_or_default().into()),
    })
}

pub(super) fn is_in_default_registry(reference: &Reference) -> bool {
    parse("image").is_ok_and(|bare| bare.registry() == reference.registry())
}

/// Takes `HOST[:PORT][/PREFIX]`, also as a URL.
fn split(mirror: &str) -> Option<(String, String)> {
    let url = if mirror.contains("://") { mirror.into() } else { format!("https://{mirror}") };
    let url = Url::parse(&url).ok()?;
    let host = url.authority();
    let is_allowed = url.scheme() == "https" || (url.scheme() == "http" && is_loopback(host));
    (is_allowed && !host.contains('@')).then(|| (host.into(), url.path().trim_matches('/').into()))
}

/// Takes `HOST[:PORT]`.
pub(super) fn is_loopback(registry: &str) -> bool {
    let host = registry.split_once(':').map_or(registry, |(host, _)| host);
    host == "localhost" || host.parse().is_ok_and(|address: Ipv4Addr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn located(name: &str, mirror: &str) -> String {
        locate(name, Some(mirror)).map_or_else(|error| error.to_string(), |found| found.whole())
    }

    #[test]
    fn a_mirror_stands_in_for_the_default_registry_only() {
        assert_eq!(located("node:20", "mirror"), "mirror/library/node:20");
        assert_eq!(located("a/b", "https://m.test:5000/hub/"), "m.test:5000/hub/a/b:latest");
        assert_eq!(located("own.test/a:1", "m.test"), "own.test/a:1");
        assert_eq!(located("own.test/a:1", NONE), "own.test/a:1");
        let digest = format!("sha256:{}", "0".repeat(64));
        assert_eq!(located(&format!("a/b:1@{digest}"), "m.test"), format!("m.test/a/b@{digest}"));
    }

    #[test]
    fn a_mirror_with_a_password_or_plain_http_is_refused() {
        for mirror in ["me:secret@m.test", "http://m.test", "two words"] {
            assert_eq!(located("node:20", mirror), Error::BadMirror.to_string());
        }
    }

    #[test]
    fn a_name_that_only_looks_like_loopback_is_not() {
        assert!(["localhost", "localhost:5000", "127.3.2.1:80"].into_iter().all(is_loopback));
        assert!(!["localhost.test", "127.0.0.1.test:80", "10.0.0.1"].into_iter().any(is_loopback));
    }
}
