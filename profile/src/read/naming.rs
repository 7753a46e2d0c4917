//! Merges functions into symbols.

use rustc_hash::FxHashMap;

use super::{Kind, Recording, Symbol, SymbolName};
use crate::format::record::{Function, TextId};
use crate::next_id;

#[derive(Default)]
pub(super) struct Naming {
    symbols: FxHashMap<(TextId, SymbolName, Kind), u32>,
    /// By module, for those that are not compiled.
    pub kinds: FxHashMap<u32, Kind>,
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
}
