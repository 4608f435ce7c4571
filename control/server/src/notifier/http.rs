//! Posts to a URL that an account chose. The engine dials, and so judges the address that is really
//! used. A redirect is not followed, and only the status of the answer is read.

use std::io;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use caged::Engine;
use caged_common::clock::now_millis;
use hyper::http::request::Builder;
use hyper::{Request, Response, StatusCode, header};
use jiff::fmt::rfc2822::DateTimeParser;
use percent_encoding::percent_decode_str;
use url::Url;

use super::destinations::site;
use super::formats::Message;
use super::outbox::Failure;

/// With `loopback`, the URL may lead to this machine.
pub async fn post(
    engine: &Engine,
    url: &str,
    message: Message,
    loopback: bool,
) -> Result<(), Failure> {
    let url = Url::parse(url).map_err(Failure::for_good)?;
    let answer =
        engine.notify(url.clone(), head(&url, message.headers), message.body, loopback).await;
    judge(&answer.map_err(|error| {
        let host = url.host_str().unwrap_or_default();
        let reason = error.to_string().replace(host.trim_end_matches('.'), &site(&url));
        match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData => {
                Failure::for_good(reason)
            }
            _ => Failure::for_now(reason),
        }
    })?)
}

fn head(url: &Url, headers: Vec<(&str, String)>) -> Builder {
    let mut head = Request::post("/").header(header::CONTENT_TYPE, "application/json");
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    if login != ":" {
        let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
        head = head.header(header::AUTHORIZATION, format!("Basic {login}"));
    }
    headers.into_iter().fold(head, |head, (name, value)| head.header(name, value))
}

fn judge(answer: &Response<Vec<u8>>) -> Result<(), Failure> {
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
