//! Keeps real values out of what comes back, should a server repeat them.
//!
//! Each byte of a match becomes a `*`, so every length that frames it stays true.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use bytes::{Bytes, BytesMut};
use hyper::HeaderMap;
use hyper::header::HeaderValue;
use memchr::memmem::Finder;

use super::credentials::for_query;

/// A shorter value's Base64 turns up by chance.
const MIN_ENCODED_LEN: usize = 8;

#[derive(Default)]
pub struct Mask {
    needles: Vec<Finder<'static>>,
    /// The end of the stream so far, as it came, which may be the start of a match.
    held: Bytes,
    /// How much of that belongs to a match that began before it.
    covered: usize,
}

impl Mask {
    /// Hides a value as it is, as a URL has it, and wherever it stands in Base64.
    pub fn hide(&mut self, value: &str) {
        self.hide_exactly(value.as_bytes());
        self.hide_exactly(for_query(value).as_bytes());
        for lead in (0..3).filter(|_| value.len() >= MIN_ENCODED_LEN) {
            let shifted = [&[0; 2][..lead], value.as_bytes()].concat();
            // A digit holds six bits, and those at the ends also depend on the neighbours.
            let own = (lead * 8).div_ceil(6)..shifted.len() * 8 / 6;
            self.hide_exactly(&BASE64_STANDARD_NO_PAD.encode(shifted).as_bytes()[own]);
        }
    }

    pub fn hide_exactly(&mut self, needle: &[u8]) {
        if !needle.is_empty() && self.needles.iter().all(|known| known.needle() != needle) {
            self.needles.push(Finder::new(needle).into_owned());
        }
    }

    /// Takes a stream's next bytes, and returns those that can go on.
    pub fn push(&mut self, chunk: Bytes) -> Bytes {
        let bytes =
            if self.held.is_empty() { chunk } else { [&self.held[..], &chunk].concat().into() };
        let certain = bytes.len() - self.undecided(&bytes);
        self.release(&bytes, certain)
    }

    /// Returns what is held back, at the stream's end.
    pub fn flush(&mut self) -> Bytes {
        let held = std::mem::take(&mut self.held);
        self.release(&held, held.len())
    }

    pub fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// Masks something that is complete, and no part of the stream.
    pub fn whole(&self, bytes: &[u8]) -> Vec<u8> {
        let mut masked = bytes.to_vec();
        self.matches(bytes).for_each(|found| masked[found].fill(b'*'));
        masked
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.whole(text.as_bytes())).into_owned()
    }

    pub fn headers(&self, headers: &mut HeaderMap) {
        // Names have lost their case by now.
        let needles = self.needles.iter().filter(|needle| needle.needle().len() >= MIN_ENCODED_LEN);
        for needle in needles.map(|needle| needle.needle().to_ascii_lowercase()) {
            let holds_it = |name: &str| memchr::memmem::find(name.as_bytes(), &needle).is_some();
            while let Some(name) = headers.keys().find(|name| holds_it(name.as_str())).cloned() {
                headers.remove(name);
            }
        }
        for value in headers.values_mut() {
            if self.matches(value.as_bytes()).next().is_some() {
                let masked = HeaderValue::from_bytes(&self.whole(value.as_bytes()));
                *value = masked.unwrap_or(HeaderValue::from_static("*"));
            }
        }
    }

    /// Returns the first `len` bytes, and holds the rest. Without a match, nothing is copied.
    fn release(&mut self, bytes: &Bytes, len: usize) -> Bytes {
        let (mut masked, mut covered) = (None, 0);
        let all = self.matches(bytes).chain(Some(0..self.covered)).filter(|it| !it.is_empty());
        for found in all {
            if found.start < len {
                let masked = masked.get_or_insert_with(|| BytesMut::from(&bytes[..len]));
                masked[found.start..found.end.min(len)].fill(b'*');
            }
            if found.start <= len {
                covered = covered.max(found.end.saturating_sub(len));
            }
        }
        (self.held, self.covered) = (Bytes::copy_from_slice(&bytes[len..]), covered);
        masked.map_or_else(|| bytes.slice(..len), BytesMut::freeze)
    }

    fn matches(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.needles.iter().flat_map(move |needle| {
            // Matches may overlap, which the library's own iterator would skip.
            let find = move |from: usize| Some(from + needle.find(&bytes[from..])?);
            let starts = std::iter::successors(find(0), move |start| find(start + 1));
            starts.map(move |start| start..start + needle.needle().len())
        })
    }

    /// The length of the longest end of `bytes` that could grow into a match.
    fn undecided(&self, bytes: &[u8]) -> usize {
        let longest = |needle: &[u8]| {
            let end = &bytes[bytes.len().saturating_sub(needle.len() - 1)..];
            let mut starts = memchr::memchr_iter(needle[0], end);
            starts.find(|&start| needle.starts_with(&end[start..])).map(|start| end.len() - start)
        };
        self.needles.iter().filter_map(|needle| longest(needle.needle())).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;
    use proptest::prelude::*;

    use super::*;

    const VALUE: &str = "sk-made/up-value";

    fn mask() -> Mask {
        let mut mask = Mask::default();
        mask.hide(VALUE);
        mask
    }

    #[test]
    fn only_a_possible_start_is_held_back() {
        let mut mask = mask();
        assert_eq!(mask.push("data: 1\n\n".into()), "data: 1\n\n");
        assert_eq!(mask.push("a sk-ma".into()), "a ");
        assert_eq!(mask.push("rt sk-made/up".into()), "sk-mart ");
        assert_eq!(mask.push("-value sk".into()), "**************** ");
        assert_eq!(mask.flush(), "sk");
    }

    #[test]
    fn encoded_forms_are_hidden_too() {
        assert_eq!(mask().text("?key=sk-made%2Fup-value&"), "?key=******************&");
        for user in ["", "a", "ab"] {
            let masked = mask().text(&BASE64_STANDARD.encode(format!("{user}:{VALUE}")));
            assert!(masked.matches('*').count() >= 20, "{masked}");
        }
    }

    #[test]
    fn headers_lose_it_from_values_and_names() {
        let mut mask = Mask::default();
        mask.hide("Made-Up-Value");
        let mut headers = HeaderMap::new();
        headers.insert("x-made-up-value", HeaderValue::from_static("1"));
        headers.insert("location", HeaderValue::from_static("/?Made-Up-Value"));
        mask.headers(&mut headers);
        assert_eq!(format!("{headers:?}"), r#"{"location": "/?*************"}"#);
    }

    proptest! {
        #[test]
        fn chunk_borders_make_no_difference(
            needles in prop::collection::vec("[ab]{1,5}", 1..4),
            chunks in prop::collection::vec("[abc]{0,6}", 0..12),
        ) {
            let mut mask = Mask::default();
            needles.iter().for_each(|needle| mask.hide_exactly(needle.as_bytes()));
            let mut passed: Vec<_> = chunks.iter().map(|it| mask.push(it.clone().into())).collect();
            passed.push(mask.flush());
            let passed = String::from_utf8(passed.concat()).unwrap();
            prop_assert_eq!(&passed, &mask.text(&chunks.concat()));
            prop_assert!(needles.iter().all(|needle| !passed.contains(needle)));
        }
    }
}
