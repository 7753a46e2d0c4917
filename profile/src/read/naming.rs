//! Merges functions into symbols, and names generated code, whose names may arrive late.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use super::{Kind, Recording, Symbol, SymbolName};
use crate::format::record::{Function, TextId};
use crate::next_id;

#[derive(Default)]
pub(super) struct Naming {
    symbols: FxHashMap<(TextId, SymbolName, Kind), u32>,
    /// By module, for those that are not compiled.
    pub kinds: FxHashMap<u32, Kind>,
    /// The last address and the name of generated functions, by pid and first address.
    generated: BTreeMap<(u32, u64), (u64, TextId)>,
    /// Locations in generated code that have no name yet, by pid and address.
    waiting: BTreeMap<(u32, u64), Vec<u32>>,
}

fn take_range<V>(
    map: &mut BTreeMap<(u32, u64), V>,
    pid: u32,
    addresses: &RangeInclusive<u64>,
) -> Vec<(u64, V)> {
    let range = (pid, *addresses.start())..=(pid, *addresses.end());
    let keys: Vec<_> = map.range(range).map(|(&key, _)| key).collect();
    keys.into_iter()
        .filter_map(|key| Some((key.1, map.remove(&key)?)))
        .collect()
}

impl Naming {
    pub fn symbol(&mut self, recording: &mut Recording, module: u32, name: SymbolName) -> u32 {
        let kind = self.kinds.get(&module).copied().unwrap_or_default();
        let module = recording.modules[module as usize].name;
        *self.symbols.entry((module, name, kind)).or_insert_with(|| {
            let id = next_id(&recording.symbols);
            recording.symbols.push(Symbol {
                module,
                name,
                kind,
                kernel: false,
                only_inlined: true,
            });
            id
        })
    }

    pub fn symbol_of(&mut self, recording: &mut Recording, function: Function) -> u32 {
        let name = function
            .name
            .map_or(SymbolName::At(function.start), SymbolName::Known);
        let symbol = self.symbol(recording, function.module, name);
        recording.symbols[symbol as usize].only_inlined = false;
        symbol
    }

    /// Names a new location in generated code now, or once its name comes.
    pub fn generated_location(
        &mut self,
        recording: &mut Recording,
        pid: u32,
        address: u64,
        location: u32,
    ) {
        match self.generated.range((pid, 0)..=(pid, address)).next_back() {
            Some((&(_, start), &(last, name))) if address <= last => {
                self.rename(recording, location, address, start, name);
            }
            _ => self
                .waiting
                .entry((pid, address))
                .or_default()
                .push(location),
        }
    }

    pub fn generated_function(
        &mut self,
        recording: &mut Recording,
        pid: u32,
        addresses: RangeInclusive<u64>,
        name: TextId,
    ) {
        let (start, last) = (*addresses.start(), *addresses.end());
        take_range(&mut self.generated, pid, &addresses);
        self.generated.insert((pid, start), (last, name));
        for (address, locations) in take_range(&mut self.waiting, pid, &addresses) {
            for location in locations {
                self.rename(recording, location, address, start, name);
            }
        }
    }

    pub fn forget_process(&mut self, pid: u32) {
        take_range(&mut self.generated, pid, &(0..=u64::MAX));
    }

    /// Each location in generated code has a function and a call to itself.
    fn rename(
        &mut self,
        recording: &mut Recording,
        location: u32,
        address: u64,
        start: u64,
        name: TextId,
    ) {
        let location = &mut recording.locations[location as usize];
        location.displacement = address - start;
        let call = location.calls.start as usize;
        let function = &mut recording.functions[location.function as usize];
        (function.start, function.name) = (start, Some(name));
        let function = *function;
        recording.calls[call].symbol = self.symbol_of(recording, function);
    }
}
