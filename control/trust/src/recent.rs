//! A map that forgets.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};

/// Keeps the `LIMIT` keys that were added last.
#[derive(Clone)]
pub struct Recent<K, V, const LIMIT: usize> {
    entries: HashMap<K, V>,
    order: VecDeque<K>,
}

impl<K, V, const LIMIT: usize> Default for Recent<K, V, LIMIT> {
    fn default() -> Self {
        Self { entries: HashMap::new(), order: VecDeque::new() }
    }
}

impl<K: Copy + Eq + Hash, V, const LIMIT: usize> Recent<K, V, LIMIT> {
    pub fn get(&self, key: K) -> Option<&V> {
        self.entries.get(&key)
    }

    pub fn get_mut(&mut self, key: K) -> Option<&mut V> {
        self.entries.get_mut(&key)
    }

    /// Returns what the key had before.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        let earlier = self.entries.insert(key, value);
        if earlier.is_none() {
            self.order.push_back(key);
        }
        if let Some(oldest) = (self.order.len() > LIMIT).then(|| self.order.pop_front()).flatten() {
            self.entries.remove(&oldest);
        }
        earlier
    }
}

/// Stands in for a guest's text in a table: it is small, and the guest cannot make two collide.
#[derive(Clone, Default)]
pub struct Fingerprints(RandomState);

impl Fingerprints {
    pub fn of(&self, value: impl Hash) -> u64 {
        self.0.hash_one(value)
    }
}

/// A set of such fingerprints.
#[derive(Clone, Default)]
pub struct Seen<const LIMIT: usize> {
    prints: Fingerprints,
    known: Recent<u64, (), LIMIT>,
}

impl<const LIMIT: usize> Seen<LIMIT> {
    /// Returns whether it is new.
    pub fn add(&mut self, value: impl Hash) -> bool {
        self.known.insert(self.prints.of(value), ()).is_none()
    }

    pub fn has(&self, value: impl Hash) -> bool {
        self.known.get(self.prints.of(value)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_map_forgets_its_oldest_key() {
        let mut map = Recent::<u8, u8, 2>::default();
        let earlier = [1, 2, 2, 3].map(|key| map.insert(key, key));
        assert_eq!(earlier, [None, None, Some(2), None]);
        assert_eq!([1, 2, 3].map(|key| map.get(key).copied()), [None, Some(2), Some(3)]);
        assert_eq!(map.order.len(), 2);
    }
}
