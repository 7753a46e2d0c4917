//! A cache of fixed size, in which each key has one place.

const BITS: u32 = 14;
const EMPTY: u64 = u64::MAX;

pub(super) struct DirectCache<T> {
    slots: Box<[(u64, T); 1 << BITS]>,
}

impl<T: Copy> DirectCache<T> {
    /// `filler` is what the key `u64::MAX` may give.
    pub fn new(filler: T) -> Self {
        let slots = vec![(EMPTY, filler); 1 << BITS]
            .into_boxed_slice()
            .try_into();
        Self {
            slots: slots.unwrap_or_else(|_| unreachable!("the lengths are the same constant")),
        }
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&T> {
        let (held, value) = &self.slots[place(key)];
        (*held == key).then_some(value)
    }

    pub fn insert(&mut self, key: u64, value: T) {
        self.slots[place(key)] = (key, value);
    }
}

/// Fibonacci hashing: the top bits of the product depend on every bit of the key.
#[inline]
fn place(key: u64) -> usize {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BITS)) as usize
}
