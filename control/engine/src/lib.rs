//! Sandboxes for AI coding agents, with a signed record of what they did.
