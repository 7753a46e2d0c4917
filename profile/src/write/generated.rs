//! Records the names of generated code, and the instructions of those functions that were sampled.

use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::definitions::Definitions;
use super::texts::Texts;
use crate::format::record::{JitCode, JitSymbol, Record};
use crate::format::{MAX_CODE, MAX_TEXT};
use crate::symbols::SourceLine;

/// Functions that come after this much are only named.
const MAX_HELD_BYTES: usize = 128 << 20;
const OVERHEAD_BYTES: usize = 256;

/// A function as a jitdump describes it.
#[derive(Clone, Debug, Default)]
pub struct JitFunction {
    pub name: Vec<u8>,
    pub code: Vec<u8>,
    /// The line that holds from each distance from the start, in order.
    pub lines: Vec<(u32, SourceLine)>,
}

/// Where a generated function is, and since when.
#[derive(Clone, Copy, Debug)]
pub struct JitPlace {
    pub pid: u32,
    pub start: u64,
    pub time_ns: Option<u64>,
}

#[derive(Default)]
pub(super) struct Generated {
    symbols: u64,
    /// Whether a function is sampled is known only at the end. Each is held with its symbol's number.
    held: Vec<(u64, RangeInclusive<u64>, Arc<JitFunction>)>,
    held_bytes: usize,
    by_start: FxHashMap<(u32, u64), Arc<JitFunction>>,
}

impl Generated {
    /// Gives the addresses that it names, if there are any.
    pub fn symbol(
        &mut self,
        definitions: &mut Definitions<impl Write>,
        JitPlace {
            pid,
            start,
            time_ns,
        }: JitPlace,
        size: u64,
        name: &[u8],
    ) -> Option<RangeInclusive<u64>> {
        let addresses = start..=start.saturating_add(size.checked_sub(1)?);
        definitions.forget_jit(pid, addresses.clone());
        definitions.out.put(&Record::JitSymbol(JitSymbol {
            pid,
            start,
            size,
            name: &name[..name.len().min(MAX_TEXT)],
        }));
        if let Some(time_ns) = time_ns {
            definitions.out.put(&Record::JitTime(time_ns));
        }
        self.symbols += 1;
        Some(addresses)
    }

    pub fn load(
        &mut self,
        definitions: &mut Definitions<impl Write>,
        place: JitPlace,
        function: JitFunction,
    ) {
        let lines = function.lines.iter();
        let lines: usize = lines.map(|it| size_of_val(it) + it.1.file.len()).sum();
        let bytes = function.name.len() + function.code.len() + lines;
        self.place(definitions, place, Arc::new(function), bytes);
    }

    pub fn relocate(&mut self, definitions: &mut Definitions<impl Write>, from: u64, to: JitPlace) {
        if let Some(function) = self.by_start.remove(&(to.pid, from)) {
            self.place(definitions, to, function, 0);
        }
    }

    fn place(
        &mut self,
        definitions: &mut Definitions<impl Write>,
        place: JitPlace,
        function: Arc<JitFunction>,
        new_bytes: usize,
    ) {
        let (number, size) = (self.symbols, function.code.len() as u64);
        let addresses = self.symbol(definitions, place, size, &function.name);
        self.held_bytes = self.held_bytes.saturating_add(new_bytes + OVERHEAD_BYTES);
        if let Some(addresses) = addresses.filter(|_| self.held_bytes <= MAX_HELD_BYTES) {
            (self.by_start).insert((place.pid, place.start), function.clone());
            self.held.push((number, addresses, function));
        }
    }

    pub fn finish(&mut self, definitions: &mut Definitions<impl Write>) {
        for (symbol, addresses, function) in self.held.drain(..) {
            if definitions.jit_addresses.range(addresses).next().is_some() {
                const MAX_LINES: usize = 1 << 18;
                let code = JitCode {
                    symbol,
                    bytes: &function.code[..function.code.len().min(MAX_CODE)],
                    lines: definitions
                        .lines(&function.lines[..function.lines.len().min(MAX_LINES)]),
                };
                definitions.out.put(&Record::JitCode(code));
            }
        }
    }
}
