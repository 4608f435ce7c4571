//! Reads the parts of a request. Unlike axum's own, these refuse with a problem.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use crate::problem::{Refusal, Result};

/// A JSON body, whatever its content type says. An empty one is `{}`.
pub struct Input<T>(pub T);

/// A body of UTF-8.
pub struct Text(pub String);

pub struct Path<T>(pub T);

pub struct Query<T>(pub T);

fn unreadable(status: StatusCode, why: String) -> Refusal {
    let too_large = "the body is too large; the limit is 32 MiB, 1 MiB for a published agent, and \
        4 KiB without a key";
    let detail = if status == StatusCode::PAYLOAD_TOO_LARGE { too_large.into() } else { why };
    Refusal::new(status, "invalid", detail)
}

impl<S: Sync + Send, T: DeserializeOwned> FromRequest<S> for Input<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let bytes = Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|why| unreadable(why.status(), why.body_text()))?;
        let json = if bytes.trim_ascii().is_empty() { b"{}" } else { &bytes[..] };
        let read =
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json));
        read.map(Self).map_err(|error| {
            Refusal::invalid(format!("the body is wrong ({error}); see /v1/openapi.json"))
        })
    }
}

impl<S: Sync + Send> FromRequest<S> for Text {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let text = String::from_request(request, state).await;
        text.map(Self).map_err(|why| unreadable(why.status(), why.body_text()))
    }
}

impl<S: Sync + Send, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|why| Refusal::invalid(why.body_text()))
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|why| Refusal::invalid(why.body_text()))
    }
}
