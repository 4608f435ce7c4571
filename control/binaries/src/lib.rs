//! The static programs that Caged embeds.
