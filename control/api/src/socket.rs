//! The WebSockets. Each takes its key as a bearer header, or a key or a ticket as `?token=`.
//!
//! - `/sandboxes/{id}/terminal?rows=&cols=&session=`: a login shell. With `session` it outlasts the
//!   socket, and a later one gets its scrollback first. Text frames: [`TerminalRequest`] in,
//!   [`TerminalReport`] out.
//! - `/sandboxes/{id}/process`: one program, with byte-exact streams. Text frames:
//!   [`ProcessRequest`] in, [`ProcessReport`] out. A binary frame is one of the [`stream`] numbers,
//!   then data. Closing the socket early kills the program.
//! - `/sandboxes/{id}/ports/{port}/tunnel`: one TCP connection, in binary frames. An empty frame
//!   ends its direction.

use std::collections::BTreeMap;

use crate::{Problem, messages};

/// The longest frame that the server takes.
pub const MAX_FRAME: usize = 8 << 20;

/// How much input a client may send ahead of its `credit`. So a signal never waits behind input.
pub const INPUT_WINDOW: usize = 1 << 20;

/// The first byte of a process's binary frame.
pub mod stream {
    /// Standard input.
    pub const STDIN: u8 = 0;
    /// Standard output, or all that a terminal shows.
    pub const STDOUT: u8 = 1;
    /// Standard error.
    pub const STDERR: u8 = 2;
}

messages! {
    /// An argument: text or, if it is not UTF-8, its bytes.
    #[serde(untagged)]
    pub enum Word {
        /// Text.
        Text(String),
        /// Bytes.
        Bytes(Vec<u8>),
    }

    /// A program to run.
    #[derive(Default)]
    #[serde(default)]
    pub struct ProcessStart {
        /// The program, then its arguments. No shell sees them.
        pub argv: Vec<Word>,
        /// Variables, over those of the sandbox.
        pub env: BTreeMap<String, String>,
        /// The folder to start in, from the sandbox's working folder.
        pub cwd: Option<String>,
        /// `NAME`, `UID` or either with `:GROUP`. The default is the image's.
        pub user: Option<String>,
        /// The rows and columns of a terminal to run on.
        pub terminal: Option<[u16; 2]>,
        /// Milliseconds after which it is killed.
        pub timeout_ms: Option<u64>,
        /// Whether it only moves files or commits for the caller, and so is not scored.
        pub transfer: bool,
    }

    /// What a client says of its program.
    #[serde(tag = "type", rename_all = "snake_case")]
    pub enum ProcessRequest {
        /// It comes first, and once.
        Start(ProcessStart),
        /// Ends its input, after what was sent.
        CloseInput,
        /// Nobody reads this output any more, so its writer gets `SIGPIPE`.
        CloseOutput {
            /// 1 or 2.
            stream: u8,
        },
        /// Signals it, and all that descends from it.
        Signal {
            /// The number that Linux gives it.
            signal: i32,
        },
        /// Resizes its terminal.
        Resize {
            /// The height.
            rows: u16,
            /// The width.
            cols: u16,
        },
    }

    /// What the server says of a program. The last is `exit` or `failed`.
    #[serde(tag = "type", rename_all = "snake_case")]
    pub enum ProcessReport {
        /// It runs.
        Started,
        /// This much input was taken, or dropped because the program no longer reads.
        Credit {
            /// How much.
            bytes: usize,
        },
        /// The guest's agent has heard a signal. One that the workload froze never says so.
        Signalled,
        /// Its sandbox is paused for what it has spent. It goes on if that limit is raised.
        OverBudget {
            /// Which limit, and how to raise it.
            message: String,
        },
        /// It has ended, and all of its output was sent.
        Exit {
            /// As in a shell.
            code: i32,
            /// The signal that killed it.
            signal: Option<i32>,
            /// Whether that was for its timeout.
            timed_out: bool,
        },
        /// It did not start, or its sandbox ended.
        Failed {
            /// Why.
            problem: Problem,
        },
        /// A kind that this client does not know.
        #[serde(other)]
        Unknown,
    }

    /// What a client sends to a terminal.
    #[serde(tag = "type", rename_all = "snake_case")]
    pub enum TerminalRequest {
        /// Keys.
        Input {
            /// The text.
            data: String,
        },
        /// A new size.
        Resize {
            /// The height.
            rows: u16,
            /// The width.
            cols: u16,
        },
        /// Asks for a `pong`.
        Ping,
        /// A kind that is skipped.
        #[serde(other)]
        Unknown,
    }

    /// What a terminal sends to a client.
    #[serde(tag = "type", rename_all = "snake_case")]
    pub enum TerminalReport {
        /// What it shows.
        Output {
            /// The text. No character is split between two frames.
            data: String,
        },
        /// The shell has ended.
        Exit {
            /// As in a shell.
            code: i32,
        },
        /// The terminal failed, or its sandbox ended.
        Error {
            /// Why.
            message: String,
        },
        /// The answer to a `ping`.
        Pong,
        /// A kind that this client does not know.
        #[serde(other)]
        Unknown,
    }
}

/// Takes the text for a terminal's frame: all but a last character that is not whole yet.
pub fn take_text(bytes: &mut Vec<u8>) -> String {
    let tail = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let may_go_on = str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    let rest = bytes.split_off(bytes.len() - if may_go_on { tail.len() } else { 0 });
    String::from_utf8_lossy(&std::mem::replace(bytes, rest)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::take_text;

    #[test]
    fn a_character_is_never_split_and_a_wrong_byte_is_never_held() {
        let mut held = Vec::new();
        let pieces: [&[u8]; 4] = [b"a\xf0\x9f", b"\xa6", b"\x80b\xff", b"\xc3"];
        let texts = pieces.map(|piece| {
            held.extend(piece);
            take_text(&mut held)
        });
        assert_eq!(texts, ["a", "", "\u{1f980}b\u{fffd}", ""]);
    }
}
