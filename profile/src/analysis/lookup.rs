//! Finds the function that a user named.

use std::collections::BTreeSet;
use std::path::Path;

use super::callers::without_caller;
use super::flat::{Share, shares};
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
/// any case. `NAME (FILE)` is a script's function. The hottest comes first.
pub(crate) fn find_symbols(recording: &Recording, wanted: &str) -> Result<Vec<u32>, LookupError> {
    let found = find_shares(recording, wanted)?;
    Ok(found.into_iter().map(|(id, _)| id).collect())
}

/// The same, with what each costs over all events.
pub(crate) fn find_shares(
    recording: &Recording,
    wanted: &str,
) -> Result<Vec<(u32, Share)>, LookupError> {
    let wanted = without_caller(wanted);
    let mut sampled = shares(recording, &recording.samples, |call| call.symbol);
    sampled.sort_by_key(|(_, share)| std::cmp::Reverse((share.own.samples, share.total.samples)));
    let named: Vec<_> = sampled
        .iter()
        .map(|&found| (found, recording.label(recording.symbol(found.0))))
        .collect();

    let is_in_file = |id: u32, name: &str| {
        let symbol = recording.symbol(id);
        let file =
            (wanted.strip_prefix(name)).and_then(|rest| rest.strip_prefix(" (")?.strip_suffix(')'));
        symbol.language().is_some()
            && file.is_some_and(|file| Path::new(recording.text(symbol.module)).ends_with(file))
    };
    let mut found: Vec<_> = (named.iter())
        .filter(|((id, _), name)| name == wanted || is_in_file(*id, name))
        .collect();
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
        1 => Ok(found.iter().map(|&&(found, _)| found).collect()),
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
