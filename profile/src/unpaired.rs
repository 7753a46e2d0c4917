//! Finds the `begin` and `end` marks that have no partner.

use std::collections::BTreeMap;

use crate::format::counts::Scope;
use crate::format::facts::MarkKind;

/// A guest chooses the names, so only so many are followed at once.
const MAX_OPEN_NAMES: usize = 4096;

/// Takes marks in order.
#[derive(Default)]
pub struct UnpairedMarks {
    open: BTreeMap<(String, Scope), u64>,
    has_overflowed: bool,
    stray_ends: u64,
    first_stray: Option<String>,
}

impl UnpairedMarks {
    pub fn add(&mut self, mark: &MarkKind) {
        self.add_in(Scope::Guest, mark);
    }

    pub fn add_in(&mut self, scope: Scope, mark: &MarkKind) {
        let key = |name: &str| (name.to_owned(), scope);
        match mark {
            MarkKind::Begin { name } => {
                let is_full = self.open.len() == MAX_OPEN_NAMES;
                match self.open.get_mut(&key(name)) {
                    Some(depth) => *depth += 1,
                    None if is_full => self.has_overflowed = true,
                    None => drop(self.open.insert(key(name), 1)),
                }
            }
            MarkKind::End { name, .. } => match self.open.get_mut(&key(name)) {
                Some(1) => drop(self.open.remove(&key(name))),
                Some(depth) => *depth -= 1,
                // Its begin may be one that was not followed.
                None if self.has_overflowed => {}
                None => {
                    self.stray_ends += 1;
                    self.first_stray.get_or_insert_with(|| name.clone());
                }
            },
            MarkKind::Note { .. } | MarkKind::Pause | MarkKind::Resume => {}
        }
    }

    /// The name of one of them, in the guest's own words.
    pub fn example(&self) -> Option<&str> {
        let name = self
            .open
            .keys()
            .next()
            .map(|(name, _)| name)
            .or(self.first_stray.as_ref());
        name.map(String::as_str)
    }

    /// What to say of `run`, if it has any. No text of the guest's is in it.
    pub fn warning(&self, run: &str) -> Option<String> {
        let faults = [
            (
                self.open.values().sum(),
                "`begin` with no `end`, whose region lasts to the finish",
            ),
            (self.stray_ends, "`end` with no `begin`, which is ignored"),
        ];
        let found: Vec<_> = (faults.iter().filter(|(count, _)| *count > 0))
            .map(|(count, fault)| format!("{count} {fault}"))
            .collect();
        (!found.is_empty()).then(|| {
            let found = found.join(", and ");
            format!("{run} has {found}; pair the marks by name, each on a line of its own")
        })
    }
}
