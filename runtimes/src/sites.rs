//! Remembers which sites each piece of code stands for, so that its names are read once.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::fingerprint::Fingerprint;
use crate::{Site, SiteKey};

/// Past this many keys, all is forgotten, and read again when it is next met.
const MAX_KEYS: usize = 1 << 17;
const MAX_INLINED: usize = 128;

#[derive(Default)]
pub(crate) struct Sites {
    /// Ranges of `keys`.
    chains: FxHashMap<Fingerprint, Range<usize>>,
    keys: Vec<SiteKey>,
    announced: FxHashSet<SiteKey>,
    /// Those that the caller has yet to take.
    pub news: Vec<(SiteKey, Site)>,
}

impl Sites {
    /// The keys of what `read` gives, which is called only for a new `code`.
    #[inline]
    pub fn chain(
        &mut self,
        code: Fingerprint,
        read: impl FnOnce() -> Option<Vec<Site>>,
    ) -> Option<&[SiteKey]> {
        let range = match self.chains.get(&code) {
            Some(range) => range.clone(),
            None => self.learn(code, read()?),
        };
        Some(&self.keys[range])
    }

    #[cold]
    fn learn(&mut self, code: Fingerprint, chain: Vec<Site>) -> Range<usize> {
        if self.keys.len().max(self.chains.len()) >= MAX_KEYS {
            self.forget();
        }
        let start = self.keys.len();
        for mut site in chain.into_iter().take(MAX_INLINED) {
            site.cut();
            let key = site.key();
            self.keys.push(key);
            if self.announced.insert(key) {
                self.news.push((key, site));
            }
        }
        self.chains.insert(code, start..self.keys.len());
        start..self.keys.len()
    }

    pub fn forget(&mut self) {
        self.chains.clear();
        self.keys.clear();
        self.announced.clear();
    }
}
