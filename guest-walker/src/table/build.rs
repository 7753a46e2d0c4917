//! Gathers rows from each source of unwind information.

use std::ops::Range;

use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSymbol, SymbolKind};

use super::program::{Code, Elf, text_ranges};
use super::rows::Rows;
use super::{UnwindTable, dwarf, entry_point, go, infer};

/// Why a file gives no unwind table.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    #[error("not a valid 64-bit ELF file")]
    Elf(#[from] object::Error),
    #[error("not an x86-64 program or shared library")]
    NotAProgram,
}

impl UnwindTable {
    /// Reads a program or shared library, and its separate debug file if there is one.
    ///
    /// Damaged unwind information only leaves the functions concerned without it.
    pub fn build(elf: &[u8], debug_elf: Option<&[u8]>) -> Result<Self, TableError> {
        let elf = Elf::parse(elf)?;
        let is_program = matches!(elf.kind(), ObjectKind::Executable | ObjectKind::Dynamic);
        if elf.architecture() != Architecture::X86_64 || !is_program {
            return Err(TableError::NotAProgram);
        }
        let debug_elf = debug_elf.and_then(|bytes| Elf::parse(bytes).ok());
        let files = || [Some(&elf), debug_elf.as_ref()].into_iter().flatten();
        let code = Code::of(&elf);

        let mut rows = Rows::default();
        let is_go = go::add_rows(&elf, &code, &mut rows).is_some();
        dwarf::add_eh_frame(&elf, &code, &mut rows);
        if !is_go {
            files().find_map(|file| dwarf::add_debug_frame(file, &code, &mut rows));
        }
        rows.drop_overlaps(&code);

        let entry = entry_point::of(&elf, &code);
        if let Some(entry) = entry {
            rows.make_outermost(entry, |extent| !entry_point::returns(&code, extent, entry));
        }

        let starts = files()
            .flat_map(|file| file.symbols().chain(file.dynamic_symbols()))
            .filter(|symbol| symbol.kind() == SymbolKind::Text)
            .filter(|symbol| symbol.name().is_ok_and(|name| !name.contains(".cold")))
            .map(|symbol| symbol.address());
        let seeds = infer::Seeds {
            entry,
            plt: elf.section_by_name(".plt").map(|section| section.address()),
            functions: starts.collect(),
        };
        let described: Vec<Range<u64>> = rows
            .functions
            .iter()
            .map(|function| function.extent.clone())
            .collect();
        infer::add_rows(
            &code,
            &text_ranges(&elf, &code),
            &described,
            &seeds,
            &mut rows,
        );
        rows.drop_overlaps(&code);
        Ok(rows.finish(&code))
    }
}
