//! Gives equal values one id, in bounded memory.

use std::borrow::Borrow;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// A hash table of 2^n slots holds 7/8 as many keys before it doubles.
pub(super) const fn filling(slots: usize) -> usize {
    slots / 8 * 7
}

/// Remembers the ids of recently used keys. A key that it has forgotten is defined again under
/// a new id, which costs a few bytes of the recording and nothing else.
pub(super) struct Interner<K> {
    recent: FxHashMap<K, u32>,
    older: FxHashMap<K, u32>,
    capacity: usize,
    next: u32,
}

impl<K: Hash + Eq> Interner<K> {
    /// Holds between `capacity` and twice as many keys. Ids count from `first`.
    pub fn new(capacity: usize, first: u32) -> Self {
        Self {
            recent: FxHashMap::default(),
            older: FxHashMap::default(),
            capacity,
            next: first,
        }
    }

    pub fn get<Q>(&mut self, key: &Q) -> Option<u32>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        if let Some(&id) = self.recent.get(key) {
            return Some(id);
        }
        let (key, id) = self.older.remove_entry(key)?;
        self.remember(key, id);
        Some(id)
    }

    /// Gives `key` the next id.
    pub fn define(&mut self, key: K) -> u32 {
        let id = self.skip();
        self.remember(key, id);
        id
    }

    /// Takes the next id for something that is remembered elsewhere.
    pub fn skip(&mut self) -> u32 {
        let id = self.next;
        self.next = id.saturating_add(1);
        id
    }

    /// The number of ids so far, which stops at `u32::MAX`.
    pub fn defined(&self) -> u32 {
        self.next
    }

    /// Gives `key` an id that was taken elsewhere.
    pub fn remember(&mut self, key: K, id: u32) {
        if self.recent.len() >= self.capacity {
            std::mem::swap(&mut self.recent, &mut self.older);
            self.recent.clear();
        }
        self.recent.insert(key, id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_in_use_outlive_the_rest() {
        let mut interner = Interner::new(8, 0);
        let hot = interner.define(u32::MAX);
        for key in 0..1000 {
            assert_eq!(interner.define(key), key + 1);
            assert_eq!(interner.get(&u32::MAX), Some(hot));
        }
        assert_eq!(interner.get(&0), None);
        assert!(interner.recent.len() + interner.older.len() <= 16);
    }
}
