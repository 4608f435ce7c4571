//! What a script is asked.

use hyper::header::{AUTHORIZATION, HOST, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Method, Version};
use serde_json::Value;

/// The API of a model call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Anthropic Messages.
    Anthropic,
    /// OpenAI Chat Completions, which xAI and OpenRouter speak too.
    Chat,
    /// OpenAI Responses.
    Responses,
    /// Gemini's `generateContent`.
    Gemini,
}

impl Format {
    fn of(path: &str) -> Option<Self> {
        let endings = [
            ("/messages", Self::Anthropic),
            ("/chat/completions", Self::Chat),
            ("/responses", Self::Responses),
            (":generateContent", Self::Gemini),
            (":streamGenerateContent", Self::Gemini),
        ];
        endings.into_iter().find_map(|(ending, format)| path.ends_with(ending).then_some(format))
    }
}

/// A request, as it arrived.
#[derive(Clone, Debug)]
pub struct Request {
    /// `None` unless this is a model call. A script sees only model calls.
    pub format: Option<Format>,
    /// How many calls the script was given before this one.
    pub turn: usize,
    /// The version of HTTP.
    pub version: Version,
    /// The method.
    pub method: Method,
    /// The host that the client named, without a port.
    pub host: String,
    /// The path, without the query.
    pub path: String,
    /// The query, or nothing.
    pub query: String,
    /// The headers.
    pub headers: HeaderMap,
    /// The body: null if empty, and a string if it is not JSON.
    pub body: Value,
}

impl Request {
    pub(crate) fn new(head: Parts, body: &[u8]) -> Self {
        let named = head.headers.get(HOST).and_then(|host| host.to_str().ok()?.split(':').next());
        let text =
            || if body.is_empty() { Value::Null } else { String::from_utf8_lossy(body).into() };
        Self {
            format: Format::of(head.uri.path()).filter(|_| head.method == Method::POST),
            turn: 0,
            version: head.version,
            host: head.uri.host().or(named).unwrap_or_default().to_owned(),
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            body: serde_json::from_slice(body).unwrap_or_else(|_| text()),
            method: head.method,
            headers: head.headers,
        }
    }

    /// A header's first value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The keys that it carries, in all the places where providers take one.
    pub fn keys(&self) -> Vec<&str> {
        let bearer = self.header(AUTHORIZATION.as_str());
        let bearer = bearer.map(|value| value.strip_prefix("Bearer ").unwrap_or(value));
        let query = self.query.split('&').find_map(|pair| pair.strip_prefix("key="));
        let places = [bearer, self.header("x-api-key"), self.header("x-goog-api-key"), query];
        places.into_iter().flatten().collect()
    }

    /// The model that it asks for.
    pub fn model(&self) -> &str {
        let in_path = || Some(self.path.rsplit_once("/models/")?.1.split_once(':')?.0);
        in_path().or(self.body["model"].as_str()).unwrap_or_default()
    }

    /// Whether it asks for a stream.
    pub fn is_streamed(&self) -> bool {
        self.body["stream"] == true || self.path.ends_with(":streamGenerateContent")
    }
}
