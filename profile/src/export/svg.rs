//! One event's flame graph.

use std::io::{self, Write};

use super::folded::counts_microseconds;
use crate::analysis::callers::NamedCallers;
use crate::analysis::measure::Measure;
use crate::format::facts::Unit;
use crate::read::{Recording, SharedNames, Symbol};
use crate::svg::{CallTree, Color, Graph, Look, Node, Paint};
use crate::text::{command_line, duration, grouped, percent};

pub(super) fn write(recording: &Recording, event: u16, out: &mut impl Write) -> io::Result<()> {
    let shared = SharedNames::default().and(recording);
    let callers = NamedCallers::of(recording);
    let label = |symbol: &Symbol| {
        let label = shared.label(recording, symbol);
        (callers.label(recording.text(symbol.module), label)).into_owned()
    };
    let mut tree = CallTree::new();
    let samples = recording.samples_of(event).map(|it| (it, it.into()));
    tree.add(recording, samples, true, label);
    let nodes = tree.nodes();
    let whole = nodes[0].total;

    let scripts = (recording.languages().into_iter()).map(|it| (Paint::Script(it), it.title()));
    let wakers = nodes.iter().any(|it| it.paint == Paint::Waker);
    let paints = (scripts.chain([(Paint::Native, "native"), (Paint::Kernel, "kernel")]))
        .chain(wakers.then_some((Paint::Waker, "waker, leaf first")));
    let waiting = (whole.waiting > 0).then_some((Color::WAITING, "asleep or idle"));
    let graph = Graph {
        title: command_line(&recording.header.command),
        subtitle: format!(
            "{}; {}",
            recording.event(event).name,
            recording.describe_host()
        ),
        notes: recording.export_notes(&[event]),
        legend: (paints.map(|(paint, title)| (paint.color(""), title)))
            .chain(waiting)
            .collect(),
    };
    let thousands = match recording.measure(event) {
        _ if !counts_microseconds(recording, event) => None,
        Measure::Instructions => Some("k instructions"),
        _ => Some("µs"),
    };
    let look = |node: &Node<'_>| {
        let total = node.total;
        let count = match thousands {
            Some(unit) => format!("{} {unit}", grouped((total.cost.weight + 500) / 1000)),
            None => format!("{} samples", grouped(total.cost.samples)),
        };
        let mut figures = match node.depth {
            0 => format!("{count}, 100%"),
            _ => format!(
                "{count}, {:.2}%",
                percent(total.cost.weight, whole.cost.weight)
            ),
        };
        if total.waiting > 0 && recording.event(event).unit == Unit::Nanoseconds {
            figures += &format!("; {} of it asleep or idle", duration(total.waiting as f64));
        }
        Look {
            color: node.paint.color(node.name),
            waiting: total.waiting * u64::from(node.paint != Paint::Waker),
            figures,
        }
    };
    graph.write(&nodes, look, out)
}
