//! How much of a function is shown.

use std::collections::BTreeSet;

/// A longer function is shown only around its samples, unless all of it is asked for.
pub(super) const LONG_FUNCTION: usize = 300;
pub(super) const CONTEXT: usize = 6;

/// A function's `sampled` lines, which are in order, and those around them in a file of `length`
/// lines. A recording does not say where a function begins or ends.
pub(crate) fn lines_around(sampled: &[u32], length: usize, whole: bool) -> BTreeSet<u32> {
    let spans = match (sampled.first(), sampled.last()) {
        (Some(&first), Some(&last)) if whole || (last - first) as usize <= LONG_FUNCTION => {
            vec![(first, last)]
        }
        _ => sampled.iter().map(|&line| (line, line)).collect(),
    };
    let around = |(first, last): (u32, u32)| {
        (first as usize).saturating_sub(CONTEXT).max(1)..=length.min(last as usize + CONTEXT)
    };
    let lines = spans.into_iter().flat_map(around);
    lines.filter_map(|line| line.try_into().ok()).collect()
}
