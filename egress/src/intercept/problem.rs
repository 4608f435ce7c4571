//! The proxy's own responses. A metered host's clients get them as that provider would put them.

use bytes::Bytes;
use caged_meter::Provider;
use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use serde_json::{Value, json};

use super::Body;
use crate::flow::Stop;
use crate::{Denial, Host};

/// Why a request has no response of the server's. No text here holds a query or a credential.
pub enum Problem {
    Refused(StatusCode, Denial),
    Failed(String),
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        Self::Refused(StatusCode::FORBIDDEN, denial)
    }
}

impl From<Stop> for Problem {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Denied(denial) => denial.into(),
            Stop::Failed(error) => Self::Failed(error.to_string()),
        }
    }
}

impl Problem {
    /// The one refusal that is worth another try.
    pub fn busy(what: &str) -> Self {
        let reason = format!("this sandbox has too many {what} under way; wait for some to end");
        Self::Refused(StatusCode::TOO_MANY_REQUESTS, Denial::new("flow_limit", reason))
    }

    pub fn into_response(self, host: &Host, provider: Option<Provider>) -> Response<Body> {
        let (status, rule, message) = match self {
            Self::Refused(status, denial) => {
                (status, Some(denial.rule), format!("Caged refused this request: {denial}"))
            }
            Self::Failed(reason) => {
                let message = format!("Caged got no usable response from {host}: {reason}");
                (StatusCode::BAD_GATEWAY, None, message)
            }
        };
        let (kind, body) = match provider {
            Some(provider) => {
                ("application/json", shaped(provider, status, rule, &message).to_string())
            }
            None => ("text/plain; charset=utf-8", message + "\n"),
        };
        let body = Full::new(Bytes::from(body)).map_err(Into::into);
        let mut response = Response::new(Box::pin(body) as Body);
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        if let Some(rule) = rule.and_then(|rule| HeaderValue::from_str(rule).ok()) {
            let retry = if status == StatusCode::TOO_MANY_REQUESTS { "true" } else { "false" };
            headers.insert("caged-rule", rule);
            headers.insert("x-should-retry", HeaderValue::from_static(retry));
        }
        response
    }
}

fn shaped(provider: Provider, status: StatusCode, rule: Option<&str>, message: &str) -> Value {
    let code = status.as_u16();
    let (kind, google) = match code {
        402 => ("billing_error", "FAILED_PRECONDITION"),
        403 => ("permission_error", "PERMISSION_DENIED"),
        429 => ("rate_limit_error", "RESOURCE_EXHAUSTED"),
        500.. => ("api_error", "UNAVAILABLE"),
        _ => ("invalid_request_error", "INVALID_ARGUMENT"),
    };
    match provider.name() {
        "anthropic" => json!({"type": "error", "error": {"type": kind, "message": message}}),
        "gemini" => json!({"error": {"code": code, "message": message, "status": google}}),
        _ => json!({"error": {"message": message, "type": kind, "param": null, "code": rule}}),
    }
}
