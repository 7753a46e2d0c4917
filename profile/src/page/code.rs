//! The instructions of the functions that samples stopped in.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::run::Run;
use super::sources::Sources;
use crate::annotate::listing::{Listing, function_of, kept_code, place};
use crate::read::{Frame, Sample};
use crate::text::printable;

/// Of a longer function, a page has only the instructions near samples.
const MOST_INSTRUCTIONS: usize = 1000;
const NEAR: usize = 24;

pub(super) struct Instructions {
    pub listings: Vec<Value>,
    /// By sample, where it stopped among the rows of all the listings.
    pub rows: Vec<Option<usize>>,
}

/// `functions` are the page's, by symbol.
pub(super) fn instructions(
    run: &Run<'_>,
    functions: &FxHashMap<u32, usize>,
    sources: &mut Sources,
) -> Instructions {
    let recording = run.recording;
    // Where a leaf has been hidden, its caller's frame is the first.
    let stop = |sample: &&Sample| {
        let leaf = recording.frames_of(sample.stack).next();
        leaf.filter(|frame| !frame.is_return_address)
    };
    let mut stops = BTreeMap::<_, BTreeMap<u32, &Frame>>::new();
    let frames: FxHashMap<_, _> = (run.samples.iter().filter_map(stop))
        .map(|frame| (frame.location, frame))
        .collect();
    for (location, frame) in frames {
        let function = function_of(recording, recording.location_of(frame));
        stops.entry(function).or_default().insert(location, frame);
    }

    let code = kept_code(recording);
    let (mut listings, mut row_of, mut first_row) = (Vec::new(), FxHashMap::default(), 0);
    for (function, frames) in stops {
        let Some(listing) = code.get(&function).map(|it| Listing::new(recording, it)) else {
            continue;
        };
        let index_of = |frame| listing.index_at(recording.location_of(frame).displacement);
        let near = |index: usize| index.saturating_sub(NEAR)..listing.len().min(index + NEAR + 1);
        let shown = Vec::from_iter::<BTreeSet<_>>(match listing.len() {
            length @ ..=MOST_INSTRUCTIONS => (0..length).collect(),
            _ => frames.values().flat_map(|it| near(index_of(it))).collect(),
        });
        for (&location, frame) in &frames {
            let index = index_of(frame);
            row_of.insert(
                location,
                first_row + shown.partition_point(|&it| it < index),
            );
        }
        let symbols: Vec<_> = (frames.values().flat_map(|frame| recording.calls_at(frame)))
            .map(|call| call.symbol)
            .collect();
        let rows = (listing.rows().enumerate()).filter(|(it, _)| shown.binary_search(it).is_ok());
        let rows = rows.map(|(index, row)| {
            let line = (row.line).map(|it| (sources.add(recording, symbols[0], it), it.line));
            json!([index, row.offset, row.label, printable(&row.text), line])
        });
        listings.push(json!({
            "rows": rows.collect::<Vec<_>>(),
            "firstRow": first_row,
            "length": listing.len(),
            "place": printable(&place(function)),
            "function": functions[&symbols[0]],
            "functions": BTreeSet::from_iter(symbols.iter().map(|it| functions[it])),
        }));
        first_row += shown.len();
    }
    let row = |sample| row_of.get(&stop(sample)?.location).copied();
    Instructions {
        listings,
        rows: run.samples.iter().map(row).collect(),
    }
}
