//! Finds and decodes the kernel's compressed symbol table, which has no header to say where it is.
//!
//! Its arrays have been reordered and re-encoded several times. Each is found from its own
//! structure, and a reading is accepted only if it puts `_stext` where the text is known to start.

use std::ops::Range;

use crate::flat::{u32_at, u64_at};
use crate::memory::index;

/// A symbol with its `nm` type letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct RawSymbol {
    pub address: u64,
    pub kind: u8,
    pub name: String,
}

/// Digits stand for themselves in every token table.
const DIGIT_TOKENS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
/// `KSYM_NAME_LEN`, and the type letter.
const MAX_NAME: usize = 513;
const MAX_SYMBOLS: usize = 1 << 21;
const SYMBOLS_PER_MARKER: usize = 256;
/// Names to step over in all, while trying places. A real table takes a small share of this.
const SEARCH_BUDGET: usize = 1 << 28;

/// Decodes the table in `rodata`, linked at `address`, of a kernel whose text starts at `text`.
pub(super) fn read(rodata: &[u8], address: u64, text: u64) -> Option<Vec<RawSymbol>> {
    let mut budget = SEARCH_BUDGET;
    memchr::memmem::find_iter(rodata, DIGIT_TOKENS)
        .take(64)
        .filter_map(|digits| Tokens::around(rodata, digits))
        .find_map(|tokens| {
            let names = Names::before(&rodata[..tokens.extent.start], &mut budget)?;
            let mut symbols = names.expand(&tokens)?;
            let stext = symbols.iter().position(|symbol| symbol.name == "_stext")?;
            let addresses = address_readings(rodata, address, &names, &tokens)
                .find(|addresses| addresses.is_sorted() && addresses[stext] == text)?;
            for (symbol, address) in symbols.iter_mut().zip(addresses) {
                symbol.address = address;
            }
            Some(symbols)
        })
}

/// `kallsyms_token_table`, checked against the `kallsyms_token_index` that follows it.
struct Tokens<'a> {
    tokens: Vec<&'a [u8]>,
    /// Of both arrays.
    extent: Range<usize>,
}

impl<'a> Tokens<'a> {
    fn around(rodata: &'a [u8], digits: usize) -> Option<Self> {
        let token_at = |at: usize| {
            let rest = rodata.get(at..)?;
            Some(&rest[..rest.iter().take(MAX_NAME).position(|&byte| byte == 0)?])
        };
        let mut end = digits;
        for _ in b'0'..=u8::MAX {
            end += token_at(end)?.len() + 1;
        }
        [8, 4, 2].into_iter().find_map(|alignment| {
            let index_start = end.next_multiple_of(alignment);
            let offsets = rodata
                .get(index_start..)?
                .as_chunks()
                .0
                .first_chunk::<256>()?;
            let offsets = offsets.map(|offset| usize::from(u16::from_le_bytes(offset)));
            let start = digits.checked_sub(offsets[usize::from(b'0')])?;
            let mut next = start;
            let tokens = offsets.iter().map(|offset| {
                let token = token_at(next).filter(|_| start + offset == next)?;
                next += token.len() + 1;
                Some(token)
            });
            Some(Self {
                tokens: tokens.collect::<Option<_>>()?,
                extent: start..index_start + 512,
            })
        })
    }
}

/// `kallsyms_names`, between `kallsyms_num_syms` and the `kallsyms_markers` that confirm it.
struct Names<'a> {
    count: usize,
    count_at: usize,
    bytes: &'a [u8],
}

impl<'a> Names<'a> {
    fn before(bytes: &'a [u8], budget: &mut usize) -> Option<Self> {
        (0..bytes.len() / 4)
            .rev()
            .map(|word| word * 4)
            .find_map(|count_at| {
                let count = index(u32_at(bytes, count_at)?);
                // With one marker or two, too little would be checked.
                let plausible =
                    2 * SYMBOLS_PER_MARKER + 1..MAX_SYMBOLS.min((bytes.len() - count_at) / 2);
                if !plausible.contains(&count) {
                    return None;
                }
                // No name is empty, so a zero here is padding.
                let start = count_at
                    + if u32_at(bytes, count_at + 4)? == 0 {
                        8
                    } else {
                        4
                    };
                let names = Self {
                    count,
                    count_at,
                    bytes: &bytes[start..],
                };
                names.match_markers(start, budget)?.then_some(names)
            })
    }

    fn match_markers(&self, start: usize, budget: &mut usize) -> Option<bool> {
        let mut markers = Vec::new();
        let mut rest = self.bytes;
        for number in 0..self.count {
            *budget = budget.checked_sub(1)?;
            if number % SYMBOLS_PER_MARKER == 0 {
                markers.extend(
                    u32::try_from(self.bytes.len() - rest.len())
                        .ok()?
                        .to_le_bytes(),
                );
            }
            take_name(&mut rest)?;
        }
        let end = start + self.bytes.len() - rest.len();
        Some([4, 8].into_iter().any(|alignment| {
            let padded = rest.get(end.next_multiple_of(alignment) - end..);
            padded.is_some_and(|stored| stored.starts_with(&markers))
        }))
    }

    fn expand(&self, tokens: &Tokens) -> Option<Vec<RawSymbol>> {
        let mut rest = self.bytes;
        let symbols = (0..self.count).map(|_| {
            let parts = take_name(&mut rest)?
                .iter()
                .flat_map(|&token| tokens.tokens[usize::from(token)]);
            let text: Vec<u8> = parts.copied().take(MAX_NAME).collect();
            let (&kind, name) = text.split_first()?;
            Some(RawSymbol {
                address: 0,
                kind,
                name: String::from_utf8_lossy(name).into_owned(),
            })
        });
        symbols.collect()
    }
}

/// Takes one name's tokens. Its length is one byte, or two if the first has bit 7 set.
fn take_name<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut length = usize::from(*rest.split_off_first()?);
    if length >= 0x80 {
        length = length & 0x7f | usize::from(*rest.split_off_first()?) << 7;
    }
    rest.split_off(..length)
        .filter(|name| (1..=MAX_NAME).contains(&name.len()))
}

/// What the numbers in `kallsyms_offsets` mean.
#[derive(Clone, Copy, Debug)]
enum Encoding {
    /// Per-CPU offsets as they are, and the rest negated from a base.
    AbsolutePerCpu,
    /// From a base: since per-CPU variables became ordinary ones in 6.15, and without SMP.
    FromBase,
    /// From the number's own address, since 7.0.
    SelfRelative,
}

/// Each way in which the addresses might be stored.
fn address_readings<'a>(
    rodata: &'a [u8],
    rodata_address: u64,
    names: &Names,
    tokens: &Tokens,
) -> impl Iterator<Item = Vec<u64>> + 'a {
    let size = names.count * 4;
    let before_names = names.count_at.checked_sub(8 + size.next_multiple_of(8));
    let after_tokens = [8, 4].map(|alignment| tokens.extent.end.next_multiple_of(alignment));
    let encodings = [
        Encoding::AbsolutePerCpu,
        Encoding::FromBase,
        Encoding::SelfRelative,
    ];
    (before_names.into_iter().chain(after_tokens))
        .flat_map(move |start| encodings.map(|encoding| (start, encoding)))
        .filter_map(move |(start, encoding)| {
            let base = u64_at(rodata, (start + size).next_multiple_of(8)).unwrap_or(0);
            let offsets = rodata.get(start..start + size)?.as_chunks().0.iter();
            let addresses = offsets
                .zip((start as u64..).step_by(4))
                .map(|(&offset, at)| {
                    let offset = i32::from_le_bytes(offset);
                    match encoding {
                        Encoding::AbsolutePerCpu if offset >= 0 => offset.unsigned_abs().into(),
                        Encoding::AbsolutePerCpu => {
                            base.wrapping_add((!offset).unsigned_abs().into())
                        }
                        Encoding::FromBase => base.wrapping_add(offset.cast_unsigned().into()),
                        Encoding::SelfRelative => rodata_address
                            .wrapping_add(at)
                            .wrapping_add_signed(offset.into()),
                    }
                });
            Some(addresses.collect())
        })
}
