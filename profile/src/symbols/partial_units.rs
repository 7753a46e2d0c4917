//! Keeps the partial units that `dwz` makes from claiming code.
//!
//! Such a unit has no code, but borrows the line table of a unit that has. Before DWARF 5 its header
//! does not say that it is partial, so addr2line takes the table's addresses for its own, and may
//! answer from it with no function and no inlined calls.

use std::sync::Arc;

use gimli::{DwAt, EndianSlice, LittleEndian, Reader};

/// `.debug_abbrev` with those units' line tables under an attribute that nothing reads. `None` if
/// there are none.
pub(super) fn without_line_tables(abbreviations: &[u8]) -> Option<Arc<[u8]>> {
    let mut rest = EndianSlice::new(abbreviations, LittleEndian);
    let mut changed: Option<Vec<u8>> = None;
    while let Ok(found) = borrowed_line_table(&mut rest) {
        if let Some(from_end) = found {
            let bytes = changed.get_or_insert_with(|| abbreviations.to_vec());
            bytes[abbreviations.len() - from_end] = gimli::DW_AT_description.0.to_le_bytes()[0];
        }
    }
    changed.map(Into::into)
}

/// Reads one abbreviation. For a partial unit with no code, gives how far its `DW_AT_stmt_list` is
/// from the end of the section.
fn borrowed_line_table(rest: &mut EndianSlice<'_, LittleEndian>) -> gimli::Result<Option<usize>> {
    if rest.read_uleb128()? == 0 {
        return Ok(None);
    }
    let is_partial = rest.read_uleb128_u16()? == gimli::DW_TAG_partial_unit.0;
    let _has_children = rest.read_u8()?;
    let (mut line_table, mut has_code) = (None, false);
    loop {
        let from_end = rest.len();
        let (name, form) = (DwAt(rest.read_uleb128_u16()?), rest.read_uleb128_u16()?);
        if form == gimli::DW_FORM_implicit_const.0 {
            rest.read_sleb128()?;
        }
        match name {
            gimli::DW_AT_null => return Ok(line_table.filter(|_| is_partial && !has_code)),
            gimli::DW_AT_stmt_list => line_table = Some(from_end),
            gimli::DW_AT_high_pc | gimli::DW_AT_ranges => has_code = true,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_partial_unit_with_no_code_loses_its_line_table() {
        let whole_unit = [1, 0x11, 1, 0x13, 0x21, 0, 0x10, 0x17, 0, 0, 0];
        let with_code = [1, 0x3c, 1, 0x10, 0x17, 0x55, 0x17, 0, 0];
        let kept = [&whole_unit[..], &with_code].concat();
        assert_eq!(without_line_tables(&kept), None);

        let then_partial = |name| [&kept[..], &[2, 0x3c, 1, name, 0x17, 0, 0, 0]].concat();
        assert_eq!(
            without_line_tables(&then_partial(0x10)),
            Some(then_partial(0x5a).into())
        );
    }
}
