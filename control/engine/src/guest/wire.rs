//! Reads and writes the agent's socket.

use caged_protocol::{Decoder, MAX_CHUNK, Report};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc;

use super::Failure;

/// The reports that arrive from an agent.
pub struct Reports {
    socket: OwnedReadHalf,
    decoder: Decoder<Report>,
    buffer: Vec<u8>,
}

impl Reports {
    pub(super) fn new(socket: OwnedReadHalf) -> Self {
        Self { socket, decoder: Decoder::default(), buffer: Vec::with_capacity(2 * MAX_CHUNK) }
    }

    /// Takes a report that has already arrived.
    pub(super) fn pop(&mut self) -> Result<Option<Report>, Failure> {
        match self.decoder.pop() {
            Ok(Some(Report::Failed { reason })) => Err(Failure::agent(&reason)),
            Ok(report) => Ok(report),
            Err(error) => Err(Failure::Protocol(error.to_string())),
        }
    }

    /// Waits for a report. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Report, Failure> {
        loop {
            if let Some(report) = self.pop()? {
                return Ok(report);
            }
            self.buffer.clear();
            match self.socket.read_buf(&mut self.buffer).await {
                Ok(1..) => self.decoder.push(&self.buffer),
                Ok(0) | Err(_) => return Err(Failure::HungUp),
            }
        }
    }
}

/// Writes frames until either side is done. The reader is the one to notice a broken socket.
pub(super) async fn write_frames(mut frames: mpsc::Receiver<Vec<u8>>, mut socket: OwnedWriteHalf) {
    while let Some(frame) = frames.recv().await
        && socket.write_all(&frame).await.is_ok()
    {}
}
