//! Finds code in the file of a kernel module, for those who change it.

use object::read::elf::ElfFile64;
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol};

/// Where `function` starts in the file.
pub fn file_offset<'a>(
    module: &ElfFile64<'a, LE>,
    function: &impl ObjectSymbol<'a>,
) -> Option<usize> {
    let text = module.section_by_index(function.section_index()?).ok()?;
    usize::try_from(text.file_range()?.0.checked_add(function.address())?).ok()
}
