//! Recognising compression by content, because names and media types are often wrong.

use std::io::{self, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;

use super::invalid;

const BUFFER: usize = 64 << 10;

/// Undoes gzip or zstd, and passes on anything else.
pub(crate) fn decompress<'a>(mut input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(6).read_to_end(&mut magic)?;
    let whole = BufReader::with_capacity(BUFFER, Cursor::new(magic.clone()).chain(input));
    match magic[..] {
        [0x1f, 0x8b, 8, ..] => Ok(Box::new(MultiGzDecoder::new(whole))),
        // The second is a frame to skip, with which a zstd stream may begin.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Ok(Box::new(zstd::Decoder::with_buffer(whole)?))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0] | [b'B', b'Z', b'h', _, b'1', b'A'] => {
            Err(invalid("it is compressed with xz or bzip2, and must be decompressed first"))
        }
        _ => Ok(Box::new(whole)),
    }
}
