//! Damages real inputs as a script of bytes directs, and puts the crate to work on them.
//!
//! The property tests and the fuzz targets both run these. They fail by panicking.

use std::sync::{Arc, LazyLock};

use guest_walker::{
    GuestKernel, KernelTables, Mapping, ModuleId, Modules, NewCode, Options, PhysAddr,
    PhysicalMemory, Process, Registers, RunningKernel, UnwindTable, UserUnwinder, VirtAddr, Walker,
};
use object::{Object, ObjectSection};

use super::synthetic::{KALLSYMS, ORCS, SyntheticKernel, TEXT};

pub const DEPTH: usize = 64;
pub const OPTIONS: Options = Options {
    depth: DEPTH,
    guest_user: true,
};

/// The script's edits: each has a place, a kind and a value.
pub fn edits(script: &[u8]) -> impl Iterator<Item = (usize, u8, u64)> {
    script
        .as_chunks::<12>()
        .0
        .iter()
        .map(|&[a, b, c, kind, value @ ..]| {
            (
                u32::from_le_bytes([a, b, c, 0]) as usize,
                kind,
                u64::from_le_bytes(value),
            )
        })
}

pub fn damage(bytes: &mut [u8], script: &[u8]) {
    for (place, kind, value) in edits(script) {
        let value = [value, value & 0x1f, 0, u64::MAX][usize::from(kind >> 2 & 3)].to_le_bytes();
        let start = place % bytes.len();
        let length = (1 << (kind & 3)).min(bytes.len() - start);
        bytes[start..start + length].copy_from_slice(&value[..length]);
    }
}

/// Damages a kernel's kallsyms, BTF, ORC or ELF headers, and walks that kernel.
pub fn kernel_tables(script: &[u8]) {
    static MEMORY: LazyLock<Vec<u8>> =
        LazyLock::new(|| SyntheticKernel::new(KALLSYMS[0], ORCS[0]).loaded());
    let Some((&[layout, part], script)) = script.split_first_chunk() else {
        return;
    };
    let layout = usize::from(layout);
    let mut kernel =
        SyntheticKernel::new(KALLSYMS[layout % KALLSYMS.len()], ORCS[layout % ORCS.len()]);
    let section =
        [".rodata", ".BTF", ".orc_unwind", ".orc_unwind_ip", ".text"].get(usize::from(part % 6));
    if let Some(name) = section {
        damage(kernel.section(name), script);
    }
    let mut elf = kernel.elf();
    if section.is_none() {
        let section_headers = elf.len() - 64 * (kernel.0.len() + 2);
        damage(&mut elf[section_headers..], script);
    }
    if layout >= 240 {
        read_from_memory(&kernel);
    }
    let Ok((tables, symbols)) = KernelTables::build(&elf) else {
        return;
    };
    assert!(
        symbols
            .symbols
            .windows(2)
            .all(|pair| pair[0].address + pair[0].size <= pair[1].address)
    );
    let mut walker = Walker::new(Arc::new(GuestKernel::new(
        KernelTables::from_bytes(tables.as_bytes().to_vec()).unwrap(),
    )));
    for (place, _, rsp) in edits(script) {
        let rip = (TEXT & 0x7fff_ffff) + place as u64 % 0x3000;
        let registers = Registers {
            rip,
            rsp: rsp % (32 << 20),
            efer: 1 << 10,
            ..Registers::default()
        };
        walker.walk(
            &MEMORY[..],
            &registers,
            OPTIONS,
            &mut Incurious,
            &mut Vec::new(),
        );
    }
}

fn read_from_memory(kernel: &SyntheticKernel) {
    const LARGE_PAGE: u64 = 0x81;
    let mut memory = kernel.loaded();
    for (at, entry) in [
        (511 * 8, 0x1001),
        (0x1000 + 510 * 8, 0x2001),
        (0x2000 + 8 * 8, 16 << 20 | LARGE_PAGE),
        (0x2000 + 9 * 8, 18 << 20 | LARGE_PAGE),
    ] {
        memory[at..at + 8].copy_from_slice(&u64::to_le_bytes(entry));
    }
    if let Some(running) = RunningKernel::read(&memory[..], &Registers::default()) {
        let _ = (running.build_id(), running.tables(None));
    }
}

/// A small program, with the file ranges worth damaging: its headers and its sections.
type Program = (Vec<u8>, Vec<std::ops::Range<usize>>);

static PROGRAMS: LazyLock<Vec<Program>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    super::shell(
        folder.path(),
        r#"gcc -O2 "$WORKLOADS"/awkward.[cS] -o 0
           gcc -O2 -g1 -fno-asynchronous-unwind-tables "$WORKLOADS"/awkward.[cS] -o 1
           echo 'package main; func main() {}' >empty.go
           go build -ldflags=-s -o 2 empty.go"#,
    );
    let read = |name| {
        let bytes = std::fs::read(folder.path().join(name)).unwrap();
        let range = |section: object::Section| {
            let (start, size) = section.file_range().filter(|range| range.1 > 0)?;
            Some(usize::try_from(start).ok()?..usize::try_from(start + size).ok()?)
        };
        let elf = object::File::parse(&*bytes).unwrap();
        let names = [".eh_frame", ".debug_frame", ".gopclntab", ".text"];
        let ranges = names
            .into_iter()
            .filter_map(|name| range(elf.section_by_name(name)?));
        let ranges = ranges
            .chain([0..1024, bytes.len() - 2048..bytes.len()])
            .collect();
        (bytes, ranges)
    };
    ["0", "1", "2"].map(read).into()
});

/// A process that is one file, mapped at address 0, with a stack that points all over its code.
struct OneFile<'a> {
    elf: &'a [u8],
    table: UnwindTable,
}

impl Process for OneFile<'_> {
    fn read_u64(&self, at: VirtAddr) -> Option<u64> {
        let start = usize::try_from(at.0.wrapping_mul(7919) % 0x1000 + 0x1000).unwrap();
        let call = self.elf[start..].iter().position(|&byte| byte == 0xe8)?;
        Some((start + call + 5) as u64)
    }

    fn read_code(&self, at: VirtAddr, into: &mut [u8]) -> Option<()> {
        self.elf.read(PhysAddr(at.0), into)
    }

    fn mapping(&mut self, at: VirtAddr) -> Option<Mapping> {
        let (start, end) = (VirtAddr(0), VirtAddr(self.elf.len() as u64));
        (at < end).then_some(Mapping {
            start,
            end,
            executable: true,
            file_offset: 0,
            module: ModuleId::FIRST_FREE,
            table: Some(0),
        })
    }

    fn table(&self, _: u32) -> Option<&UnwindTable> {
        Some(&self.table)
    }
}

/// Damages a program or its stored table, and unwinds through it.
pub fn unwind_table(script: &[u8]) {
    let Some((&[program, part], script)) = script.split_first_chunk() else {
        return;
    };
    // Go's is large, and so is chosen rarely.
    let (elf, ranges) = &PROGRAMS[if program < 8 {
        2
    } else {
        usize::from(program % 2)
    }];
    let mut elf = elf.clone();
    let range = ranges.get(usize::from(part) % (ranges.len() + 1));
    if let Some(range) = range {
        damage(&mut elf[range.clone()], script);
    }
    let Ok(table) = UnwindTable::build(&elf, None) else {
        return;
    };
    let mut stored = table.as_bytes().to_vec();
    if range.is_none() {
        damage(&mut stored, script);
    }
    let Ok(table) = UnwindTable::from_bytes(stored) else {
        return;
    };
    let (mut process, mut unwinder) = (OneFile { elf: &elf, table }, UserUnwinder::default());
    for (place, _, value) in edits(script) {
        let registers = Registers {
            rip: 0x1000 + place as u64 % 0x1000,
            rsp: value,
            rbp: value | 8,
            ..Registers::default()
        };
        let mut frames = Vec::new();
        unwinder.unwind(&mut process, &registers, DEPTH, &mut frames);
        assert!((1..=DEPTH).contains(&frames.len()));
    }
}

struct Incurious;

impl Modules for Incurious {
    fn identify(&mut self, _: NewCode<'_>) -> (ModuleId, Option<Arc<UnwindTable>>) {
        (ModuleId::FIRST_FREE, None)
    }
}
