//! Posts to a URL that an account chose. The engine dials, and so judges the address that is really
//! used. A redirect is not followed, and only the status of the answer is read.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use caged::Engine;
use hyper::client::conn::http1;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use jiff::fmt::rfc2822::DateTimeParser;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls_platform_verifier::Verifier;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::spawn_blocking;
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use super::destinations::site;
use super::formats::Message;
use super::outbox::Failure;
use crate::util::now_millis;

/// With `loopback`, the URL may lead to this machine.
pub async fn post(
    engine: &Engine,
    url: &str,
    message: Message,
    loopback: bool,
) -> Result<(), Failure> {
    let url = Url::parse(url).map_err(Failure::for_good)?;
    let request = request(&url, message).map_err(Failure::for_good)?;
    let (host, port) = (url.host_str().unwrap_or_default(), url.port_or_known_default());
    let exchange = async {
        let stream = engine.dial(host, port.unwrap_or_default(), loopback).await?;
        if url.scheme() == "http" {
            return send(stream, request).await;
        }
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let engine = engine.clone();
        let tls = spawn_blocking(move || connector(&engine)).await??;
        send(tls.connect(name.map_err(io::Error::other)?, stream).await?, request).await
    };
    judge(&exchange.await.map_err(|error| {
        let reason = error.to_string().replace(host.trim_end_matches('.'), &site(&url));
        match error.kind() {
            io::ErrorKind::PermissionDenied => Failure::for_good(reason),
            _ => Failure::for_now(reason),
        }
    })?)
}

fn request(url: &Url, Message { headers, body }: Message) -> hyper::http::Result<Request<String>> {
    let mut request = Request::post(&url[Position::BeforePath..Position::AfterQuery])
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(header::USER_AGENT, concat!("caged/", env!("CARGO_PKG_VERSION")))
        .header(header::CONTENT_TYPE, "application/json");
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    if login != ":" {
        let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
        request = request.header(header::AUTHORIZATION, format!("Basic {login}"));
    }
    headers
        .into_iter()
        .fold(request, |request, (name, value)| request.header(name, value))
        .body(body)
}

/// It reads the host's trust store, and so blocks.
fn connector(engine: &Engine) -> io::Result<TlsConnector> {
    let extra = engine.extra_roots().map_err(io::Error::other)?.concat();
    let extra = CertificateDer::pem_slice_iter(extra.as_bytes()).flatten();
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is a small build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier =
        Verifier::new_with_extra_roots(extra, Arc::clone(&provider)).map_err(io::Error::other)?;
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
) -> io::Result<Response<()>> {
    let (mut sender, connection) =
        http1::handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    // When the connection ends, the request learns of it.
    let drive = async {
        drop(connection.await);
        std::future::pending().await
    };
    tokio::select! {
        answer = sender.send_request(request) => Ok(answer.map_err(io::Error::other)?.map(drop)),
        never = drive => never,
    }
}

fn judge(answer: &Response<()>) -> Result<(), Failure> {
    let status = answer.status();
    let reason = format!("the receiver answered {status}");
    let is_passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    if status.is_success() {
        Ok(())
    } else if status.is_server_error() || is_passing {
        let asked = answer.headers().get(header::RETRY_AFTER);
        let asked = asked.and_then(|value| retry_after(value.to_str().ok()?, now_millis()));
        Err(Failure::ForNow(reason, asked.unwrap_or_default()))
    } else if status.is_redirection() {
        Err(Failure::ForGood(format!("{reason}, which is not followed; give the final URL")))
    } else {
        Err(Failure::ForGood(format!("{reason}; check the URL")))
    }
}

/// Seconds or a date (RFC 9110, 10.2.3). Discord's seconds may have a fraction.
fn retry_after(value: &str, now: i64) -> Option<Duration> {
    if let Ok(seconds) = value.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = DateTimeParser::new().parse_timestamp(value).ok()?;
    (date.as_millisecond() - now).try_into().ok().map(Duration::from_millis)
}

#[cfg(test)]
mod tests {
    use super::retry_after;

    #[test]
    fn a_wait_is_seconds_or_a_date_and_nonsense_is_none() {
        let values = ["7", "0.25", "Thu, 01 Jan 1970 00:01:00 GMT", "-1", "NaN", "1e99", "soon"];
        let waits = values.map(|value| retry_after(value, 1000).map(|wait| wait.as_millis()));
        assert_eq!(waits, [Some(7000), Some(250), Some(59_000), None, None, None, None]);
    }
}
