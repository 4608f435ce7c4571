//! The host's side of the connection to a guest agent. Nothing that arrives on it is trusted.

mod changes;
mod driver;
mod jobs;
mod link;
mod observer;
mod screen;
mod wire;

pub use self::changes::Changes;
pub use self::driver::{Driver, Failure, Watch};
pub use self::jobs::{Exit, Job, Purpose, Reader, Recorded};
pub use self::link::Link;
pub use self::screen::Screen;
pub use self::wire::Reports;

#[cfg(test)]
#[path = "guest_test.rs"]
mod tests;
