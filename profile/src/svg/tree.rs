//! Merges stacks by name, and lays them out as a flame graph's boxes.

use std::ops::AddAssign;

use indexmap::IndexSet;

use super::colors::Paint;
use crate::analysis::Cost;
use crate::analysis::paths::{Line, Paths, ROOT, WOKEN_BY};
use crate::id_of;
use crate::read::{Recording, Sample, Symbol};

/// A narrower box is not drawn.
const LEAST_WIDTH: f64 = 0.0001;

#[derive(Clone, Copy, Default)]
pub(crate) struct Amount {
    /// Its weight is what a box's width shows.
    pub cost: Cost,
    /// The part of that weight spent asleep or idle.
    pub waiting: u64,
    /// In the recording that this one is compared with.
    pub old_cost: Cost,
}

impl From<&Sample> for Amount {
    fn from(sample: &Sample) -> Self {
        Self {
            cost: sample.into(),
            waiting: sample.weight * u64::from(!sample.mode.is_running()),
            old_cost: Cost::default(),
        }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.cost += other.cost;
        self.waiting += other.waiting;
        self.old_cost += other.old_cost;
    }
}

/// A box.
pub(crate) struct Node<'a> {
    pub name: &'a str,
    pub paint: Paint,
    pub depth: usize,
    /// The weight to its left.
    pub start: u64,
    pub own: Amount,
    pub total: Amount,
    /// Some of its callees are too narrow to draw.
    pub is_pruned: bool,
}

pub(crate) struct CallTree {
    names: IndexSet<(String, Paint)>,
    paths: Paths,
    own: Vec<Amount>,
}

impl CallTree {
    pub fn new() -> Self {
        Self {
            names: IndexSet::from([("all".to_owned(), Paint::Group)]),
            paths: Paths::new(),
            own: vec![Amount::default()],
        }
    }

    fn step(&mut self, name: String, paint: Paint) -> u32 {
        id_of(self.names.insert_full((name, paint)).0)
    }

    /// `name` names a symbol. If `by_thread`, threads come first, and wakers last.
    pub fn add<'a>(
        &mut self,
        recording: &Recording,
        samples: impl Iterator<Item = (&'a Sample, Amount)>,
        by_thread: bool,
        name: impl Fn(&Symbol) -> String,
    ) {
        let mut by_symbol = Paths::new();
        let amounts = by_symbol.sums(recording, samples);
        let steps: Vec<_> = (recording.symbols.iter())
            .map(|symbol| self.step(name(symbol), Paint::of(symbol)))
            .collect();
        for (
            Line {
                thread,
                path,
                waker,
            },
            amount,
        ) in amounts
        {
            let thread = by_thread.then(|| self.step(recording.text(thread).into(), Paint::Group));
            let symbols = by_symbol.symbols(path).into_iter();
            let mut line: Vec<_> = (thread
                .into_iter()
                .chain(symbols.map(|it| steps[it as usize])))
            .collect();
            if let Some((thread, path)) = waker.filter(|_| by_thread) {
                line.push(self.step(WOKEN_BY.into(), Paint::Group));
                for symbol in by_symbol.symbols(path).into_iter().rev() {
                    let name = self.names[steps[symbol as usize] as usize].0.clone();
                    line.push(self.step(name, Paint::Waker));
                }
                line.push(self.step(recording.text(thread).into(), Paint::Waker));
            }
            let path = (line.into_iter()).fold(ROOT, |path, step| self.paths.child(path, step));
            self.own.resize(self.paths.steps.len(), Amount::default());
            self.own[path as usize] += amount;
        }
    }

    /// Those wide enough to draw, depth first and in order of name. The first is the whole.
    pub fn nodes(&self) -> Vec<Node<'_>> {
        let steps = &self.paths.steps;
        let totals = self.paths.totals(self.own.clone());
        let mut children = vec![Vec::new(); steps.len()];
        for path in (1..steps.len()).filter(|&path| totals[path].cost.weight > 0) {
            children[steps[path].parent as usize].push(path);
        }
        let least = totals[ROOT as usize].cost.weight as f64 * LEAST_WIDTH;
        let name_of = |path: usize| &self.names[steps[path].symbol as usize];
        let mut nodes = Vec::new();
        let mut pending = vec![(ROOT as usize, 0, 0)];
        while let Some((path, depth, start)) = pending.pop() {
            children[path].sort_by_key(|&child| name_of(child));
            let mut end = start + totals[path].cost.weight - self.own[path].cost.weight;
            let mut is_pruned = false;
            for &child in children[path].iter().rev() {
                end -= totals[child].cost.weight;
                if totals[child].cost.weight as f64 >= least {
                    pending.push((child, depth + 1, end));
                } else {
                    is_pruned = true;
                }
            }
            let (name, paint) = name_of(path);
            nodes.push(Node {
                name,
                paint: *paint,
                depth,
                start,
                own: self.own[path],
                total: totals[path],
                is_pruned,
            });
        }
        nodes
    }
}
