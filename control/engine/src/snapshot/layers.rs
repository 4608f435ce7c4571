//! The files of a snapshot: tar archives of changes, each over the one before. Every call blocks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;

use super::{Bundle, Kind, Part};
use crate::error::{Error, OnPath, Result};

/// More than the largest disk holds. An archive that compresses well must still end.
pub const MAX_UNPACKED: u64 = 64 << 30;

/// With more layers than this, some are merged.
const MAX_LAYERS: usize = 16;

const GZIP: [u8; 2] = [0x1f, 0x8b];

/// Layers are made while an agent waits, so speed counts for more than size.
pub fn compressor<W: Write>(out: W) -> GzEncoder<W> {
    GzEncoder::new(out, Compression::fast())
}

/// Writes one tar with the effect of all `layers`. Returns the label that they came with.
pub fn flatten(
    layers: &[File],
    label: Option<&[u8]>,
    out: impl Write,
) -> Result<Option<Vec<u8>>, caged_archive::Error> {
    let open = |index: usize| -> io::Result<_> {
        let mut file = &layers[index];
        file.rewind()?;
        let mut reader = BufReader::with_capacity(64 << 10, file);
        let tar: Box<dyn Read> = if reader.fill_buf()?.starts_with(&GZIP) {
            Box::new(MultiGzDecoder::new(reader))
        } else {
            Box::new(reader)
        };
        Ok(tar.take(MAX_UNPACKED))
    };
    caged_archive::flatten(layers.len(), open, label, out)
}

/// As [`flatten`], with gzip. `blame` explains what is wrong with the layers.
pub fn compress(
    layers: &[File],
    label: Option<&[u8]>,
    (out, name): (impl Write, &Path),
    blame: impl FnOnce(caged_archive::Error) -> Error,
) -> Result<Option<Vec<u8>>> {
    let mut gzip = BufWriter::with_capacity(64 << 10, compressor(Valve(Some(out))));
    let label = match flatten(layers, label, &mut gzip)
        .inspect_err(|_| gzip.get_mut().get_mut().0 = None)
    {
        Ok(label) => label,
        Err(error) if error.is_output() => return Err(io::Error::other(error)).on("write", name),
        Err(error) => return Err(blame(error)),
    };
    let finished = gzip.into_inner().map_err(io::Error::from).and_then(GzEncoder::finish);
    finished.and_then(|mut out| out.flush()).on("write", name).map(|()| label)
}

/// Can be shut, because a compressor that is dropped ends its stream as if that were whole.
struct Valve<W>(Option<W>);

impl<W: Write> Write for Valve<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), Write::flush)
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is for `map_err`")]
pub fn damaged(error: caged_archive::Error) -> Error {
    match error {
        caged_archive::Error::Busy => Error::Capacity(error.to_string()),
        _ => Error::Snapshot(format!("its files are damaged: {error}")),
    }
}

/// Bounds the number of layers. A layer is rewritten only once the later ones outweigh it.
pub fn compact(layers: &mut Bundle) -> Result<()> {
    let parts = &layers.parts;
    if parts.len() <= MAX_LAYERS {
        return Ok(());
    }
    let later = |index: usize| parts[index + 1..].iter().map(|part| part.cost).sum::<u64>();
    let half = MAX_LAYERS / 2;
    let first = (0..half).find(|&index| parts[index].bytes <= later(index)).unwrap_or(half);
    let tail = Bundle { folder: layers.folder.clone(), parts: parts[first..].to_vec() };
    let merged = Part::write(&layers.folder, Kind::Files, layers.next_place(), |file| {
        compress(&tail.open(Kind::Files)?, None, (file, &tail.folder), damaged).map(drop)
    })?;
    layers.parts.splice(first.., [merged]);
    tail.remove();
    Ok(())
}
