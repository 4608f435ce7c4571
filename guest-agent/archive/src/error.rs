//! Why an archive cannot be used.

use std::io;

use rustix::io::Errno;

/// The most of a path that a message repeats.
const SHOWN_BYTES: usize = 200;

/// A failure, worded as one sentence with its mend.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("cannot read the archive: {0}")]
    Read(io::Error),
    #[error("cannot write the archive: {0}")]
    Write(io::Error),
    #[error("this is not a tar archive; make one with `tar -czf FILE -C FOLDER .`")]
    NotTar,
    #[error("the archive is truncated; copy or download it again")]
    Truncated,
    #[error("the archive is damaged ({0}); make or download it again")]
    Damaged(&'static str),
    #[error("the entry {0:?} has `..` in it; make the archive with `tar -C FOLDER .`")]
    Outside(String),
    #[error("the entry {0:?} is inside a file or a link; give it its real path")]
    NotInFolder(String),
    #[error(
        "the hard link {0:?} names no earlier file in the archive; make the archive with \
         `tar --hard-dereference`"
    )]
    DanglingLink(String),
    #[error(
        "the entry {0:?} is of a kind that is not supported; make the archive with \
         `tar --format=pax` and no other options"
    )]
    Unsupported(String),
    #[error("the archive has {0}; leave out what is not needed")]
    TooLarge(&'static str),
    #[error("too many large archives are being read at once; try again later")]
    Busy,
}

impl Error {
    /// Whether it was the output that failed, and not an archive that was read.
    pub fn is_output(&self) -> bool {
        matches!(self, Self::Write(_))
    }

    pub(crate) fn reading(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::Read(error),
        }
    }
}

/// The agent can report only a number.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Read(error) | Error::Write(error) => error,
            Error::Truncated => Errno::CANCELED.into(),
            Error::NotInFolder(_) => Errno::NOTDIR.into(),
            Error::TooLarge(_) => Errno::TOOBIG.into(),
            _ => Errno::BADMSG.into(),
        }
    }
}

/// A path, for a message.
pub(crate) fn shown(path: &[u8]) -> String {
    String::from_utf8_lossy(path.get(..SHOWN_BYTES).unwrap_or(path)).into_owned()
}
