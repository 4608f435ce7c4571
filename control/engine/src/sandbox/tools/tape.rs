//! The latest of a process's output, and how it ended.

use std::collections::VecDeque;
use std::ops::Range;

use super::MAX_TEXT;
use crate::ExitStatus;

const KEPT: usize = 2 << 20;

/// How much of a long output's start is shown. Its end says more.
const HEAD: usize = MAX_TEXT / 4;

#[derive(Default)]
pub struct Tape {
    /// How many earlier bytes have been dropped.
    start: usize,
    bytes: VecDeque<u8>,
    /// An error says why the sandbox ended first.
    pub end: Option<Result<ExitStatus, String>>,
}

impl Tape {
    pub fn push(&mut self, bytes: &[u8]) {
        self.start +=
            self.bytes.drain(..(self.bytes.len() + bytes.len()).saturating_sub(KEPT)).len();
        self.bytes.extend(bytes);
    }

    /// All that it has written, kept or not.
    pub fn len(&self) -> usize {
        self.start + self.bytes.len()
    }

    /// As much as fits in a result, from `offset` on. Also returns where that stops.
    pub fn page(&self, offset: usize) -> (String, usize) {
        let from = offset.clamp(self.start, self.len());
        let to = self.boundary(self.len().min(from + MAX_TEXT));
        let lost =
            (from > offset).then(|| format!("[The bytes before {from} are no longer kept.]\n"));
        (lost.unwrap_or_default() + &self.text(from..to.max(from)), to.max(from))
    }

    /// Both ends of a long output, which is kept as the process `id`.
    pub fn ends(&self, id: u32) -> String {
        let head = self.start..self.boundary(self.start + HEAD);
        let tail = self.boundary(self.len() - (MAX_TEXT - HEAD))..self.len();
        let (from, to) = (head.end, tail.start);
        let lost =
            (self.start > 0).then(|| format!("[The bytes before {} are not kept.]\n", self.start));
        let note = format!(
            "[Bytes {from} to {to} are cut. Read them with process_output, id {id}, offset {from}.]"
        );
        format!("{}{}\n{note}\n{}", lost.unwrap_or_default(), self.text(head), self.text(tail))
    }

    /// How it stands, unless it has ended well.
    pub fn trouble(&self) -> Option<String> {
        match &self.end {
            None => Some("It is still running".into()),
            Some(Ok(status)) if status.success() => None,
            Some(Ok(status)) if status.timed_out() => Some(
                "It reached its timeout and was killed. Give it longer, or use process_start"
                    .into(),
            ),
            Some(Ok(status)) => Some(format!("Exit code {}", status.code())),
            Some(Err(why)) => Some(why.clone()),
        }
    }

    /// The start of the UTF-8 character that `offset` is in.
    fn boundary(&self, offset: usize) -> usize {
        let continues =
            |at: &usize| self.bytes.get(at - self.start).is_some_and(|it| it & 0xc0 == 0x80);
        (offset.saturating_sub(3).max(self.start)..=offset)
            .rev()
            .find(|at| !continues(at))
            .unwrap_or(offset)
    }

    fn text(&self, range: Range<usize>) -> String {
        let bytes = self.bytes.range(range.start - self.start..range.end - self.start);
        String::from_utf8_lossy(&Vec::from_iter(bytes.copied())).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_split_no_character_and_say_what_is_lost() {
        let (mut tape, text) = (Tape::default(), "€".repeat(20_000));
        tape.push(text.as_bytes());
        let (first, next) = tape.page(0);
        assert_eq!(first + &tape.page(next).0, text);
        assert!(!tape.ends(1).contains('\u{fffd}'));
        (0..40).for_each(|_| tape.push(text.as_bytes()));
        assert!(tape.page(0).0.contains("no longer kept") && tape.bytes.len() == KEPT);
        assert_eq!(tape.page(usize::MAX), (String::new(), tape.len()));
    }
}
