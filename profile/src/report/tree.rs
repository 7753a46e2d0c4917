//! Call trees: the whole one, and those above and below one function.

use super::rows::{Row, Subject};
use crate::analysis::Cost;
use crate::analysis::flat::Share;
use crate::analysis::paths::{Paths, ROOT};
use crate::read::Recording;
use crate::text::percent;

#[derive(Clone, Copy)]
pub(super) enum Toward {
    Callers,
    Callees,
}

/// A tree with the cost of the samples that end at each path.
struct Tree {
    paths: Paths,
    own: Vec<Cost>,
}

impl Tree {
    fn new() -> Self {
        Self {
            paths: Paths::new(),
            own: vec![Cost::default()],
        }
    }

    fn add(&mut self, path: u32, cost: Cost) {
        self.own.resize(self.paths.steps.len(), Cost::default());
        self.own[path as usize] += cost;
    }

    /// Cuts each path at its outermost call of `focus`, so that recursion counts once. Also
    /// returns the cost of the samples whose leaf is the focus.
    fn around(&self, focus: &[u32], toward: Toward) -> (Self, Vec<(u32, Cost)>) {
        let mut tree = Self::new();
        let mut at_leaf = Vec::new();
        for (path, &cost) in (0..).zip(&self.own).filter(|(_, cost)| cost.samples > 0) {
            let mut symbols = self.paths.symbols(path);
            let Some(at) = symbols.iter().position(|symbol| focus.contains(symbol)) else {
                continue;
            };
            let is_leaf = symbols.last() == Some(&symbols[at]);
            match toward {
                Toward::Callees => drop(symbols.drain(..at)),
                Toward::Callers => {
                    symbols.truncate(at + 1);
                    symbols.reverse();
                }
            }
            let path = symbols
                .iter()
                .fold(ROOT, |path, &symbol| tree.paths.child(path, symbol));
            tree.add(path, cost);
            if is_leaf {
                at_leaf.push((path, cost));
            }
        }
        (tree, at_leaf)
    }
}

/// Depth first, with the costliest branch first.
pub(super) fn rows(
    recording: &Recording,
    event: u16,
    focus: Option<(&[u32], Toward)>,
    min_percent: f64,
) -> Vec<Row> {
    let mut tree = Tree::new();
    for sample in recording.samples_of(event) {
        let path = tree.paths.of(recording, sample.stack);
        tree.add(path, sample.into());
    }
    let whole = tree.own.iter().map(|cost| cost.weight).sum();
    let mut focus_own = None;
    if let Some((symbols, toward)) = focus {
        let at_leaf;
        (tree, at_leaf) = tree.around(symbols, toward);
        // Among callers, "self" is the focus's own cost when it was reached that way.
        if let Toward::Callers = toward {
            let mut costs = vec![Cost::default(); tree.own.len()];
            at_leaf
                .into_iter()
                .for_each(|(path, cost)| costs[path as usize] += cost);
            focus_own = Some(tree.paths.totals(costs));
        }
    }
    let totals = tree.paths.totals(tree.own.clone());
    let own = focus_own.unwrap_or(tree.own);
    let steps = tree.paths.steps;

    // The focus is shown however small it is, and its branches by their share of it.
    let basis = totals[ROOT as usize].weight;
    let mut shown: Vec<usize> = (1..steps.len())
        .filter(|&path| percent(totals[path].weight, basis) >= min_percent)
        .collect();
    shown.sort_by_key(|&path| {
        (
            steps[path].parent,
            totals[path].weight,
            std::cmp::Reverse(path),
        )
    });
    let children = |parent: usize| {
        let from = |parent| shown.partition_point(|&path| (steps[path].parent as usize) < parent);
        &shown[from(parent)..from(parent + 1)]
    };

    let mut rows = Vec::new();
    let mut pending: Vec<_> = children(ROOT as usize)
        .iter()
        .map(|&path| (path, 0))
        .collect();
    while let Some((path, depth)) = pending.pop() {
        let subject = Subject::function(recording, steps[path].symbol, None);
        let share = Share {
            own: own[path],
            total: totals[path],
        };
        rows.push(Row {
            depth: Some(depth),
            ..Row::new(subject, share, whole)
        });
        pending.extend(children(path).iter().map(|&child| (child, depth + 1)));
    }
    rows
}
