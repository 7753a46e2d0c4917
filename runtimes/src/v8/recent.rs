//! A cache of a fixed size, in which a newcomer displaces whatever had its slot.

use std::cell::Cell;

use crate::fingerprint::Fingerprint;

type Slot<T> = Cell<Option<(u64, T)>>;

pub(super) struct Recent<T, const SLOTS: usize>(Box<[Slot<T>]>);

impl<T: Copy, const SLOTS: usize> Default for Recent<T, SLOTS> {
    fn default() -> Self {
        Self(vec![Cell::new(None); SLOTS].into())
    }
}

impl<T: Copy, const SLOTS: usize> Recent<T, SLOTS> {
    #[inline]
    #[expect(
        clippy::cast_possible_truncation,
        reason = "any bits of a hash will do"
    )]
    fn slot(&self, key: u64) -> &Slot<T> {
        &self.0[Fingerprint::of(key).value() as usize % SLOTS]
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<T> {
        let (held, value) = self.slot(key).get()?;
        (held == key).then_some(value)
    }

    #[inline]
    pub fn set(&self, key: u64, value: T) {
        self.slot(key).set(Some((key, value)));
    }

    #[inline]
    pub fn get_or_find(&self, key: u64, find: impl FnOnce() -> Option<T>) -> Option<T> {
        (self.get(key)).or_else(|| find().inspect(|&value| self.set(key, value)))
    }
}
