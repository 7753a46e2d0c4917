//! A kernel's image as it lies in a running guest's memory, where it has no headers.

use std::ops::Range;

use memchr::memmem;

use super::btf::Btf;
use super::elf::{BANNER, Image, ImageError, KERNEL_MAP, Section};
use super::symbols::SymbolTable;
use super::{KernelSymbols, KernelTables, KernelTypes, kallsyms, orc};
use crate::memory::index;
use crate::paging::{PTI_USER_TABLE, PageTables};
use crate::{PAGE_SIZE, PhysAddr, PhysicalMemory, Registers, VirtAddr};

const BLOCK: u64 = 2 << 20;
/// The kernel's linker script refuses a larger image.
const MAX_BYTES: u64 = 1 << 30;
/// Memory does not say where a kernel was linked. This is the default `CONFIG_PHYSICAL_START`.
const USUAL_LINK_ADDRESS: u64 = KERNEL_MAP + (16 << 20);

/// A copy of the kernel that a guest runs.
pub struct RunningKernel {
    /// Where `bytes` are mapped.
    start: u64,
    bytes: Vec<u8>,
}

/// The addresses of the image and where it starts in memory. The kernel unmaps what lies around it.
fn extent<M: PhysicalMemory + ?Sized>(
    memory: &M,
    tables: PageTables,
) -> Option<(Range<u64>, PhysAddr)> {
    let mut mapped = (KERNEL_MAP..KERNEL_MAP + MAX_BYTES)
        .step_by(index(BLOCK))
        .filter_map(|at| Some((at, tables.translate(memory, VirtAddr(at))?)));
    let (start, physical) = mapped.next()?;
    let (last, _) = (mapped.filter(|&(at, found)| found == physical.plus(at - start))).last()?;
    Some((start..last + BLOCK, physical))
}

impl RunningKernel {
    /// Copies it through the page tables of a vCPU, which may run on meanwhile. `None` if they map no Linux.
    pub fn read<M: PhysicalMemory + ?Sized>(memory: &M, registers: &Registers) -> Option<Self> {
        // Under page-table isolation, a process's own tables have only the entry code.
        let ((addresses, physical), tables) = [registers.cr3, registers.cr3 & !PTI_USER_TABLE]
            .map(|cr3| PageTables::from_cr3(cr3, registers.has_five_levels()))
            .into_iter()
            .filter_map(|tables| Some((extent(memory, tables)?, tables)))
            .max_by_key(|((addresses, _), _)| addresses.end - addresses.start)?;
        // The gap after the text has been given away, and can hold anyone's banner or build id.
        let gap = (addresses.clone().step_by(PAGE_SIZE))
            .find(|&at| !tables.is_read_only(memory, VirtAddr(at)))
            .map_or(0..0, |at| at..at.next_multiple_of(BLOCK));
        let mut bytes = vec![0; index(addresses.end - addresses.start)];
        for (offset, page) in (0..).step_by(PAGE_SIZE).zip(bytes.chunks_mut(PAGE_SIZE)) {
            if !gap.contains(&(addresses.start + offset)) {
                memory.read(physical.plus(offset), page)?;
            }
        }
        let start = addresses.start;
        Some(Self { start, bytes }).filter(|it| it.release().is_some())
    }

    /// As `uname -r` prints it.
    pub fn release(&self) -> Option<&str> {
        memmem::find_iter(&self.bytes, BANNER).find_map(|at| {
            let rest = self.bytes.get(at + BANNER.len()..)?;
            let length = rest.iter().take(65).position(|it| !it.is_ascii_graphic())?;
            let release = str::from_utf8(&rest[..length]).ok()?;
            (release.starts_with(|first: char| first.is_ascii_digit())).then_some(release)
        })
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        /// The sizes of the name and of a SHA-1, `NT_GNU_BUILD_ID`, and the name.
        const NOTE: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
        // The vDSOs come first, and have notes of their own in their first pages.
        let is_in_vdso = |at: usize| {
            (self.bytes[..=at].chunks(PAGE_SIZE).rev().take(2)).any(|it| it.starts_with(b"\x7fELF"))
        };
        let at = memmem::find_iter(&self.bytes, NOTE).find(|&at| !is_in_vdso(at))?;
        self.bytes.get(at + NOTE.len()..)?.get(..20)
    }

    /// As [`KernelTables::build_with_types`], though the tables cannot be used to change the kernel.
    pub fn tables(
        &self,
        types: Option<&KernelTypes>,
    ) -> Result<(KernelTables, KernelSymbols), ImageError> {
        let (image, table) = self.image();
        KernelTables::of_image(&image, table, types)
    }

    pub(super) fn image(&self) -> (Image<'_>, SymbolTable) {
        let slide = self.start.wrapping_sub(USUAL_LINK_ADDRESS);
        let mut symbols = kallsyms::read(&self.bytes, self.start, self.start).unwrap_or_default();
        for symbol in symbols.iter_mut().filter(|it| it.address >= KERNEL_MAP) {
            symbol.address = symbol.address.wrapping_sub(slide);
        }
        let table = SymbolTable::new(symbols);
        let span = USUAL_LINK_ADDRESS..USUAL_LINK_ADDRESS + self.bytes.len() as u64;
        (
            Image::of_sections(self.sections(&table), span, slide),
            table,
        )
    }

    /// Those that an ELF file would list, as far as they matter. Some overlap.
    fn sections(&self, table: &SymbolTable) -> Vec<Section<'_>> {
        let offset = |name| {
            let offset = index(table.address(name)?.checked_sub(USUAL_LINK_ADDRESS)?);
            (offset <= self.bytes.len()).then_some(offset)
        };
        let end = self.bytes.len();
        let text = 0..offset("_etext").unwrap_or(0);
        let init_text = offset("_sinittext").unwrap_or(end)..offset("_einittext").unwrap_or(end);
        let constants = text.end..init_text.start;
        let orc = orc::find_in_memory(&self.bytes, constants.clone());
        let places = [
            (".text", text),
            (".init.text", init_text),
            (".rodata", constants.clone()),
            (".data", constants.clone()),
        ];
        (places.into_iter())
            .chain(self.find_btf(constants).map(|place| (".BTF", place)))
            .chain(orc)
            .filter_map(|(name, place)| {
                Some(Section {
                    name,
                    address: USUAL_LINK_ADDRESS + place.start as u64,
                    data: self.bytes.get(place)?,
                    executable: name.ends_with(".text"),
                })
            })
            .collect()
    }

    /// Programs that the kernel carries have BTF too.
    fn find_btf(&self, within: Range<usize>) -> Option<Range<usize>> {
        const HEADER: &[u8] = b"\x9f\xeb\x01\0";
        let bytes = self.bytes.get(within.clone())?;
        let is_the_kernels = |&at: &usize| {
            Btf::parse(&bytes[at..]).is_some_and(|it| it.member("vm_area_struct.vm_end").is_some())
        };
        let at = (memmem::find_iter(bytes, HEADER).take(64)).find(is_the_kernels)?;
        Some(within.start + at..within.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_lies_in_the_gap_after_the_text_or_in_a_vdso_is_not_the_kernels() {
        const MIB: usize = 1 << 20;
        let mut memory = vec![0; 6 * MIB];
        let mut put = |at: usize, bytes: &[u8]| memory[at..][..bytes.len()].copy_from_slice(bytes);
        // One page of text and a writable one, and then a large page of constants.
        for (at, entry) in [
            (511 * 8, 0x1001),
            (0x1000 + 510 * 8, 0x2001),
            (0x2000, 0x3001),
            (0x2008, 0x40_0081),
            (0x3000, 0x20_0001),
            (0x3008, 0x20_1003),
        ] {
            put(at, &u64::to_le_bytes(entry));
        }
        let note = |byte| [&b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0"[..], &[byte; 20]].concat();
        put(2 * MIB + 0x1000, b"Linux version 1.0 in a log");
        put(2 * MIB + 0x1100, &note(1));
        put(4 * MIB, b"Linux version 6.1.0 (a@b)");
        put(5 * MIB, b"\x7fELF");
        put(5 * MIB + 0x400, &note(2));
        put(5 * MIB + 0x8000, &note(3));

        let kernel = RunningKernel::read(&memory[..], &Registers::default()).unwrap();
        assert_eq!(kernel.release(), Some("6.1.0"));
        assert_eq!(kernel.build_id(), Some(&[3; 20][..]));
    }
}
