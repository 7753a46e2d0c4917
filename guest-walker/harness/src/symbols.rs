//! Names the frames that lie in one program.

use std::ops::Range;
use std::path::Path;

use guest_walker::{Frame, ModuleId};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

/// Functions by file offset, in order.
pub struct Symbols(Vec<(Range<u64>, String)>);

impl Symbols {
    pub fn of(program: &Path) -> Self {
        let bytes = std::fs::read(program).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        let functions = elf.symbols().filter_map(|symbol| {
            let section = elf.section_by_index(symbol.section_index()?).ok()?;
            (symbol.kind() == SymbolKind::Text && symbol.size() > 0).then_some(())?;
            let start = symbol.address() - section.address() + section.file_range()?.0;
            let name = symbol.name().ok()?.trim_end_matches(".abi0");
            Some((start..start + symbol.size(), name.to_owned()))
        });
        let mut functions: Vec<_> = functions.collect();
        functions.sort_by_key(|(extent, _)| extent.start);
        Self(functions)
    }

    /// A frame outside the program, which is the first file that is mapped, is named `?`.
    pub fn name(&self, frame: &Frame) -> &str {
        let at = frame.offset - u64::from(frame.is_return_address);
        (self.0[..self.0.partition_point(|(extent, _)| extent.start <= at)].last())
            .filter(|(extent, _)| frame.module == ModuleId::FIRST_FREE && extent.contains(&at))
            .map_or("?", |(_, name)| name)
    }
}
