//! The code that no table describes.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions};

use super::instruction::is_padding;
use super::program::Code;

/// The parts of `text` outside `described`, but for the padding between functions.
pub(super) fn gaps(code: &Code, text: &[Range<u64>], described: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    for section in text {
        let first = described.partition_point(|function| function.end <= section.start);
        let inside = described[first..]
            .iter()
            .take_while(|function| function.start < section.end);
        let mut start = section.start;
        for function in inside.chain([&(section.end..section.end)]) {
            let mut decoder = Decoder::with_ip(64, code.bytes(start), start, DecoderOptions::NONE);
            while start < function.start && is_padding(&decoder.decode()) {
                start = decoder.ip();
            }
            if start < function.start {
                gaps.push(start..function.start);
            }
            start = function.end;
        }
    }
    gaps
}

/// The one of these sorted ranges that holds `address`.
pub(super) fn find(ranges: &[Range<u64>], address: u64) -> Option<&Range<u64>> {
    ranges
        .get(ranges.partition_point(|range| range.end <= address))
        .filter(|range| range.contains(&address))
}
