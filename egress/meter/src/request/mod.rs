//! Reads a request before it is sent: whether it can be metered, and what it may cost.

mod bounds;
mod prompt;

use std::borrow::Cow;
use std::io::{self, ErrorKind};

use serde_json::Value;

pub(crate) use self::bounds::Bounds;
use crate::endpoint::{Api, Shape, gemini_call};
use crate::json::{self, Object};
use crate::prices::Terms;
use crate::{Decoder, Format, Refusal};

/// The largest body of a request, once decoded.
pub const MAX_REQUEST_BYTES: usize = 32 << 20;

/// What outlives a request's body.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) model: Option<String>,
    pub(crate) stream: bool,
    pub(crate) terms: Terms,
    pub(crate) bounds: Bounds,
    pub(crate) bytes: u64,
    /// Chat charges for a search that its response does not mention.
    pub(crate) unreported_searches: u64,
    pub(crate) prompt: Vec<String>,
}

impl Request {
    /// Also returns the body to send in its place, if this one would not get its usage back.
    pub(crate) fn read(
        format: Format,
        path_and_query: &str,
        content_encoding: Option<&str>,
        body: &[u8],
        keep_prompt: bool,
    ) -> Result<(Self, Option<Vec<u8>>), Refusal> {
        let body = decoded(content_encoding, body)?;
        let text = str::from_utf8(&body).map_err(|_| Refusal::Unreadable)?;
        let fields = Object::parse(text).ok_or(Refusal::Unreadable)?;
        if flag(&fields, "background")? {
            return Err(Refusal::Unmetered("background"));
        }
        if flag(&fields, "deferred")? {
            return Err(Refusal::Unmetered("deferred"));
        }
        let (model, stream) = match format.shape {
            Shape::Gemini => gemini_target(path_and_query)?,
            _ => (fields.name("model"), flag(&fields, "stream")?),
        };
        let is_chat = format.shape == Shape::Chat;
        let request = Self {
            model,
            stream,
            terms: Terms {
                service_tier: fields.name("service_tier").or_else(|| fields.name("serviceTier")),
                speed: fields.name("speed"),
                region: fields.name("inference_geo"),
            },
            bounds: Bounds::read(format, &fields, text)?,
            bytes: text.len() as u64,
            unreported_searches: (is_chat && fields.get("web_search_options").is_some()).into(),
            prompt: if keep_prompt { prompt::pieces(&fields) } else { Vec::new() },
        };
        // OpenRouter sends the usage unasked.
        let must_ask = is_chat && stream && format.api != Api::OpenRouter;
        Ok((request, if must_ask { asking_for_usage(&fields)? } else { None }))
    }
}

fn decoded<'a>(content_encoding: Option<&str>, body: &'a [u8]) -> Result<Cow<'a, [u8]>, Refusal> {
    let refusal = |error: io::Error| match error.kind() {
        ErrorKind::FileTooLarge => Refusal::TooLarge,
        _ => Refusal::Encoding,
    };
    let mut decoder = Decoder::for_encoding(content_encoding).map_err(refusal)?;
    if body.len() > MAX_REQUEST_BYTES {
        Err(Refusal::TooLarge)
    } else if decoder.is_identity() {
        Ok(body.into())
    } else {
        decoder.decode(body).map(Cow::from).map_err(refusal)
    }
}

/// Some servers ignore a key's case, and some take `"true"` or `1` for true.
fn flag(fields: &Object<'_>, field: &'static str) -> Result<bool, Refusal> {
    let wrong = Refusal::Field { field, expected: "true or false" };
    match fields.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(field)).map(|it| it.1.get()) {
        None | Some("null" | "false") => Ok(false),
        Some("true") => Ok(true),
        Some(_) => Err(wrong),
    }
}

/// The model that Gemini's path names, and whether it asks for a stream.
fn gemini_target(path_and_query: &str) -> Result<(Option<String>, bool), Refusal> {
    let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
    // Other parameters can set the request's fields, or mask the usage out of the response.
    let is_safe = |parameter: &str| {
        let parameter = parameter.trim_start_matches("%24").trim_start_matches('$');
        matches!(parameter, "" | "alt=sse")
            || ["key=", "alt=json"].iter().any(|start| parameter.starts_with(start))
    };
    if !query.split('&').all(is_safe) {
        return Err(Refusal::Unmetered("a query parameter other than alt and key"));
    }
    let call = path.rsplit('/').next().and_then(gemini_call);
    let streams = call.is_some_and(|(_, method)| method == "streamGenerateContent");
    Ok((call.map(|(model, _)| json::name(model)), streams))
}

/// The body with `stream_options.include_usage` on, unless it is already.
fn asking_for_usage(fields: &Object<'_>) -> Result<Option<Vec<u8>>, Refusal> {
    const OPTIONS: &str = "stream_options";
    const USAGE: &str = "include_usage";
    let wrong = Refusal::Field { field: OPTIONS, expected: "an object that has each key once" };
    let options = Object::parse(fields.get(OPTIONS).unwrap_or("{}")).ok_or(wrong)?;
    if options.get(USAGE) == Some("true") {
        return Ok(None);
    }
    Ok(Some(with_member(fields, OPTIONS, &with_member(&options, USAGE, "true")).into_bytes()))
}

fn with_member(object: &Object<'_>, key: &str, value: &str) -> String {
    let mut text = String::from("{");
    for (name, value) in object.0.iter().filter(|(name, _)| !name.eq_ignore_ascii_case(key)) {
        text.extend([&Value::from(name.as_str()).to_string(), ":", value.get(), ","]);
    }
    text.extend(["\"", key, "\":", value, "}"]);
    text
}
