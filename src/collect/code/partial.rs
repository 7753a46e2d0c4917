//! Makes a sound ELF file of those pages of a program that the guest has in memory.
//!
//! A hole reads as zeros, which could pass for a short name or an unwind rule. So whatever touches
//! one is taken out.

use std::collections::HashSet;
use std::fs::File;
use std::mem::offset_of;
use std::ops::Range;

use guest_walker::PAGE_SIZE;
use memmap2::MmapMut;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

type Header = FileHeader64<Le>;
type Section = SectionHeader64<Le>;

const INT3: u8 = 0xcc;
const MAX_NAME: usize = 4096;

pub struct Partial {
    pub file: File,
    /// Sorted, and apart from each other.
    pub held: Vec<Range<u64>>,
}

fn place(start: u64, size: u64) -> Option<Range<usize>> {
    Some(start.try_into().ok()?..start.checked_add(size)?.try_into().ok()?)
}

fn place_of(section: &Section) -> Option<Range<usize>> {
    let (start, size) = section.file_range(Le)?;
    place(start, size)
}

impl Partial {
    /// Returns whether that lost any name or unwind rule, or `None` if it is no 64-bit program.
    pub fn mend(&self) -> Option<bool> {
        // SAFETY: it can be gigabytes, of which little is touched. The file has no name, so it is ours alone.
        let mut bytes = unsafe { MmapMut::map_mut(&self.file) }.ok()?;
        let mut mender = Mender {
            bytes: &mut bytes,
            held: &self.held,
            has_lost: false,
        };
        mender.mend().map(|()| mender.has_lost)
    }
}

struct Mender<'a> {
    bytes: &'a mut [u8],
    held: &'a [Range<u64>],
    has_lost: bool,
}

impl Mender<'_> {
    fn holds(&self, range: &Range<usize>) -> bool {
        let (start, end) = (range.start as u64, range.end as u64);
        let next = self.held.partition_point(|it| it.end <= start);
        range.is_empty()
            || (self.held.get(next)).is_some_and(|it| it.start <= start && end <= it.end)
    }

    fn word(&self, at: usize) -> Option<u32> {
        let bytes = self.bytes.get(at..).filter(|_| self.holds(&(at..at + 4)))?;
        Some(u32::from_le_bytes(*bytes.first_chunk()?))
    }

    fn clear(&mut self, range: Range<usize>) {
        self.bytes.get_mut(range).unwrap_or_default().fill(0);
    }

    fn mend(&mut self) -> Option<()> {
        let header = *Header::parse(&*self.bytes).ok()?;
        let segments = header.program_headers(Le, &*self.bytes).ok()?.to_vec();
        // Zeros would decode as instructions that run on into the next page.
        let code = segments
            .iter()
            .filter(|it| it.p_flags(Le).contains(elf::PF_X));
        for code in code
            .filter_map(|it| place(it.p_offset(Le), it.p_filesz(Le)))
            .take(8)
        {
            let pages = code.start.next_multiple_of(PAGE_SIZE)..code.end.min(self.bytes.len());
            for start in pages.step_by(PAGE_SIZE) {
                if !self.holds(&(start..start + 1)) {
                    self.bytes[start..]
                        .iter_mut()
                        .take(PAGE_SIZE)
                        .for_each(|it| *it = INT3);
                }
            }
        }
        let by_segment = (segments
            .iter()
            .find(|it| it.p_type(Le) == elf::PT_GNU_EH_FRAME))
        .and_then(|it| self.unwind_rules_after(it.p_offset(Le).try_into().ok()?));
        let by_section = self.mend_sections(&header).unwrap_or_else(|| {
            self.has_lost = true;
            self.clear(offset_of!(Header, e_shoff)..offset_of!(Header, e_flags));
            self.clear(offset_of!(Header, e_shnum)..size_of::<Header>());
            None
        });
        by_section
            .or(by_segment)
            .into_iter()
            .for_each(|rules| self.bridge_holes(rules));
        Some(())
    }

    /// `.eh_frame_hdr` has the distance to `.eh_frame`, which ends with a mark.
    fn unwind_rules_after(&self, index: usize) -> Option<Range<usize>> {
        let distance = self.word(index.checked_add(4)?)?.cast_signed();
        Some((index + 4).checked_add_signed(distance as isize)?..self.bytes.len())
    }

    /// Returns where `.eh_frame` is. `None` unless the sections' headers and names are all here.
    fn mend_sections(&mut self, header: &Header) -> Option<Option<Range<usize>>> {
        let count = u64::from(header.e_shnum(Le));
        let table = place(header.e_shoff(Le), count * size_of::<Section>() as u64)?;
        let sections = header.section_headers(Le, &*self.bytes).ok()?.to_vec();
        let names = place_of(sections.get(header.shstrndx(Le, &*self.bytes).ok()? as usize)?)?;
        (self.holds(&table) && self.holds(&names)).then_some(())?;
        let names = self.bytes.get(names)?.to_vec();
        let is_named = |section: &Section, start: &str| {
            (names.get(section.sh_name(Le) as usize..))
                .is_some_and(|it| it.starts_with(start.as_bytes()))
        };
        let has_holes = |section: &Section| place_of(section).is_some_and(|it| !self.holds(&it));
        let lacks_dwarf = sections
            .iter()
            .any(|it| is_named(it, ".debug_") && has_holes(it));
        let holed = Vec::from_iter(sections.iter().map(has_holes));

        let (mut rules, mut symbol_tables) = (None, 0);
        for (number, section) in sections.iter().enumerate() {
            let is_kept = [".text", ".rodata", ".data", ".dynstr", ".strtab"]
                .iter()
                .any(|it| is_named(section, it));
            if is_named(section, ".eh_frame\0") {
                rules = place_of(section);
            } else if matches!(section.sh_type(Le), elf::SHT_SYMTAB | elf::SHT_DYNSYM)
                && symbol_tables < 2
            {
                symbol_tables += 1;
                let strings = place_of(sections.get(section.sh_link(Le) as usize)?)?;
                self.drop_torn_symbols(place_of(section)?, strings.start);
            } else if holed[number] && !is_kept || lacks_dwarf && is_named(section, ".debug_") {
                let size =
                    table.start + number * size_of::<Section>() + offset_of!(Section, sh_size);
                self.clear(size..size + 8);
            }
        }
        Some(rules)
    }

    fn drop_torn_symbols(&mut self, table: Range<usize>, strings: usize) {
        const SIZE: usize = size_of::<Sym64<Le>>();
        for at in (table.start..table.end.min(self.bytes.len())).step_by(SIZE) {
            let name = self.word(at).and_then(|name| {
                let start = strings.checked_add(name as usize)?;
                let length =
                    (self.bytes.get(start..)?.iter().take(MAX_NAME)).position(|&it| it == 0)?;
                Some(start..start + length + 1)
            });
            if !(self.holds(&(at..at + SIZE)) && name.is_some_and(|it| self.holds(&it))) {
                self.has_lost = true;
                self.clear(at..at + SIZE);
            }
        }
    }

    /// Makes each stretch without whole entries into one that describes nothing.
    fn bridge_holes(&mut self, rules: Range<usize>) {
        /// A CIE after its length: its id, version, no augmentation, two alignments and a register.
        const FILLER: [u8; 9] = [0, 0, 0, 0, 1, 0, 1, 0x78, 16];
        let (mut at, mut cies) = (rules.start, HashSet::new());
        while at < rules.end.min(self.bytes.len()) && self.word(at) != Some(0) {
            if let Some((end, is_cie)) = self.whole_entry(at, &cies) {
                cies.extend(is_cie.then_some(at));
                at = end;
                continue;
            }
            self.has_lost = true;
            // Other bytes could pass for a CIE, but hardly for an FDE that points at one.
            let mut later = (at + 16..rules.end.min(self.bytes.len())).step_by(4);
            let next = later.find(|&it| {
                self.whole_entry(it, &cies)
                    .is_some_and(|(_, is_cie)| !is_cie)
            });
            let Some((next, length)) =
                next.and_then(|it| Some((it, u32::try_from(it - at - 4).ok()?)))
            else {
                return self.clear(at..at + 4);
            };
            self.bytes[at..at + 4].copy_from_slice(&length.to_le_bytes());
            self.bytes[at + 4..][..FILLER.len()].copy_from_slice(&FILLER);
            at = next;
        }
    }

    /// Where it ends, and whether it is a CIE. An FDE needs one of `cies`.
    fn whole_entry(&self, at: usize, cies: &HashSet<usize>) -> Option<(usize, bool)> {
        let (end, back) = (
            at + 4 + self.word(at)? as usize,
            self.word(at + 4)? as usize,
        );
        let is_sound = back == 0 || cies.contains(&(at + 4).checked_sub(back)?);
        (is_sound && self.holds(&(at..end))).then_some((end, back == 0))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use guest_walker::UnwindTable;
    use object::{Object, ObjectSection, ObjectSymbol};
    use profile::{ModuleSource, Symbolizer};

    use super::*;

    const LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";

    /// The library without the pages that `is_missing` names, mended.
    fn mended(whole: &[u8], is_missing: impl Fn(usize) -> bool) -> (Vec<u8>, bool) {
        let (file, mut held) = (tempfile::tempfile().unwrap(), Vec::<Range<u64>>::new());
        file.set_len(whole.len() as u64).unwrap();
        for (number, page) in whole
            .chunks(4096)
            .enumerate()
            .filter(|it| !is_missing(it.0))
        {
            let start = number as u64 * 4096;
            file.write_all_at(page, start).unwrap();
            let joined = held
                .pop_if(|last| last.end == start)
                .map_or(start, |it| it.start);
            held.push(joined..start + page.len() as u64);
        }
        let partial = Partial { file, held };
        let (has_lost, mut bytes) = (partial.mend().unwrap(), vec![0; whole.len()]);
        partial.file.read_exact_at(&mut bytes, 0).unwrap();
        (bytes, has_lost)
    }

    #[test]
    fn what_is_left_of_a_library_is_much_of_the_truth_and_nothing_else() {
        let whole = std::fs::read(LIBRARY).unwrap();
        let elf = object::File::parse(&*whole).unwrap();
        let last_pages = whole.len() / 4096 - 2;
        let rules = elf
            .section_by_name(".eh_frame")
            .unwrap()
            .file_range()
            .unwrap();
        let first_rules = usize::try_from(rules.0 / 4096).unwrap();
        let (part, has_lost) = mended(&whole, |it| {
            it % 4 == 3 && it < last_pages && it != first_rules
        });
        assert!(has_lost);

        let mut symbolizer = Symbolizer::default();
        let [truth, found] = [whole.clone(), part.clone()]
            .map(|it| symbolizer.add_module(b"libc", ModuleSource::Elf(it.into())));
        let functions = Vec::from_iter(
            elf.dynamic_symbols()
                .filter(|it| it.kind() == object::SymbolKind::Text && it.size() > 0),
        );
        let (mut named, mut described) = (0, 0);
        for function in &functions {
            let [truth, found] =
                [truth, found].map(|it| symbolizer.resolve(it, function.address()));
            assert!(found.extent.is_empty() || found.extent.start == truth.extent.start);
            described += usize::from(!found.extent.is_empty());
            if let Some(name) = found.name {
                let is_alias = |it: &object::Symbol| {
                    it.address() == function.address() && it.name() == Ok(&name)
                };
                assert!(functions.iter().any(is_alias), "{name}");
                named += 1;
            }
        }
        assert!(named * 3 > functions.len() && described * 4 > functions.len() * 3);
        let size = |elf| UnwindTable::build(elf, None).unwrap().as_bytes().len();
        assert!(size(&part) * 2 > size(&whole));
    }

    #[test]
    fn no_damage_makes_it_panic() {
        let whole = std::fs::read("/bin/true").unwrap();
        let places = [0..1024, whole.len() - 2048..whole.len(), 0..whole.len()];
        let mut random = fastrand::Rng::with_seed(1);
        let mut mended = 0;
        for _ in 0..3000 {
            let mut bytes = whole.clone();
            for _ in 0..8 {
                let place = places[random.usize(..3)].clone();
                bytes[random.usize(place)] = [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            let hole = random.u64(1..whole.len() as u64 / 4096) * 4096;
            let mut mender = Mender {
                held: &[0..hole, hole + 4096..whole.len() as u64],
                bytes: &mut bytes,
                has_lost: false,
            };
            mended += usize::from(mender.mend().is_some());
        }
        assert!(mended > 2000);
    }

    #[test]
    fn a_library_is_unwound_without_its_last_pages_and_loses_nothing_with_some_code() {
        let whole = std::fs::read(LIBRARY).unwrap();
        let size = |elf: &[u8]| UnwindTable::build(elf, None).unwrap().as_bytes().len();
        let (headless, has_lost) = mended(&whole, |it| it >= whole.len() / 4096 - 2);
        assert!(has_lost && size(&headless) * 10 > size(&whole) * 9);
        assert!(!mended(&whole, |it| (100..150).contains(&it)).1);
    }
}
