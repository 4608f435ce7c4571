//! Reads and prices calls to language models. It does no I/O, and is handed the date.
//!
//! [`ModelHosts`] says which hosts serve models, and a host's [`Provider`] which of its paths may
//! be called. An [`Exchange`] watches one call pass, and ends as a [`Call`] that [`Prices`] has
//! put a cost on.
//!
//! The guest writes the request and can steer the response, so all that is kept of either is
//! bounded, and no shape of a response makes a call free.

mod call;
mod decode;
mod endpoint;
mod error;
mod exchange;
mod hosts;
mod json;
mod prices;
mod request;
mod response;

pub use self::call::{Basis, Call, Tokens, ToolCall};
pub use self::decode::Decoder;
pub use self::endpoint::{Endpoint, Format, Provider};
pub use self::error::{Error, Refusal};
pub use self::exchange::Exchange;
pub use self::hosts::{ModelHosts, Standing};
pub use self::prices::{Prices, Tier};
pub use self::request::MAX_REQUEST_BYTES;
