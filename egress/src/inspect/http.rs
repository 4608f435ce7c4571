//! Follows the requests on a plain connection, to read the head of each.
//!
//! Where a server might frame a request differently, and so find another inside it, this refuses.

use httparse::Status;

use super::{Claims, Progress};
use crate::Host;

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

#[derive(Clone, Copy, Default, PartialEq)]
enum Expect {
    /// The line that tells HTTP from any other protocol.
    #[default]
    FirstLine,
    Head,
    Body(u64),
    ChunkSize,
    Chunk(u64),
    ChunkEnd,
    Trailer,
}

#[derive(Default)]
pub struct Requests {
    expect: Expect,
    /// The unfinished head, or line.
    pending: Vec<u8>,
    count: u64,
    /// The first request asked for a WebSocket, and has no answer yet.
    upgrading: bool,
}

type Outcome<T = Progress> = Result<T, String>;

fn malformed() -> String {
    "sent HTTP that cannot be read".into()
}

impl Requests {
    pub fn read(&mut self, mut bytes: &[u8], claims: &mut Claims) -> Outcome {
        while !bytes.is_empty() {
            if let Expect::Body(left) | Expect::Chunk(left) = &mut self.expect {
                let skipped = bytes.len().min(usize::try_from(*left).unwrap_or(usize::MAX));
                bytes = &bytes[skipped..];
                *left -= skipped as u64;
                match self.expect {
                    Expect::Body(0) => self.expect = Expect::Head,
                    Expect::Chunk(0) => self.expect = Expect::ChunkEnd,
                    _ => {}
                }
                continue;
            }
            let room = &bytes[..bytes.len().min(MAX_HEAD_BYTES + 1 - self.pending.len())];
            let len = room.iter().position(|&byte| byte == b'\n').map_or(room.len(), |end| end + 1);
            self.pending.extend_from_slice(&bytes[..len]);
            bytes = &bytes[len..];
            if self.pending.len() > MAX_HEAD_BYTES {
                let may_be_http =
                    self.expect != Expect::FirstLine || starts_like_a_request(&self.pending);
                return if may_be_http { Err(malformed()) } else { Ok(Progress::Done) };
            }
            if self.pending.ends_with(b"\n") && matches!(self.line_ended(claims)?, Progress::Done) {
                return Ok(Progress::Done);
            }
        }
        Ok(Progress::Reading)
    }

    /// Only the server can turn a connection into a WebSocket, and only its first bytes are
    /// certain not to be part of a body.
    pub fn answered(&mut self, bytes: &[u8]) -> Progress {
        let switched = std::mem::take(&mut self.upgrading) && bytes.starts_with(b"HTTP/1.1 101");
        if switched { Progress::Done } else { Progress::Reading }
    }

    /// Some servers take the end of the stream for the end of a head.
    pub fn finish(&self) -> Outcome {
        let cut = match self.expect {
            Expect::FirstLine => is_request_line(&self.pending),
            Expect::Head => !self.pending.trim_ascii().is_empty(),
            _ => false,
        };
        if cut { Err(malformed()) } else { Ok(Progress::Done) }
    }

    fn line_ended(&mut self, claims: &mut Claims) -> Outcome {
        let line = self.pending.as_slice();
        self.expect = match self.expect {
            Expect::FirstLine | Expect::Head if line.trim_ascii().is_empty() => self.expect,
            Expect::FirstLine if !is_request_line(line) => return Ok(Progress::Done),
            Expect::FirstLine | Expect::Head => {
                self.expect = Expect::Head;
                if !line.ends_with(b"\n\r\n") && !line.ends_with(b"\n\n") {
                    return Ok(Progress::Reading);
                }
                self.head_ended(claims)?
            }
            Expect::ChunkSize => match httparse::parse_chunk_size(line) {
                Ok(Status::Complete((_, 0))) if line[0].is_ascii_hexdigit() => Expect::Trailer,
                Ok(Status::Complete((_, size @ 1..))) => Expect::Chunk(size),
                _ => return Err(malformed()),
            },
            Expect::ChunkEnd if line == b"\r\n" => Expect::ChunkSize,
            Expect::Trailer if line == b"\r\n" => Expect::Head,
            Expect::Trailer if is_field(line) => Expect::Trailer,
            _ => return Err(malformed()),
        };
        self.pending.clear();
        Ok(Progress::Reading)
    }

    /// Checks a whole head, and says what follows it.
    fn head_ended(&mut self, claims: &mut Claims) -> Outcome<Expect> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        if !request.parse(&self.pending).is_ok_and(|status| status.is_complete()) {
            return Err(malformed());
        }
        let values = |name: &'static str| {
            let named =
                request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
            named.map(|header| str::from_utf8(header.value).unwrap_or("\0"))
        };

        // A target that is not a path names a host too, and that one wins.
        let target = request.path.filter(|target| !target.starts_with('/') && *target != "*");
        let authority =
            target.map(|target| target.split_once("://").map_or(target, |(_, rest)| rest));
        let authority = authority.and_then(|rest| rest.split(['/', '?']).next());
        let mut names = values("host").chain(authority).peekable();
        if names.peek().is_none() {
            claims.fault("named no host in an HTTP request");
        }
        for name in names {
            claims.note(Host::parse_with_port(name).map(|(claimed, _)| claimed));
        }

        self.count += 1;
        self.upgrading =
            self.count == 1 && values("upgrade").any(|to| to.eq_ignore_ascii_case("websocket"));
        let lengths: Vec<_> = values("content-length").collect();
        let encodings: Vec<_> = values("transfer-encoding").collect();
        match (lengths.as_slice(), encodings.as_slice()) {
            ([] | ["0"], []) => Ok(Expect::Head),
            ([length], []) if length.bytes().all(|byte| byte.is_ascii_digit()) => {
                length.parse().map(Expect::Body).map_err(|_| malformed())
            }
            ([], [coding])
                if coding.eq_ignore_ascii_case("chunked") && request.version == Some(1) =>
            {
                Ok(Expect::ChunkSize)
            }
            _ => Err(malformed()),
        }
    }
}

/// Loose on purpose: servers take lines with no version, another protocol's, or odd separators.
fn is_request_line(line: &[u8]) -> bool {
    let holds =
        |word: &[u8], part: &[u8]| word.windows(part.len()).any(|w| w.eq_ignore_ascii_case(part));
    let mut words = words(line);
    let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let has_target = target.starts_with(b"/") || target == b"*" || holds(target, b"://");
    starts_like_a_request(line) && (has_target || method == b"GET" || holds(line, b"HTTP/"))
}

fn is_field(line: &[u8]) -> bool {
    words(line).next().is_some_and(|name| name.contains(&b':'))
}

fn starts_like_a_request(bytes: &[u8]) -> bool {
    words(bytes).next().unwrap_or_default().iter().all(u8::is_ascii_graphic)
}

/// Splits at whatever Latin-1 counts as white space.
fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| matches!(byte, 9..=13 | 0x1c..=0x20 | 0x85 | 0xa0))
        .filter(|word| !word.is_empty())
}
