//! Stacks as paths of symbols, so that stacks which differ only in addresses merge.

use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use crate::format::record::TextId;
use crate::next_id;
use crate::read::{EMPTY_STACK, NO_STACK, Recording, Sample};

/// The path without symbols.
pub(crate) const ROOT: u32 = 0;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Step {
    pub parent: u32,
    pub symbol: u32,
}

/// What a flame graph tells apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub thread: TextId,
    pub path: u32,
    /// The same two of what ended the sleep.
    pub waker: Option<(TextId, u32)>,
}

/// It stands between a stack and its waker's, which goes on from its leaf to its thread.
pub(crate) const WOKEN_BY: &str = "[woken by]";

/// A tree of symbols, in which a parent comes before its children.
pub(crate) struct Paths {
    pub steps: Vec<Step>,
    ids: FxHashMap<Step, u32>,
    /// Each stack's path, or `ROOT` until it is asked for.
    of_stack: Vec<u32>,
}

impl Paths {
    pub fn new() -> Self {
        Self {
            steps: vec![Step::default()],
            ids: FxHashMap::default(),
            of_stack: Vec::new(),
        }
    }

    pub fn child(&mut self, parent: u32, symbol: u32) -> u32 {
        *self
            .ids
            .entry(Step { parent, symbol })
            .or_insert_with_key(|&step| {
                self.steps.push(step);
                next_id(&self.steps) - 1
            })
    }

    /// The path from a stack's outermost function to its leaf.
    pub fn of(&mut self, recording: &Recording, stack: u32) -> u32 {
        self.of_steps(recording, stack, |call| recording.calls[call].symbol)
    }

    /// The same, where `step` says what stands for the symbol of the call with each index.
    pub fn of_steps(
        &mut self,
        recording: &Recording,
        stack: u32,
        step: impl Fn(usize) -> u32,
    ) -> u32 {
        if stack == EMPTY_STACK {
            return self.child(ROOT, NO_STACK);
        }
        self.of_stack.resize(recording.stacks.len(), ROOT);
        let mut missing = Vec::new();
        let mut known = stack;
        while known != EMPTY_STACK && self.of_stack[known as usize] == ROOT {
            missing.push(known);
            known = recording.stacks[known as usize].parent;
        }
        let mut path = self.of_stack[known as usize];
        for &stack in missing.iter().rev() {
            for call in recording.leaf_calls(stack) {
                path = self.child(path, step(call));
            }
            self.of_stack[stack as usize] = path;
        }
        path
    }

    /// Adds up the amounts of samples by their lines.
    pub fn sums<'a, T: AddAssign + Default>(
        &mut self,
        recording: &Recording,
        amounts: impl Iterator<Item = (&'a Sample, T)>,
    ) -> FxHashMap<Line, T> {
        let mut sums = FxHashMap::<_, T>::default();
        let mut named = |it: &Sample| (recording.thread_of(it).name, self.of(recording, it.stack));
        for (sample, amount) in amounts {
            let ((thread, path), waker) =
                (named(sample), recording.waker_of(sample).map(&mut named));
            *sums
                .entry(Line {
                    thread,
                    path,
                    waker,
                })
                .or_default() += amount;
        }
        sums
    }

    /// Each path's amount with those of all that are beneath it.
    pub fn totals<T: AddAssign + Copy>(&self, mut amounts: Vec<T>) -> Vec<T> {
        for (path, step) in self.steps.iter().enumerate().skip(1).rev() {
            let amount = amounts[path];
            amounts[step.parent as usize] += amount;
        }
        amounts
    }

    /// Call this before the stacks of another recording are added.
    pub fn forget_stacks(&mut self) {
        self.of_stack.clear();
    }

    /// Outermost first.
    pub fn symbols(&self, mut path: u32) -> Vec<u32> {
        let mut symbols = Vec::new();
        while path != ROOT {
            let step = self.steps[path as usize];
            symbols.push(step.symbol);
            path = step.parent;
        }
        symbols.reverse();
        symbols
    }
}
