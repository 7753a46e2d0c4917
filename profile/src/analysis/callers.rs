//! Places code that has no name under its nearest named caller in its module.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::read::{EMPTY_STACK, Recording, SymbolName};

const MAX_DISTANCE: usize = 256;
const OPENING: &str = " (under ";

/// What follows a label, by module and label.
#[derive(Default)]
pub(crate) struct NamedCallers(FxHashMap<(String, String), String>);

impl NamedCallers {
    pub fn of(recording: &Recording) -> Self {
        let mut samples = vec![0u64; recording.stacks.len()];
        (recording.samples.iter()).for_each(|sample| samples[sample.stack as usize] += 1);
        let symbols =
            |stack| (recording.frames_of(stack)).map(|it| recording.calls_at(it)[0].symbol);
        let mut callers = FxHashMap::<u32, BTreeMap<Option<&str>, u64>>::default();
        for stack in (EMPTY_STACK + 1..crate::next_id(&recording.stacks)).rev() {
            let count = samples[stack as usize];
            samples[recording.stacks[stack as usize].parent as usize] += count;
            let is_unnamed = |&id: &u32| matches!(recording.symbol(id).name, SymbolName::At(_));
            if let Some(id) = symbols(stack)
                .next()
                .filter(|id| count > 0 && is_unnamed(id))
            {
                let caller = (symbols(stack)
                    .take(MAX_DISTANCE)
                    .map(|it| recording.symbol(it)))
                .filter(|outer| outer.module == recording.symbol(id).module)
                .find_map(|outer| recording.known_name(outer));
                *callers.entry(id).or_default().entry(caller).or_default() += count;
            }
        }
        let note = |(id, callers): (u32, BTreeMap<Option<&str>, u64>)| {
            let commonest = (*callers.iter().max_by_key(|(_, count)| **count)?.0)?;
            let others = if callers.keys().flatten().count() > 1 {
                " and others"
            } else {
                ""
            };
            let symbol = recording.symbol(id);
            let key = (
                recording.text(symbol.module).into(),
                recording.label(symbol).into(),
            );
            Some((key, format!("{OPENING}{commonest}{others})")))
        };
        Self(callers.into_iter().filter_map(note).collect())
    }

    /// `libz.so.1+0x5d80 (under deflate)`, or the label alone.
    pub fn label<'a>(&self, module: &str, label: Cow<'a, str>) -> Cow<'a, str> {
        match self.0.get(&(module.into(), label.to_string())) {
            Some(note) => format!("{label}{note}").into(),
            None => label,
        }
    }
}

/// A label that a user copied from a view, as it was before a caller was added.
pub(crate) fn without_caller(label: &str) -> &str {
    match label.split_once(OPENING) {
        Some((plain, _)) if plain.contains("+0x") => plain,
        _ => label,
    }
}
