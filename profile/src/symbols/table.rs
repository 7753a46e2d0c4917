//! Named address ranges, sorted for look-up.

use std::ops::Range;

#[derive(Debug)]
struct Entry {
    range: Range<u64>,
    name: Range<usize>,
    /// The highest end of this entry and all before it. It lets a look-up step back from a
    /// small symbol to the larger one around it.
    reach: u64,
}

/// Functions by address. Collect one from `(start, size, name)`; of several that start at one
/// address, the first is kept.
#[derive(Debug, Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    names: Vec<u8>,
}

impl<N: AsRef<[u8]>> FromIterator<(u64, u64, N)> for SymbolTable {
    fn from_iter<I: IntoIterator<Item = (u64, u64, N)>>(symbols: I) -> Self {
        let mut table = Self::default();
        for (start, size, name) in symbols.into_iter().filter(|&(_, size, _)| size > 0) {
            let name_start = table.names.len();
            table.names.extend_from_slice(name.as_ref());
            table.entries.push(Entry {
                range: start..start.saturating_add(size),
                name: name_start..table.names.len(),
                reach: 0,
            });
        }
        table.entries.sort_by_key(|entry| entry.range.start);
        table.entries.dedup_by_key(|entry| entry.range.start);
        table.entries.shrink_to_fit();
        table.names.shrink_to_fit();
        let mut reach = 0;
        for entry in &mut table.entries {
            reach = entry.range.end.max(reach);
            entry.reach = reach;
        }
        table
    }
}

impl SymbolTable {
    /// The innermost symbol whose extent holds `address`.
    pub(super) fn find(&self, address: u64) -> Option<(Range<u64>, &[u8])> {
        const MAX_NESTED: usize = 256;
        let after = self
            .entries
            .partition_point(|entry| entry.range.start <= address);
        self.entries[..after]
            .iter()
            .rev()
            .take_while(|entry| entry.reach > address)
            .take(MAX_NESTED)
            .find(|entry| entry.range.contains(&address))
            .map(|entry| (entry.range.clone(), &self.names[entry.name.clone()]))
    }

    pub(super) fn memory(&self) -> usize {
        size_of_val(&self.entries[..]) + self.names.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_inside_an_extent_are_named() {
        let symbols = [
            (0x100, 0x100, "outer"),
            (0x100, 8, "alias"),
            (0x120, 8, "inner"),
        ];
        let table: SymbolTable = symbols.into_iter().collect();
        let name = |address| table.find(address).map(|(_, name)| name);
        assert_eq!(name(0xff), None);
        assert_eq!(name(0x100), Some(&b"outer"[..]));
        assert_eq!(name(0x127), Some(&b"inner"[..]));
        assert_eq!(name(0x128), Some(&b"outer"[..]));
        assert_eq!(name(0x200), None);
    }
}
