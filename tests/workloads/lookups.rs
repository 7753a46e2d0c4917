//! Fills a hash table and an ordered one with so many keys, and looks each up again.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, DefaultHasher};

fn main() {
    let count = std::env::args().nth(1).and_then(|it| it.parse().ok());
    let keys = (0..count.unwrap_or(0)).map(|n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 20);
    let hashed: HashMap<_, _, BuildHasherDefault<DefaultHasher>> =
        keys.clone().zip(0u64..).collect();
    let mut ordered = BTreeMap::new();
    for key in keys.clone() {
        ordered.insert(key, hashed[&key]);
    }
    println!("{}", keys.map(|key| ordered[&key]).sum::<u64>());
}
