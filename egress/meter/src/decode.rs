//! Undoes a `Content-Encoding` as the bytes arrive.

use std::io::{self, ErrorKind, Write};
use std::{fmt, mem};

use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};

use crate::MAX_REQUEST_BYTES;

/// RFC 9659 keeps zstd's window in HTTP to 8 MiB.
const ZSTD_WINDOW_LOG: u32 = 23;
/// The first seven bits of a Brotli stream whose window may be a gigabyte (RFC 9841).
const BROTLI_LARGE_WINDOW: u8 = 0x11;
const BROTLI_BUFFER_BYTES: usize = 16 << 10;

/// Decodes one body.
pub struct Decoder(Codec);

enum Codec {
    Identity,
    Gzip(Box<MultiGzDecoder<Output>>),
    Deflate(ZlibDecoder<Output>),
    Brotli { writer: Box<brotli_decompressor::DecompressorWriter<Output>>, started: bool },
    Zstd(zstd::stream::write::Decoder<'static, Output>),
}

impl Decoder {
    /// A decoder for this header's value: `gzip`, `deflate`, `br`, `zstd`, `identity` or none.
    pub fn for_encoding(content_encoding: Option<&str>) -> io::Result<Self> {
        let output = Output::default();
        Ok(Self(match content_encoding.unwrap_or("").trim().to_ascii_lowercase().as_str() {
            "" | "identity" => Codec::Identity,
            "gzip" | "x-gzip" => Codec::Gzip(Box::new(MultiGzDecoder::new(output))),
            "deflate" => Codec::Deflate(ZlibDecoder::new(output)),
            "br" => {
                let writer =
                    brotli_decompressor::DecompressorWriter::new(output, BROTLI_BUFFER_BYTES);
                Codec::Brotli { writer: Box::new(writer), started: false }
            }
            "zstd" => {
                let mut writer = zstd::stream::write::Decoder::new(output)?;
                writer.window_log_max(ZSTD_WINDOW_LOG)?;
                Codec::Zstd(writer)
            }
            _ => return Err(io::Error::new(ErrorKind::Unsupported, "unknown Content-Encoding")),
        }))
    }

    /// Whether [`Self::push`] returns what it is given.
    pub fn is_identity(&self) -> bool {
        matches!(self.0, Codec::Identity)
    }

    /// All that `chunk` adds to the body, which may be nothing yet. A chunk that grows past
    /// [`MAX_REQUEST_BYTES`] fails with [`ErrorKind::FileTooLarge`].
    pub fn push(&mut self, chunk: Bytes) -> io::Result<Bytes> {
        if self.is_identity() { Ok(chunk) } else { self.decode(&chunk).map(Bytes::from) }
    }

    pub(crate) fn decode(&mut self, chunk: &[u8]) -> io::Result<Vec<u8>> {
        fn drain<W: Write>(writer: &mut W, chunk: &[u8]) -> io::Result<()> {
            writer.write_all(chunk)?;
            writer.flush()
        }
        let output = match &mut self.0 {
            Codec::Identity => return Ok(chunk.to_vec()),
            Codec::Gzip(writer) => drain(writer, chunk).map(|()| writer.get_mut()),
            Codec::Deflate(writer) => drain(writer, chunk).map(|()| writer.get_mut()),
            Codec::Zstd(writer) => drain(writer, chunk).map(|()| writer.get_mut()),
            Codec::Brotli { writer, started } => {
                if !*started && chunk.first().is_some_and(|it| it & 0x7f == BROTLI_LARGE_WINDOW) {
                    return Err(io::Error::new(ErrorKind::InvalidData, "Brotli window too large"));
                }
                *started |= !chunk.is_empty();
                drain(writer, chunk).map(|()| writer.get_mut())
            }
        };
        Ok(mem::take(&mut output?.0))
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Output(Vec<u8>);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_REQUEST_BYTES {
            return Err(io::Error::new(ErrorKind::FileTooLarge, "the body expands too far"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
