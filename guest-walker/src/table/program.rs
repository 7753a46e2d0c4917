//! Where a program's code lies, in its file and in memory.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::elf::{PF_X, PT_LOAD};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, SectionKind};

use crate::memory::index;

pub(super) type Elf<'a> = ElfFile64<'a, LittleEndian>;

const MAX_SEGMENTS: usize = 64;

pub(super) fn segments<'a>(
    elf: &Elf<'a>,
    kind: object::elf::ProgramType,
) -> impl Iterator<Item = &'a object::elf::ProgramHeader64<LittleEndian>> + use<'a> {
    let headers = elf.elf_program_headers().iter();
    headers
        .filter(move |header| header.p_type(LittleEndian) == kind)
        .take(MAX_SEGMENTS)
}

/// Where instructions are: some linkers put constants in the executable segment too.
pub(super) fn text_ranges(elf: &Elf, code: &Code) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = (elf.sections())
        .filter(|section| section.kind() == SectionKind::Text)
        .map(|section| section.address()..section.address().saturating_add(section.size()))
        .collect();
    if ranges.is_empty() {
        ranges.extend(code.segments.iter().map(Segment::extent));
    }
    ranges.retain(|range| code.holds(range));
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| later.start < earlier.end);
    ranges
}

/// The executable segments, and the data that they may refer to.
pub(super) struct Code<'a> {
    segments: Vec<Segment<'a>>,
    data: Vec<Segment<'a>>,
}

pub(super) struct Segment<'a> {
    address: u64,
    file_offset: u64,
    bytes: &'a [u8],
}

impl Segment<'_> {
    fn extent(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

impl<'a> Code<'a> {
    pub(super) fn of(elf: &Elf<'a>) -> Self {
        let loaded = |executable: bool| {
            segments(elf, PT_LOAD)
                .filter(|header| header.p_flags(LittleEndian).contains(PF_X) == executable)
                .filter_map(|header| {
                    Some(Segment {
                        address: Some(header.p_vaddr(LittleEndian))
                            .filter(|address| address >> 62 == 0)?,
                        file_offset: header.p_offset(LittleEndian),
                        bytes: header.data(LittleEndian, elf.data()).ok()?,
                    })
                })
                .collect()
        };
        Self {
            segments: loaded(true),
            data: loaded(false),
        }
    }

    pub(super) fn at_zero(bytes: &'a [u8]) -> Self {
        let segment = Segment {
            address: 0,
            file_offset: 0,
            bytes,
        };
        Self {
            segments: vec![segment],
            data: Vec::new(),
        }
    }

    fn segment(&self, address: u64) -> Option<&Segment<'a>> {
        self.segments
            .iter()
            .find(|segment| segment.extent().contains(&address))
    }

    pub(super) fn holds(&self, range: &Range<u64>) -> bool {
        !range.is_empty()
            && self
                .segment(range.start)
                .is_some_and(|segment| range.end <= segment.extent().end)
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes(&self, address: u64) -> &'a [u8] {
        self.segment(address).map_or(&[], |segment| {
            &segment.bytes[index(address - segment.address)..]
        })
    }

    /// The same, in any segment.
    pub fn data(&self, address: u64) -> &'a [u8] {
        (self.data.iter())
            .find(|segment| segment.extent().contains(&address))
            .map_or(self.bytes(address), |segment| {
                &segment.bytes[index(address - segment.address)..]
            })
    }

    /// The instructions that start in `range`, one after another.
    pub fn instructions(&self, range: Range<u64>) -> impl Iterator<Item = Instruction> + use<'a> {
        Decoder::with_ip(
            64,
            self.bytes(range.start),
            range.start,
            DecoderOptions::NONE,
        )
        .into_iter()
        .take_while(move |instruction| instruction.ip() < range.end)
    }

    pub fn file_offset(&self, address: u64) -> Option<u32> {
        let segment = self.segment(address)?;
        u32::try_from(segment.file_offset + (address - segment.address)).ok()
    }
}
