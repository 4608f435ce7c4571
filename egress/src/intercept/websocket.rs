//! Carries a WebSocket's frames from the server, with their payloads masked (RFC 6455, 5.2).
//!
//! A value may span fragments, and a message's end must not be held back. So the frames are read,
//! and written anew.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::mask::Mask;

const FINAL: u8 = 0x80;
const EXTENDED: u8 = 0x70;
const OPCODE: u8 = 0x0f;
const CONTROL: u8 = 0x08;
const CONTINUATION: u8 = 0;

const MAX_SHORT_LEN: u8 = 125;
const LEN_16: u8 = 126;
const LEN_64: u8 = 127;

/// A longer frame goes on in fragments.
const MAX_FRAGMENT: u64 = 64 << 10;

/// Returns when the server has closed.
pub async fn screen(
    mut server: impl AsyncRead + Unpin,
    mut guest: impl AsyncWrite + Unpin,
    mut mask: Mask,
) -> io::Result<()> {
    loop {
        let first = match server.read_u8().await {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                return guest.shutdown().await;
            }
            first => first?,
        };
        let mut left = match server.read_u8().await? {
            len @ ..=MAX_SHORT_LEN if first & EXTENDED == 0 => len.into(),
            LEN_16 if first & (EXTENDED | CONTROL) == 0 => server.read_u16().await?.into(),
            LEN_64 if first & (EXTENDED | CONTROL) == 0 => server.read_u64().await?,
            _ => return Err(io::Error::other("the server sent a frame that cannot be read")),
        };
        let mut opcode = first & OPCODE;
        loop {
            let len = left.min(MAX_FRAGMENT);
            let mut payload = vec![0; len.try_into().map_err(io::Error::other)?];
            server.read_exact(&mut payload).await?;
            left -= len;
            let last = if left == 0 { first & FINAL } else { 0 };
            let payload = match (first & CONTROL, last) {
                (CONTROL, _) => mask.whole(&payload),
                (_, FINAL) => [mask.push(payload.into()), mask.flush()].concat(),
                _ => mask.push(payload.into()).into(),
            };
            guest.write_all(&frame(last | opcode, &payload)).await?;
            guest.flush().await?;
            if left == 0 {
                break;
            }
            opcode = CONTINUATION;
        }
    }
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    match (u8::try_from(payload.len()), u16::try_from(payload.len())) {
        (Ok(len @ ..=MAX_SHORT_LEN), _) => [&[first, len], payload].concat(),
        (_, Ok(len)) => [&[first, LEN_16], &len.to_be_bytes(), payload].concat(),
        _ => [&[first, LEN_64][..], &(payload.len() as u64).to_be_bytes(), payload].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: u8 = 1;
    const PING: u8 = 9;

    async fn screened(frames: &[Vec<u8>]) -> io::Result<Vec<u8>> {
        let (mut mask, mut passed) = (Mask::default(), Vec::new());
        mask.hide("secret");
        screen(&frames.concat()[..], &mut passed, mask).await.map(|()| passed)
    }

    #[tokio::test]
    async fn a_value_is_masked_across_fragments_and_a_message_ends_whole() {
        let sent = [frame(TEXT, b"a sec"), frame(FINAL | PING, b"secret"), frame(FINAL, b"ret s")];
        let passed =
            [frame(TEXT, b"a "), frame(FINAL | PING, b"******"), frame(FINAL, b"****** s")];
        assert_eq!(screened(&sent).await.unwrap(), passed.concat());
    }

    #[tokio::test]
    async fn a_long_frame_goes_on_in_fragments() {
        let passed = screened(&[frame(FINAL | TEXT, &[7; 66_000])]).await.unwrap();
        assert_eq!(passed, [frame(TEXT, &[7; 65_536]), frame(FINAL, &[7; 464])].concat());
    }

    #[tokio::test]
    async fn a_compressed_frame_ends_the_connection() {
        let error = screened(&[frame(FINAL | 0x40 | TEXT, b"?")]).await.unwrap_err();
        assert!(error.to_string().contains("cannot be read"));
    }
}
