//! Sets of pages of a guest's RAM.

use std::iter;
use std::ops::Range;

const WORD: usize = u64::BITS as usize;

/// A bitmap, laid out as KVM's log is. RAM is whole MiB, so the last word is never partial.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PageSet(Vec<u64>);

impl PageSet {
    pub(crate) fn empty(pages: usize) -> Self {
        Self(vec![0; pages / WORD])
    }

    pub(crate) fn clear(&mut self) {
        self.0.fill(0);
    }

    pub(crate) fn insert(&mut self, pages: Range<usize>) {
        masks(pages).for_each(|(index, mask)| self.0[index] |= mask);
    }

    pub(crate) fn remove(&mut self, pages: Range<usize>) {
        masks(pages).for_each(|(index, mask)| self.0[index] &= !mask);
    }

    /// Adds a bitmap that begins at `first_page`, which is the first of a word.
    pub(crate) fn insert_bitmap(&mut self, first_page: usize, bitmap: &[u64]) {
        iter::zip(&mut self.0[first_page / WORD..], bitmap).for_each(|(ours, word)| *ours |= word);
    }

    pub(crate) fn insert_all(&mut self, other: &Self) {
        self.insert_bitmap(0, &other.0);
    }

    pub(crate) fn remove_all(&mut self, other: &Self) {
        iter::zip(&mut self.0, &other.0).for_each(|(ours, word)| *ours &= !word);
    }

    /// The stretches of pages in the set, in order.
    pub(crate) fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.runs_within(0..self.0.len() * WORD)
    }

    pub(crate) fn runs_within(
        &self,
        mut pages: Range<usize>,
    ) -> impl Iterator<Item = Range<usize>> {
        iter::from_fn(move || {
            let start = self.find(pages.clone(), true)?;
            pages.start = self.find(start..pages.end, false).unwrap_or(pages.end);
            Some(start..pages.start)
        })
    }

    /// The first of `pages` that is in the set, or the first that is not.
    fn find(&self, pages: Range<usize>, is_member: bool) -> Option<usize> {
        masks(pages).find_map(|(index, mask)| {
            let matches = mask & if is_member { self.0[index] } else { !self.0[index] };
            (matches != 0).then(|| index * WORD + matches.trailing_zeros() as usize)
        })
    }
}

/// Each word that `pages` touches, and their bits in it.
fn masks(Range { mut start, end }: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    iter::from_fn(move || {
        let (index, first_bit) = (start / WORD, start % WORD);
        let len = end.saturating_sub(start).min(WORD - first_bit);
        start += len;
        (len > 0).then(|| (index, u64::MAX >> (WORD - len) << first_bit))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_join_and_split_across_words() {
        let mut set = PageSet::empty(256);
        [0..1, 60..64, 64..200, 255..256, 9..9].into_iter().for_each(|pages| set.insert(pages));
        set.remove(127..129);
        assert_eq!(set.runs().collect::<Vec<_>>(), [0..1, 60..127, 129..200, 255..256]);
        assert_eq!(set.runs_within(61..130).collect::<Vec<_>>(), [61..127, 129..130]);
    }
}
