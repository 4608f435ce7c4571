//! The messages between a host and its guest agent.
