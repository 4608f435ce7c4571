//! Keeps the end of an output that may never end.

use std::collections::VecDeque;
use std::sync::Mutex;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::lock;

const KEPT: usize = 64 << 10;

/// The last 64 KiB of a stream. It can be read while it fills.
#[derive(Default)]
pub struct Tail(Mutex<VecDeque<u8>>);

impl Tail {
    /// Reads to the end. If reading fails, waiting for the process says why.
    pub async fn fill(&self, stream: Option<impl AsyncRead + Unpin>) {
        let (Some(mut stream), mut buffer) = (stream, vec![0; 16 << 10]) else { return };
        while let Ok(len @ 1..) = stream.read(&mut buffer).await {
            self.push(&buffer[..len]);
        }
    }

    /// Adds bytes, and forgets the oldest.
    pub fn push(&self, bytes: &[u8]) {
        let mut kept = lock(&self.0);
        kept.extend(&bytes[bytes.len().saturating_sub(KEPT)..]);
        let excess = kept.len().saturating_sub(KEPT);
        kept.drain(..excess);
    }

    /// What it holds.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(lock(&self.0).make_contiguous()).into_owned()
    }
}
