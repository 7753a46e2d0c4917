//! ORC, the kernel's own unwind tables, in each layout that it has had.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::elf::{Image, relative};
use super::{KernelSymbols, Missing};
use crate::flat::u32_at;
use crate::registers::number::{R10, R13, RAX, RBP, RDI, RDX, RSP};

/// How kernel stacks are unwound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Unwinder {
    Orc(OrcFormat),
    FramePointer,
    None,
}

/// An entry as the kernel stores it: two offsets and a word of flags.
pub(crate) type RawEntry = [u8; 6];

/// Named after the release that brought it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum OrcFormat {
    V4_14,
    /// Adds the signal bit.
    V6_3,
    /// Tells the end of a stack from missing information.
    V6_4,
    /// Renumbers the registers.
    V7_1,
}

/// What lies at the address that an entry computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OrcKind {
    Undefined,
    /// Nothing: this is the outermost frame.
    End,
    /// The caller's stack, with the return address just below.
    Call,
    /// A whole `pt_regs`.
    Registers,
    /// The five words that the CPU pushes for an interrupt.
    InterruptFrame,
}

/// What an entry's offset is added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OrcBase {
    Undefined,
    /// A register, by DWARF number.
    Register(u8),
    /// The address that the entry computes.
    PreviousSp,
    /// The word that RSP points to.
    SpIndirect,
    /// RBP, and the sum is then dereferenced.
    BpIndirect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OrcEntry {
    pub kind: OrcKind,
    pub sp_base: OrcBase,
    pub sp_offset: i16,
    pub bp_base: OrcBase,
    pub bp_offset: i16,
}

impl OrcFormat {
    /// From `.orc_header`, a hash of the kernel's definition of an entry.
    fn from_header(hash: &[u8]) -> Option<Self> {
        match u32::from_be_bytes(*hash.first_chunk()?) {
            0xdb84_aed4 => Some(Self::V6_3),
            0xfe5d_32bf => Some(Self::V6_4),
            0x137c_36ad => Some(Self::V7_1),
            _ => None,
        }
    }

    /// For kernels older than the header, which the flags in use tell apart.
    fn from_entries(entries: &[RawEntry]) -> Self {
        let any = |mask: u8, value: u8| entries.iter().any(|entry| entry[5] & mask == value);
        match (any(0b11, 0b11), any(0b1000, 0b1000)) {
            (true, _) => Self::V6_4,
            (false, true) => Self::V6_3,
            (false, false) => Self::V4_14,
        }
    }

    fn finds_mostly_calls(self, entries: &[RawEntry]) -> bool {
        let is_ordinary = |raw: &&RawEntry| {
            let entry = self.decode(**raw);
            entry.kind == OrcKind::Call && entry.sp_base == OrcBase::Register(RSP)
        };
        entries.iter().filter(is_ordinary).count() * 2 >= entries.len()
    }

    pub fn decode(self, raw: RawEntry) -> OrcEntry {
        let (sp_base, bp_base) = (self.base(raw[4] & 0xf), self.base(raw[4] >> 4));
        let kind = match self {
            Self::V4_14 | Self::V6_3 => {
                let end = raw[5] & if self == Self::V4_14 { 0b100 } else { 0b1000 } != 0;
                match (sp_base, raw[5] & 0b11) {
                    (OrcBase::Undefined, _) if end => OrcKind::End,
                    (OrcBase::Undefined, _) | (_, 3) => OrcKind::Undefined,
                    (_, 0) => OrcKind::Call,
                    (_, 1) => OrcKind::Registers,
                    _ => OrcKind::InterruptFrame,
                }
            }
            Self::V6_4 | Self::V7_1 => match raw[5] & 0b111 {
                1 => OrcKind::End,
                2 => OrcKind::Call,
                3 => OrcKind::Registers,
                4 => OrcKind::InterruptFrame,
                _ => OrcKind::Undefined,
            },
        };
        let sp_offset = i16::from_le_bytes([raw[0], raw[1]]);
        OrcEntry {
            kind,
            sp_base,
            sp_offset,
            bp_base,
            bp_offset: i16::from_le_bytes([raw[2], raw[3]]),
        }
    }

    fn base(self, number: u8) -> OrcBase {
        use OrcBase::{BpIndirect, PreviousSp, Register, SpIndirect, Undefined};
        match (self == Self::V7_1, number) {
            (false, 1) | (true, 8) => PreviousSp,
            (true, 1) => Register(RAX),
            (_, 2) => Register(RDX),
            (false, 3) | (true, 5) => Register(RDI),
            (_, 4) => Register(RBP),
            (false, 5) | (true, 3) => Register(RSP),
            (_, 6) => Register(R10),
            (_, 7) => Register(R13),
            (false, 8) | (true, 10) => BpIndirect,
            (_, 9) => SpIndirect,
            _ => Undefined,
        }
    }
}

/// Finds how the kernel unwinds and, for ORC, its entries by distance from the start of the text.
pub(super) fn read(
    image: &Image,
    functions: &KernelSymbols,
) -> Result<(Unwinder, Vec<(u32, RawEntry)>), Missing> {
    let (Some(starts), Some(entries)) = (
        image.section(".orc_unwind_ip"),
        image.section(".orc_unwind"),
    ) else {
        let found = has_frame_pointers(image, functions);
        return if found {
            Ok((Unwinder::FramePointer, Vec::new()))
        } else {
            Err(Missing::Unwinder)
        };
    };
    if starts.data.len() * 6 != entries.data.len() * 4 {
        return Err(Missing::OrcLayout(
            "entries are not 6 bytes long".to_owned(),
        ));
    }
    let entries = entries.data.as_chunks().0;
    let format = match image.section(".orc_header") {
        None => OrcFormat::from_entries(entries),
        Some(header) => OrcFormat::from_header(header.data).ok_or_else(|| {
            let hash: String = header
                .data
                .iter()
                .take(20)
                .map(|byte| format!("{byte:02x}"))
                .collect();
            Missing::OrcLayout(format!("header {hash}"))
        })?,
    };
    if !format.finds_mostly_calls(entries) {
        return Err(Missing::OrcLayout(
            "most entries do not describe a call".to_owned(),
        ));
    }

    let places = (starts.address..=u64::MAX)
        .step_by(4)
        .zip(starts.data.as_chunks().0);
    let mut table: Vec<(u32, RawEntry)> = (places.zip(entries))
        .filter_map(|((place, offset), entry)| {
            let start = place.wrapping_add_signed(i32::from_le_bytes(*offset).into());
            Some((relative(&image.span, start)?, *entry))
        })
        .collect();
    // The entry that closes one object's code must give way to the one that opens the next.
    table.sort_by_key(|&(start, raw)| (start, format.decode(raw).kind != OrcKind::Undefined));
    Ok((Unwinder::Orc(format), table))
}

/// The sections of ORC among a running kernel's `constants`, as places in its `image`.
///
/// The starts are a long run of relative addresses that lead to code, in order. The entries follow them.
pub(super) fn find_in_memory(
    image: &[u8],
    constants: Range<usize>,
) -> Vec<(&'static str, Range<usize>)> {
    const LEAST_ENTRIES: usize = 4096;
    const HEADER_BYTES: usize = 20;
    let target = |at: usize| {
        let target = at.checked_add_signed(u32_at(image, at)?.cast_signed() as isize)?;
        (target < image.len() && !(constants.start + 1..constants.end).contains(&target))
            .then_some(target)
    };
    let mut start = constants.start.next_multiple_of(4);
    while start < constants.end {
        let (mut end, mut last) = (start, 0);
        while let Some(next) = target(end).filter(|&next| next >= last) {
            (end, last) = (end + 4, next);
        }
        let count = (end - start) / 4;
        if count >= LEAST_ENTRIES
            && let Some(entries) = image.get(end..end + 6 * count)
        {
            let entries = entries.as_chunks().0;
            let header = start.saturating_sub(HEADER_BYTES)..start;
            let named = OrcFormat::from_header(&image[header.clone()]);
            let format = named.unwrap_or_else(|| OrcFormat::from_entries(entries));
            if format.finds_mostly_calls(entries) {
                let mut sections = vec![
                    (".orc_unwind_ip", start..end),
                    (".orc_unwind", end..end + 6 * count),
                ];
                sections.extend(named.map(|_| (".orc_header", header)));
                return sections;
            }
        }
        start = end.max(start + 4);
    }
    Vec::new()
}

/// Whether a good share of the functions begin by setting up RBP.
fn has_frame_pointers(image: &Image, functions: &KernelSymbols) -> bool {
    const MOV_RBP_RSP: [u8; 3] = [0x48, 0x89, 0xe5];
    let framed = (functions.symbols.iter())
        .filter_map(|symbol| image.bytes(symbol.address..symbol.address + symbol.size.min(48)))
        .filter(|code| code.windows(3).any(|window| window == MOV_RBP_RSP));
    framed.count() * 3 > functions.symbols.len()
}
