//! The lines of scripts that samples refer to by key.

use std::collections::HashMap;
use std::sync::Arc;

use runtimes::{Site, SiteKey};

// Past these, a stack with a new line goes without it, and says so.
const MAX_SITES: usize = 1 << 18;
const MAX_TEXT_BYTES: usize = 48 << 20;

#[derive(Default)]
pub struct Sites {
    by_key: HashMap<SiteKey, Arc<Site>>,
    text_bytes: usize,
}

impl Sites {
    /// Returns those that are new.
    pub fn add(&mut self, sites: Vec<(SiteKey, Site)>) -> Vec<(SiteKey, Arc<Site>)> {
        let mut new = Vec::new();
        for (key, site) in sites {
            let has_room = self.by_key.len() < MAX_SITES && self.text_bytes < MAX_TEXT_BYTES;
            if has_room && !self.by_key.contains_key(&key) {
                self.text_bytes += site.function.len() + site.file.len();
                let site = Arc::new(site);
                self.by_key.insert(key, site.clone());
                new.push((key, site));
            }
        }
        new
    }

    pub fn get(&self, key: SiteKey) -> Option<&Site> {
        self.by_key.get(&key).map(Arc::as_ref)
    }
}
