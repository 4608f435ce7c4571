//! End-to-end tests through public surfaces.
