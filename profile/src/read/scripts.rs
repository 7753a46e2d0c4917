//! What a recording says of languages' frames and runtimes.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Call, Frame, Frames, Kind, NO_STACK, Recording, Symbol, SymbolName, file_name};
use crate::format::language::Language;
use crate::format::record::TextId;

impl Symbol {
    pub fn language(&self) -> Option<Language> {
        match self.kind {
            Kind::Script(language) => Some(language),
            Kind::Compiled | Kind::Generated | Kind::Stub => None,
        }
    }
}

/// Names that a script's function shares with a native one, or with one in another file.
#[derive(Default)]
pub(crate) struct SharedNames(FxHashSet<String>);

impl SharedNames {
    /// Adds those that are shared within `recording`.
    pub fn and(mut self, recording: &Recording) -> Self {
        let mut files = FxHashMap::<TextId, Option<&str>>::default();
        for symbol in recording.symbols.iter().filter(|it| !it.kernel) {
            let file = (symbol.language()).map(|_| file_name(recording.text(symbol.module)));
            if let SymbolName::Known(name) = symbol.name
                && *files.entry(name).or_insert(file) != file
            {
                self.0.insert(recording.text(name).to_owned());
            }
        }
        self
    }

    /// A symbol's label, or `NAME (FILE)` for a script's function whose name is shared.
    pub fn label<'a>(&self, recording: &'a Recording, symbol: &Symbol) -> Cow<'a, str> {
        let label = recording.label(symbol);
        if symbol.language().is_none() || !self.0.contains(&*label) {
            return label;
        }
        format!("{label} ({})", file_name(recording.text(symbol.module))).into()
    }
}

impl Recording {
    /// Whether it was recorded with any script's frame, though none may have been kept.
    pub fn has_scripts(&self) -> bool {
        self.symbols.iter().any(|it| it.language().is_some())
    }

    /// Those whose frames have been kept.
    pub(crate) fn languages(&self) -> BTreeSet<Language> {
        (self.symbols.iter().filter_map(Symbol::language))
            .filter(|_| self.kept_frames != Frames::Native)
            .collect()
    }

    pub(crate) fn language_of(&self, frame: &Frame) -> Option<Language> {
        self.symbol(self.calls_at(frame)[0].symbol).language()
    }

    /// A script's file is known even where its line is not.
    pub(crate) fn file_of(&self, call: &Call) -> Option<TextId> {
        let symbol = self.symbol(call.symbol);
        let script = symbol.language().map(|_| symbol.module);
        call.line.map(|line| line.file).or(script)
    }

    /// Leaf first. A script's frame has the address of the native frame that executes it, or 0 if
    /// that one may be hidden.
    pub(crate) fn addressed_frames_of(&self, stack: u32) -> impl Iterator<Item = (u64, &Frame)> {
        let mut native = 0;
        self.frames_of(stack).map(move |frame| {
            if self.language_of(frame).is_none() {
                native = frame.address;
            } else if self.kept_frames != Frames::All {
                native = 0;
            }
            (native, frame)
        })
    }

    /// By stack, the symbol of its outermost native frame as recorded, where its walk ended.
    pub(crate) fn walk_ends(&self) -> Cow<'_, [u32]> {
        if let Some(ends) = &self.rewritten_walk_ends {
            return ends.into();
        }
        let mut ends = vec![NO_STACK];
        for stack in &self.stacks[1..] {
            let frame = &self.frames[stack.frame as usize];
            ends.push(match ends[stack.parent as usize] {
                NO_STACK if self.language_of(frame).is_none() => self.calls_at(frame)[0].symbol,
                outer => outer,
            });
        }
        ends.into()
    }
}
