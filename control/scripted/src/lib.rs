//! A local model server that answers from a script, for tests and for `caged demo`.
//!
//! It speaks Anthropic Messages, OpenAI Chat and Responses, and Gemini, chosen by the path, whole or
//! streamed as the request asks. It also lists models and counts tokens, without the script.
//!
//! ```
//! use caged_scripted::{Reply, Server};
//! use serde_json::json;
//!
//! let model = Server::https("sk-ant-made-up", |request| match request.turn {
//!     0 => Reply::tool("Bash", json!({"command": "ls"})).tokens(1000, 50),
//!     _ => Reply::text("Done.").tokens(1200, 10),
//! })?;
//! // Route api.anthropic.com:443 to `model.address()`, and trust `model.ca_pem()`.
//! assert!(model.address().ip().is_loopback());
//! # std::io::Result::Ok(())
//! ```

mod answer;
mod reply;
mod request;
mod server;
mod tls;
mod wire;

pub use self::reply::{Reply, Usage};
pub use self::request::{Format, Request};
pub use self::server::Server;
