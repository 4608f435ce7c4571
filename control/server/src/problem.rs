//! Turns every failure into one kind of answer.

use std::io::ErrorKind;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use caged_api::{Problem, Reason};

use crate::Error;

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Refusal {
    status: StatusCode,
    code: &'static str,
    pub detail: String,
    output: Option<String>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self { status, code, detail: detail.into(), output: None }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid", detail)
    }

    pub fn unauthorized(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
    }

    pub fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", detail)
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", detail)
    }

    pub fn unsupported(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, "unsupported", detail)
    }

    pub fn internal(cause: &dyn std::fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", cause.to_string())
    }

    pub fn into_problem(self) -> Problem {
        let Self { status, code, detail, output } = self;
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!(detail, "a request failed");
        }
        let action = (code == "plan_limit_reached").then(|| "upgrade_plan".into());
        Problem {
            kind: format!("urn:caged:error:{code}"),
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            error: detail.clone(),
            reason: Reason { code: code.into(), message: detail.clone(), action },
            detail,
            output,
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let kind = [(header::CONTENT_TYPE, "application/problem+json")];
        (self.status, kind, Json(self.into_problem())).into_response()
    }
}

impl From<caged::Error> for Refusal {
    fn from(error: caged::Error) -> Self {
        use caged::Error::*;
        let is_missing = |error: &std::io::Error| error.kind() == ErrorKind::NotFound;
        let (status, code) = match &error {
            Invalid(_) | TooLarge(_) => (StatusCode::BAD_REQUEST, "invalid"),
            Guest { error, .. } if is_missing(error) => (StatusCode::NOT_FOUND, "not_found"),
            Guest { .. } => (StatusCode::BAD_REQUEST, "invalid"),
            NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            NameTaken(_) => (StatusCode::CONFLICT, "name_taken"),
            State(_) | Ended(_) => (StatusCode::CONFLICT, "wrong_state"),
            Tampered(_) => (StatusCode::CONFLICT, "tampered"),
            Program { error, .. } if is_missing(error) => {
                (StatusCode::UNPROCESSABLE_ENTITY, "program_not_found")
            }
            Program { .. } => (StatusCode::UNPROCESSABLE_ENTITY, "program_not_executable"),
            Setup { .. } => (StatusCode::UNPROCESSABLE_ENTITY, "setup_failed"),
            Boot { .. } => (StatusCode::UNPROCESSABLE_ENTITY, "boot_failed"),
            Image(_) => (StatusCode::UNPROCESSABLE_ENTITY, "image_failed"),
            Snapshot(_) => (StatusCode::UNPROCESSABLE_ENTITY, "snapshot_refused"),
            Isolation(_) => (StatusCode::UNPROCESSABLE_ENTITY, "isolation_failed"),
            OverBudget(_) => (StatusCode::PAYMENT_REQUIRED, "over_budget"),
            Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            Capacity(_) => (StatusCode::SERVICE_UNAVAILABLE, "capacity"),
            Unreachable(_) => (StatusCode::BAD_GATEWAY, "unreachable"),
            Unsupported(_) => (StatusCode::UNPROCESSABLE_ENTITY, "unsupported"),
            _ => return Self::internal(&error),
        };
        let detail = error.to_string();
        let output = match error {
            Setup { output, .. } | Boot { console: output, .. } => Some(output),
            _ => None,
        };
        Self { status, code, detail, output: output.filter(|output| !output.is_empty()) }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Engine(error) => error.into(),
            Error::Invalid(detail) => Self::invalid(detail),
            Error::NotFound(detail) => Self::not_found(detail),
            Error::PlanLimit(_) => {
                Self::new(StatusCode::FORBIDDEN, "plan_limit_reached", error.to_string())
            }
            _ => Self::internal(&error),
        }
    }
}
