//! Restates a vmlinux's DWARF as BTF, as far as the walker asks of that.
//!
//! Every unit repeats the types that it uses, so only the first of each name is taken.

use std::borrow::Cow;

use gimli::{AttributeValue, DebuggingInformationEntry, EndianSlice, UnitOffset, UnitRef};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection};
use rustc_hash::FxHashSet;

use super::btf::{ARRAY, ENUM, FUNC, FUNC_PROTO, INT, PTR, SIGNATURE, STRUCT};

type Reader<'a> = EndianSlice<'a, gimli::LittleEndian>;
type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

/// Of structures within structures, and of typedefs.
const MAX_NESTING: u32 = 32;
/// A large kernel's take a twentieth of this.
const MAX_WORDS: usize = 64 << 20;
/// The ids of the types that every translation starts with.
const POINTER: u32 = 1;
const SOME_SIGNATURE: u32 = 2;

pub(super) fn as_btf(elf: &ElfFile64<LittleEndian>) -> Option<Vec<u8>> {
    let sections = gimli::DwarfSections::load(|id| {
        use gimli::SectionId::{DebugAbbrev, DebugInfo, DebugLine, DebugLineStr};
        use gimli::SectionId::{DebugStr, DebugStrOffsets};
        let needed = [
            DebugAbbrev,
            DebugInfo,
            DebugLine,
            DebugLineStr,
            DebugStr,
            DebugStrOffsets,
            gimli::SectionId::DebugAddr,
        ];
        (elf.section_by_name(id.name())
            .filter(|_| needed.contains(&id)))
        .map_or(Ok(Cow::default()), |it| it.uncompressed_data())
    });
    let sections = sections.ok()?;
    let dwarf = sections.borrow(|it| Reader::new(it, gimli::LittleEndian));
    let mut writer = Writer::new();
    let mut units = dwarf.units();
    while let Some(header) = units.next().ok()? {
        let unit = dwarf.unit(header).ok()?;
        writer.add_unit(unit.unit_ref(&dwarf))?;
    }
    writer.finish()
}

fn children<'a>(unit: UnitRef<'_, Reader<'a>>, of: Option<UnitOffset>) -> Option<Vec<Entry<'a>>> {
    let mut tree = unit.entries_tree(of).ok()?;
    let mut children = tree.root().ok()?.children();
    let mut entries = Vec::new();
    while let Some(child) = children.next().ok()? {
        entries.push(child.entry().clone());
    }
    Some(entries)
}

fn name_of<'a>(unit: UnitRef<'_, Reader<'a>>, entry: &Entry<'a>) -> &'a [u8] {
    let name = entry.attr_value(gimli::DW_AT_name);
    (name.and_then(|it| unit.attr_string(it).ok())).map_or(&[], |it| it.slice())
}

fn number(entry: &Entry, attribute: gimli::DwAt) -> Option<u32> {
    entry.attr_value(attribute)?.udata_value()?.try_into().ok()
}

fn bit_offset(member: &Entry) -> Option<u32> {
    if let Some(bits) = number(member, gimli::DW_AT_data_bit_offset) {
        return Some(bits);
    }
    let start = (number(member, gimli::DW_AT_data_member_location).unwrap_or(0)).checked_mul(8)?;
    // Before DWARF 5, a bit field is placed from the top of the word that holds it.
    let Some(above) = number(member, gimli::DW_AT_bit_offset) else {
        return Some(start);
    };
    (start.checked_add(number(member, gimli::DW_AT_byte_size)?.checked_mul(8)?)?)
        .checked_sub(above.checked_add(number(member, gimli::DW_AT_bit_size)?)?)
}

struct Writer<'a> {
    words: Vec<u32>,
    strings: Vec<u8>,
    types: u32,
    seen: FxHashSet<(gimli::DwTag, &'a [u8])>,
}

impl<'a> Writer<'a> {
    fn new() -> Self {
        let mut writer = Self {
            words: Vec::new(),
            strings: vec![0],
            types: 0,
            seen: FxHashSet::default(),
        };
        writer.add(PTR, b"", 0, (0, &[]));
        writer.add(FUNC_PROTO, b"", POINTER, (0, &[]));
        writer
    }

    fn string(&mut self, text: &[u8]) -> Option<u32> {
        let offset = self.strings.len().try_into().ok()?;
        self.strings.extend(text.iter().take(128).chain(&[0]));
        Some(offset)
    }

    /// `trailer` has the number of its members, and their words.
    fn add(&mut self, kind: u32, name: &[u8], size: u32, trailer: (usize, &[u32])) -> Option<u32> {
        (self.words.len() < MAX_WORDS).then_some(())?;
        let count = u32::from(u16::try_from(trailer.0).ok()?);
        let name = self.string(name)?;
        self.words.extend([name, kind << 24 | count, size]);
        self.words.extend(trailer.1);
        self.types += 1;
        Some(self.types)
    }

    fn add_unit(&mut self, unit: UnitRef<'_, Reader<'a>>) -> Option<()> {
        for entry in children(unit, None)? {
            if entry.has_attr(gimli::DW_AT_declaration) {
                continue;
            }
            let (tag, name) = (entry.tag(), name_of(unit, &entry));
            let mut is_new = || !name.is_empty() && self.seen.insert((tag, name));
            match tag {
                gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type if is_new() => {
                    self.add_structure(unit, &entry, name, MAX_NESTING)
                }
                gimli::DW_TAG_enumeration_type if is_new() => self.add_enumeration(unit, &entry),
                gimli::DW_TAG_subprogram if entry.has_attr(gimli::DW_AT_prototyped) && is_new() => {
                    self.add(FUNC, name, SOME_SIGNATURE, (0, &[]))
                }
                _ => None,
            };
        }
        Some(())
    }

    /// A union needs no kind of its own, since its members have their offsets.
    fn add_structure(
        &mut self,
        unit: UnitRef<'_, Reader<'a>>,
        entry: &Entry<'a>,
        name: &[u8],
        nesting: u32,
    ) -> Option<u32> {
        (self.words.len() < MAX_WORDS).then_some(())?;
        let mut members = Vec::new();
        for member in children(unit, Some(entry.offset()))? {
            if let Some(offset) =
                bit_offset(&member).filter(|_| member.tag() == gimli::DW_TAG_member)
            {
                let type_id = self.type_of(unit, &member, nesting).unwrap_or(0);
                members.extend([self.string(name_of(unit, &member))?, type_id, offset]);
            }
        }
        let size = number(entry, gimli::DW_AT_byte_size)?;
        self.add(STRUCT, name, size, (members.len() / 3, &members))
    }

    fn add_enumeration(&mut self, unit: UnitRef<'_, Reader<'a>>, entry: &Entry<'a>) -> Option<u32> {
        let mut values = Vec::new();
        for enumerator in children(unit, Some(entry.offset()))? {
            if let Some(value) = number(&enumerator, gimli::DW_AT_const_value) {
                values.extend([self.string(name_of(unit, &enumerator))?, value]);
            }
        }
        self.add(ENUM, b"", 4, (values.len() / 2, &values))
    }

    /// Adds a copy of the type that `user` has, with no name.
    fn type_of(
        &mut self,
        unit: UnitRef<'_, Reader<'a>>,
        user: &Entry<'a>,
        nesting: u32,
    ) -> Option<u32> {
        let AttributeValue::UnitRef(offset) = user.attr_value(gimli::DW_AT_type)? else {
            return None;
        };
        let (entry, nesting) = (unit.entry(offset).ok()?, nesting.checked_sub(1)?);
        match entry.tag() {
            gimli::DW_TAG_pointer_type => Some(POINTER),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type => {
                self.add_structure(unit, &entry, b"", nesting)
            }
            gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => {
                self.add(INT, b"", number(&entry, gimli::DW_AT_byte_size)?, (0, &[0]))
            }
            gimli::DW_TAG_array_type => {
                let length = |range: &Entry| {
                    (number(range, gimli::DW_AT_count))
                        .or_else(|| number(range, gimli::DW_AT_upper_bound)?.checked_add(1))
                };
                let length = (children(unit, Some(offset))?.iter())
                    .try_fold(1, |all: u32, it| all.checked_mul(length(it).unwrap_or(0)))?;
                let element = self.type_of(unit, &entry, nesting)?;
                self.add(ARRAY, b"", 0, (0, &[element, 0, length]))
            }
            _ => self.type_of(unit, &entry, nesting),
        }
    }

    fn finish(self) -> Option<Vec<u8>> {
        const HEADER_BYTES: u32 = 24;
        let types = u32::try_from(self.words.len() * 4).ok()?;
        let header = [
            HEADER_BYTES,
            0,
            types,
            types,
            self.strings.len().try_into().ok()?,
        ];
        let words = header
            .into_iter()
            .chain(self.words)
            .flat_map(u32::to_le_bytes);
        Some(
            (SIGNATURE
                .into_iter()
                .chain([0])
                .chain(words)
                .chain(self.strings))
            .collect(),
        )
    }
}
