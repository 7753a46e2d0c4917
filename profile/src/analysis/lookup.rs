//! Finds the function that a user named.

use std::collections::BTreeSet;

use super::flat::shares;
use crate::read::Recording;
use crate::text::listing;

pub(crate) const MOST_CANDIDATES: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("no sampled function is called {wanted:?}; the candidates are: {candidates}")]
    Unknown { wanted: String, candidates: String },
    #[error("{wanted:?} could be several functions; name one of: {candidates}")]
    Ambiguous { wanted: String, candidates: String },
}

/// The sampled symbols with the name `wanted`, or else with the only name that contains it in
/// any case. The hottest comes first.
pub(crate) fn find_symbols(recording: &Recording, wanted: &str) -> Result<Vec<u32>, LookupError> {
    let mut sampled = shares(recording, &recording.samples, |call| call.symbol);
    sampled.sort_by_key(|(_, share)| std::cmp::Reverse((share.own.samples, share.total.samples)));
    let named: Vec<_> = sampled
        .iter()
        .map(|&(id, _)| (id, recording.label(recording.symbol(id))))
        .collect();

    let mut found: Vec<_> = named.iter().filter(|(_, name)| name == wanted).collect();
    if found.is_empty() {
        let part = wanted.to_lowercase();
        found = named
            .iter()
            .filter(|(_, name)| name.to_lowercase().contains(&part))
            .collect();
    }
    let mut seen = BTreeSet::new();
    let names: Vec<_> = found
        .iter()
        .map(|(_, name)| name)
        .filter(|&name| seen.insert(name))
        .collect();
    match names.len() {
        1 => Ok(found.iter().map(|&&(id, _)| id).collect()),
        0 => Err(LookupError::Unknown {
            wanted: wanted.to_owned(),
            candidates: nearest(wanted, named.iter().map(|(_, name)| name.as_ref())),
        }),
        _ => Err(LookupError::Ambiguous {
            wanted: wanted.to_owned(),
            candidates: listing(names, MOST_CANDIDATES),
        }),
    }
}

/// A list of `names` with likely misspellings of `wanted` first, and otherwise in order.
pub(crate) fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> String {
    const ALIKE: f64 = 0.8;
    let mut seen = BTreeSet::new();
    let mut scored: Vec<_> = (names.filter(|&name| seen.insert(name)))
        .map(|name| (strsim::jaro_winkler(wanted, name).max(ALIKE), name))
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    listing(scored.iter().map(|(_, name)| name), MOST_CANDIDATES)
}
