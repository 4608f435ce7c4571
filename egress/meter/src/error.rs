//! What an operator or a guest can get wrong.

use crate::MAX_REQUEST_BYTES;

/// A setting that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An API that the meter cannot read.
    #[error(
        "{0:?} is not an API that can be metered: use openai, anthropic, gemini, xai or openrouter"
    )]
    Api(String),
    /// What is neither a host's name nor its address.
    #[error("{0:?} is not a host: give a name or an address, with no scheme, path or wildcard")]
    Host(String),
    /// A mistake in a file of prices.
    #[error("line {line}: {problem}")]
    Prices {
        /// Where it is, counted from 1.
        line: usize,
        /// What is wrong, and the mend.
        problem: String,
    },
}

/// Why a request is not sent on. The text is for the client, and repeats nothing that it sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The body is compressed in a way that cannot be undone.
    #[error("the body's Content-Encoding cannot be read: use gzip, deflate, br, zstd or none")]
    Encoding,
    /// The body is over [`MAX_REQUEST_BYTES`].
    #[error("the request is over {} MiB: send less", MAX_REQUEST_BYTES >> 20)]
    TooLarge,
    /// The provider might read the body differently than the meter does.
    #[error("the request cannot be metered: send a JSON object that has each key once")]
    Unreadable,
    /// A field that decides the cost has the wrong type.
    #[error("the request cannot be metered: {field} must be {expected}")]
    Field {
        /// The field.
        field: &'static str,
        /// What it may hold.
        expected: &'static str,
    },
    /// It asks for something whose cost the response would not show.
    #[error("{0} would spend money outside the meter: leave it out")]
    Unmetered(&'static str),
}

impl Refusal {
    /// The HTTP status to answer with. Clients retry none of these.
    pub fn status(&self) -> u16 {
        match self {
            Self::Encoding => 415,
            Self::TooLarge => 413,
            Self::Unreadable | Self::Field { .. } => 400,
            Self::Unmetered(_) => 403,
        }
    }
}
