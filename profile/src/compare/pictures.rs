//! A comparison as a differential flame graph, and as a web page.

use std::collections::HashMap;
use std::io::{self, Write};

use super::Comparison;
use super::render::signed;
use crate::analysis::measure::Measure;
use crate::page::{Contrast, Page, Run};
use crate::read::{Recording, Sample, Symbol};
use crate::svg::{Amount, CallTree, Color, Graph, Look, Node, Paint};
use crate::text::{grouped, percent};

impl Comparison<'_> {
    /// Whether each function's self and total cost changed beyond noise.
    fn significance(&self) -> HashMap<(&str, bool), [bool; 2]> {
        (self.functions.iter())
            .map(|it| {
                (
                    (&*it.symbol, it.kernel),
                    [it.own.significant, it.total.significant],
                )
            })
            .collect()
    }

    fn picture_notes(&self) -> Vec<String> {
        let selection = self.sides[1].recording.selection_notes.clone();
        [selection, self.notes.lines()].concat()
    }

    /// Widths are the new recording's. A box's colour is the change in its total cost, if its
    /// function changed beyond noise.
    pub fn write_svg(&self, out: &mut impl Write) -> io::Result<()> {
        let mut tree = CallTree::new();
        let as_old = |sample: &Sample| Amount {
            old_weight: sample.weight,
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
        let [old, new] = &self.sides;
        let costs = |it: Amount| [old.cost(it.old_weight as f64), new.cost(it.weight as f64)];
        let change = |it: Amount| costs(it)[1] - costs(it)[0];
        let largest = (nodes.iter().map(|it| change(it.total).abs())).fold(0.0, f64::max);
        let significance = self.significance();
        let (unit, per_count) = match self.measure {
            Measure::Time | Measure::Mixed => ("µs", 1000),
            Measure::Instructions => ("instructions", 1),
            Measure::Count => ("events", 1),
        };
        let look = |node: &Node<'_>| {
            let function = significance.get(&(node.name, node.paint == Paint::Kernel));
            let is_beyond_noise = match node.depth {
                0 => self.total.significant,
                _ => function.is_some_and(|it| it.contains(&true)),
            };
            let [before, after] = costs(node.total).map(|it| self.measure.figure(it));
            let figures = format!(
                "{} {unit}, {:.2}%; total {before} → {after}, {}; self {}{}",
                grouped(node.total.weight / per_count),
                percent(node.total.weight, nodes[0].total.weight),
                signed(self.measure, change(node.total)),
                signed(self.measure, change(node.own)),
                if is_beyond_noise {
                    ""
                } else {
                    "; within noise"
                },
            );
            Look {
                color: match change(node.total) {
                    change if change != 0.0 && is_beyond_noise => {
                        Color::of_change(change / largest)
                    }
                    _ => Color::NEUTRAL,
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
                (Color::NEUTRAL, "the same, or within noise"),
            ],
        };
        graph.write(&nodes, look, out)
    }

    /// The web page, with both recordings in it.
    pub fn page(&self) -> Page {
        let significance = self.significance();
        let name = |recording: &Recording, symbol: &Symbol| self.matcher.name(recording, symbol);
        let is_significant = |name: &str, kernel| significance.get(&(name, kernel)).copied();
        let [old, new] = self.sides.each_ref().map(|side| Run {
            recording: side.recording,
            samples: side.samples.clone(),
            events: vec![side.event],
            scale: side.cost(1.0),
        });
        let verdict = format!("{}. {}", self.describe_total(), self.verdict());
        let contrast = Contrast {
            name: &name,
            is_significant: &|name, kernel| is_significant(name, kernel).unwrap_or_default(),
            notes: [vec![verdict], self.picture_notes()].concat(),
            measure: self.measure,
        };
        Page::comparing(old, new, &contrast)
    }
}
