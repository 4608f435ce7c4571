//! Framing: a little-endian 32-bit length, then that many bytes of postcard.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A value that travels in a frame.
pub trait Message: Serialize + DeserializeOwned {
    /// The longest encoding that a receiver accepts.
    const MAX_LEN: usize;
}

/// A message that cannot be sent or understood.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// The message is over its type's limit.
    #[error("a message of {len} bytes is over the limit of {limit}")]
    TooLong {
        /// Its length.
        len: usize,
        /// The limit.
        limit: usize,
    },
    /// The bytes are no message.
    #[error("a malformed message ({0})")]
    Malformed(postcard::Error),
}

/// Encodes `message` as one frame.
pub fn encode<M: Message>(message: &M) -> Result<Vec<u8>, FrameError> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(FrameError::Malformed)?;
    let (header, body) = frame.split_at_mut(4);
    match u32::try_from(body.len()) {
        Ok(len) if body.len() <= M::MAX_LEN => header.copy_from_slice(&len.to_le_bytes()),
        _ => return Err(FrameError::TooLong { len: body.len(), limit: M::MAX_LEN }),
    }
    Ok(frame)
}

/// Finds messages in a byte stream. Drained after each push, it holds less than one frame.
#[derive(Debug)]
pub struct Decoder<M> {
    buffer: Vec<u8>,
    consumed: usize,
    message: PhantomData<fn() -> M>,
}

impl<M> Default for Decoder<M> {
    fn default() -> Self {
        Self { buffer: Vec::new(), consumed: 0, message: PhantomData }
    }
}

impl<M: Message> Decoder<M> {
    /// Adds bytes that arrived.
    pub fn push(&mut self, bytes: &[u8]) {
        self.buffer.drain(..self.consumed);
        self.consumed = 0;
        self.buffer.extend_from_slice(bytes);
    }

    /// Takes the next message, if all of it has arrived. After an error the stream is unusable.
    pub fn pop(&mut self) -> Result<Option<M>, FrameError> {
        let pending = self.buffer.get(self.consumed..).unwrap_or_default();
        let Some((header, rest)) = pending.split_first_chunk::<4>() else { return Ok(None) };
        let len = u32::from_le_bytes(*header) as usize;
        if len > M::MAX_LEN {
            return Err(FrameError::TooLong { len, limit: M::MAX_LEN });
        }
        let Some(body) = rest.get(..len) else { return Ok(None) };
        let message = postcard::from_bytes(body).map_err(FrameError::Malformed)?;
        self.consumed += header.len() + len;
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Report, Stream};

    fn output(data: Vec<u8>) -> Report {
        Report::Output { job: 7, stream: Stream::Stderr, data }
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header() {
        let mut decoder = Decoder::<Report>::default();
        decoder.push(&u32::MAX.to_le_bytes());
        assert!(matches!(decoder.pop(), Err(FrameError::TooLong { .. })));
    }

    #[test]
    fn an_oversized_message_is_not_encoded() {
        let result = encode(&output(vec![0; Report::MAX_LEN]));
        assert!(matches!(result, Err(FrameError::TooLong { .. })));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn messages_survive_any_split(chunks: Vec<Vec<u8>>, step in 1..64usize) {
            let sent: Vec<_> = chunks.into_iter().map(output).collect();
            let wire: Vec<u8> = sent.iter().flat_map(|message| encode(message).unwrap()).collect();
            let mut decoder = Decoder::<Report>::default();
            let mut received = Vec::new();
            for piece in wire.chunks(step) {
                decoder.push(piece);
                received.extend(std::iter::from_fn(|| decoder.pop().unwrap()));
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn a_whole_frame_of_noise_gives_a_message_or_an_error(kind in 0..16u8, noise: Vec<u8>) {
            let mut decoder = Decoder::<Report>::default();
            decoder.push(&u32::try_from(noise.len() + 1).unwrap().to_le_bytes());
            decoder.push(&[kind]);
            decoder.push(&noise);
            prop_assert!(!matches!(decoder.pop(), Ok(None)));
        }
    }
}
