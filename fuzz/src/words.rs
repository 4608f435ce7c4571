//! Text in which one byte of input can stand for a whole word that the parser knows.

use arbitrary::{Arbitrary, Result, Unstructured};

/// Words that are set apart by single spaces.
#[derive(Clone, Copy)]
pub struct Words(pub &'static str);

impl Words {
    pub fn pick(self, number: u8) -> &'static str {
        self.0.split(' ').cycle().nth(number.into()).unwrap_or_default()
    }

    /// ASCII stands for itself, as does any byte after 0xff. With 0xfe, the next one picks a word,
    /// and each other byte is one of the first words.
    pub fn spell(self, input: &[u8]) -> Vec<u8> {
        let (mut text, mut input) = (Vec::new(), input.iter().copied());
        while let Some(byte) = input.next() {
            match byte {
                0..0x80 => text.push(byte),
                0xff => text.extend(input.next()),
                0xfe => text.extend(self.pick(input.next().unwrap_or_default()).bytes()),
                _ => text.extend(self.pick(byte - 0x80).bytes()),
            }
        }
        text
    }

    pub fn text(self, input: &[u8]) -> String {
        String::from_utf8_lossy(&self.spell(input)).into_owned()
    }
}

/// Up to `MAX` bytes, after their count.
#[derive(Clone, Copy)]
pub struct Few<'a, const MAX: usize>(pub &'a [u8]);

impl<'a, const MAX: usize> Arbitrary<'a> for Few<'a, MAX> {
    fn arbitrary(input: &mut Unstructured<'a>) -> Result<Self> {
        let len = input.int_in_range(0..=MAX)?.min(input.len());
        input.bytes(len).map(Self)
    }
}
