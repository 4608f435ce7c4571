//! Reads and prices calls to language models. It does no I/O, and is handed the date.

mod call;

pub use self::call::{Basis, Call, Tokens, ToolCall};
