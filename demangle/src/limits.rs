//! Bounds what a name may cost, since a short one can nest deeply or expand exponentially.

use std::fmt;

pub(crate) const MAX_TEXT: usize = 64 << 10;
pub(crate) const MAX_INPUT: usize = 4 * MAX_TEXT;
const MAX_DEPTH: usize = 256;
const MAX_STEPS: usize = 4 * MAX_TEXT;

/// Text that refuses to grow past [`MAX_TEXT`].
#[derive(Default)]
pub(crate) struct Output(String);

impl Output {
    pub(crate) fn push(&mut self, text: &str) -> Option<()> {
        (self.0.len() + text.len() <= MAX_TEXT).then(|| self.0.push_str(text))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn ends_with(&self, any_of: &[char]) -> bool {
        self.0.ends_with(any_of)
    }

    /// Takes back what was written since the length was `len`.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    pub(crate) fn into_string(self) -> String {
        self.0
    }
}

impl fmt::Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text).ok_or(fmt::Error)
    }
}

/// Counts the depth and the steps of a recursive walk.
#[derive(Default)]
pub(crate) struct Budget {
    depth: usize,
    steps: usize,
}

impl Budget {
    pub(crate) fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps += steps;
        (self.steps <= MAX_STEPS).then_some(())
    }
}

/// A walk whose every cycle of calls passes through [`Recursive::descend`].
pub(crate) trait Recursive: Sized {
    fn budget(&mut self) -> &mut Budget;

    fn descend<T>(&mut self, walk: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let budget = self.budget();
        budget.spend(1)?;
        if budget.depth == MAX_DEPTH {
            return None;
        }
        budget.depth += 1;
        let result = walk(self);
        self.budget().depth -= 1;
        result
    }
}
