//! A comparison as a differential flame graph, and as a web page.

use std::collections::HashMap;
use std::io::{self, Write};

use super::render::signed;
use super::{Comparison, Judge};
use crate::analysis::measure::Measure;
use crate::page::{Contrast, Page, Run};
use crate::read::{Recording, Sample, Symbol};
use crate::svg::{Amount, CallTree, Color, Graph, Look, Node};
use crate::text::grouped;

impl Comparison<'_> {
    fn picture_notes(&self) -> Vec<String> {
        let selection = self.sides[1].recording.selection_notes.clone();
        [selection, self.notes.lines()].concat()
    }

    /// Widths are the new recording's. A box's colour is the change in its total cost, if that is
    /// beyond noise.
    pub fn write_svg(&self, out: &mut impl Write) -> io::Result<()> {
        let mut tree = CallTree::new();
        let as_old = |sample: &Sample| Amount {
            old_cost: sample.into(),
            ..Amount::default()
        };
        let amounts: [fn(&Sample) -> Amount; 2] = [as_old, |sample| sample.into()];
        for (side, amount) in self.sides.iter().zip(amounts) {
            let name = |symbol: &_| self.matcher.name(side.recording, symbol);
            tree.add(
                side.recording,
                side.samples().map(|it| (it, amount(it))),
                false,
                name,
            );
        }
        let nodes = tree.nodes();
        let judge = Judge::new(&self.sides, self.drift_percent);
        let change = |it: Amount| judge.change([it.old_cost, it.cost], self.z);
        let sizes = nodes.iter().map(|it| change(it.total).change.abs());
        let largest = sizes.fold(0.0, f64::max);
        let (unit, per_count) = match self.measure {
            Measure::Time | Measure::Mixed => ("µs", 1000),
            Measure::Instructions => ("instructions", 1),
            Measure::Count => ("events", 1),
        };
        let look = |node: &Node<'_>| {
            let total = match node.depth {
                0 => self.total,
                _ => change(node.total),
            };
            let figures = format!(
                "{} {unit}, {:.2}%; total {} → {}, {}{}; self {}",
                grouped(node.total.cost.weight / per_count),
                total.new_share,
                self.measure.figure(total.old),
                self.measure.figure(total.new),
                signed(self.measure, total.change),
                if total.significant {
                    ""
                } else {
                    ", within noise"
                },
                signed(self.measure, change(node.own).change),
            );
            Look {
                color: match total.significant {
                    true => Color::of_change(total.change / largest),
                    false => Color::NEUTRAL,
                },
                waiting: 0,
                figures,
            }
        };
        let graph = Graph {
            title: self.describe_total(),
            subtitle: format!("{} Widths are the new recording's.", self.verdict()),
            notes: self.picture_notes(),
            legend: vec![
                (Color::of_change(1.0), "total grew"),
                (Color::of_change(-1.0), "total shrank"),
                (Color::NEUTRAL, "within noise"),
            ],
        };
        graph.write(&nodes, look, out)
    }

    /// The web page, with both recordings in it.
    pub fn page(&self) -> Page {
        let significance: HashMap<_, _> = (self.functions.iter())
            .map(|it| {
                (
                    (&*it.symbol, it.kernel),
                    [it.own.significant, it.total.significant],
                )
            })
            .collect();
        let name = |recording: &Recording, symbol: &Symbol| self.matcher.name(recording, symbol);
        let is_significant = |name: &str, kernel| {
            significance
                .get(&(name, kernel))
                .copied()
                .unwrap_or_default()
        };
        let [old, new] = self.sides.each_ref().map(|side| Run {
            recording: side.recording,
            samples: side.samples.clone(),
            events: vec![side.event],
            scale: side.cost(1.0),
        });
        let verdict = format!("{}. {}", self.describe_total(), self.verdict());
        let contrast = Contrast {
            name: &name,
            is_significant: &is_significant,
            notes: [vec![verdict], self.picture_notes()].concat(),
            measure: self.measure,
            z: self.z,
            drift_percent: self.drift_percent,
        };
        Page::comparing(old, new, &contrast)
    }
}
